// Package mpi loads an MPI library at run time, without cgo, and binds the few calls that moving bytes takes.
//
// A Library must be used from one goroutine, locked to its thread, from Open to Finalize or Abort.
package mpi

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"
	"unsafe"
)

// ErrUnsupported is the error of Open on a platform where no library can be loaded.
var ErrUnsupported = errors.New("MPI is not supported on " + runtime.GOOS + "/" + runtime.GOARCH)

// Library is a loaded MPI library.
type Library struct {
	object object
	abi    abi
	err    error // the first call that failed; none is made after it

	commWorld, byteType, infoNull, errorsReturn uintptr

	initialized, initThread, finalize, errorString, setErrhandler function
	commRank, commSize, commSplitType, commFree, abort            function
	isend, irecv, testsome, cancel                                function
	usleep, schedYield                                            uintptr

	requests
}

type function struct {
	name    string
	address uintptr
}

// World is a process's place in its job.
type World struct {
	Rank, Size           int
	LocalRank, LocalSize int // among the processes that can share memory
}

// Open loads a library by its path, or by a name that the dynamic loader can find.
func Open(name string) (*Library, error) {
	defer saveSignals()()
	o, err := load(name)
	if err != nil {
		return nil, err
	}
	a, err := identify(o)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	var missing []string
	resolve := func(c constant) uintptr {
		if c.symbol == "" {
			return c.value
		}
		address := o.symbol(c.symbol)
		if address == 0 {
			missing = append(missing, c.symbol)
		}
		return address
	}
	bind := func(name string) function { return function{name, resolve(constant{symbol: name})} }
	l := &Library{
		object: o, abi: a,
		commWorld: resolve(a.commWorld), byteType: resolve(a.byteType),
		infoNull: resolve(a.infoNull), errorsReturn: resolve(a.errorsReturn),

		initialized: bind("MPI_Initialized"), initThread: bind("MPI_Init_thread"), finalize: bind("MPI_Finalize"),
		errorString: bind("MPI_Error_string"), setErrhandler: bind("MPI_Comm_set_errhandler"),
		commRank: bind("MPI_Comm_rank"), commSize: bind("MPI_Comm_size"),
		commSplitType: bind("MPI_Comm_split_type"), commFree: bind("MPI_Comm_free"), abort: bind("MPI_Abort"),
		isend: bind("MPI_Isend"), irecv: bind("MPI_Irecv"), testsome: bind("MPI_Testsome"), cancel: bind("MPI_Cancel"),
		usleep: process.symbol("usleep"), schedYield: process.symbol("sched_yield"),
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("%s has the %s ABI but lacks %s", name, a.name, strings.Join(missing, ", "))
	}
	return l, nil
}

// Init joins the job. It blocks until every process has called it.
func (l *Library) Init() (World, error) {
	defer saveSignals()()
	var started, provided int32
	l.do(l.initialized, uintptr(unsafe.Pointer(&started)))
	if started != 0 {
		return World{}, errors.New("MPI can be started only once in a process")
	}
	l.do(l.initThread, 0, 0, uintptr(l.abi.threadFunneled), uintptr(unsafe.Pointer(&provided)))
	l.do(l.setErrhandler, l.commWorld, l.errorsReturn)

	var w World
	var host uintptr // a four-byte handle fills its low half: every supported platform is little-endian
	w.Rank, w.Size = l.place(l.commWorld)
	l.do(l.commSplitType, l.commWorld, uintptr(l.abi.commTypeShared), 0, l.infoNull, uintptr(unsafe.Pointer(&host)))
	w.LocalRank, w.LocalSize = l.place(host)
	l.do(l.commFree, uintptr(unsafe.Pointer(&host)))
	return w, l.err
}

func (l *Library) place(communicator uintptr) (rank, size int) {
	var r, s int32
	l.do(l.commRank, communicator, uintptr(unsafe.Pointer(&r)))
	l.do(l.commSize, communicator, uintptr(unsafe.Pointer(&s)))
	return int(r), int(s)
}

// Finalize leaves the job. No request may be pending, and it may block until every process has called it.
func (l *Library) Finalize() error {
	defer saveSignals()()
	l.do(l.finalize)
	if l.err != nil {
		return l.err
	}
	// MPICH 5 takes leave of its launcher in an atexit handler, which Go's exit skips but unloading runs. Without
	// it, the first process to exit gets the others killed.
	return l.object.unload()
}

// Abort has the launcher kill every process of the job, with exit status 1. It works after an error too.
func (l *Library) Abort() { call(l.abort.address, l.commWorld, 1) }

// Sleep suspends the thread. Unlike Go's timers, it can do so for much less than a millisecond.
func (l *Library) Sleep(d time.Duration) { call(l.usleep, uintptr(d.Microseconds())) }

// Yield lets another thread have the core, if one is waiting for it.
func (l *Library) Yield() { call(l.schedYield) }

// do makes an MPI call, unless an earlier one has failed.
//
//go:uintptrescapes
func (l *Library) do(f function, args ...uintptr) {
	if l.err != nil {
		return
	}
	if code := call(f.address, args...); code != 0 {
		l.err = fmt.Errorf("%s failed: %s", f.name, l.describe(code))
	}
}

// describe returns the first line of the library's text for an error code.
func (l *Library) describe(code int32) string {
	var text [1024]byte // twice any ABI's MPI_MAX_ERROR_STRING
	var length int32
	if call(l.errorString.address, uintptr(code), uintptr(unsafe.Pointer(&text)), uintptr(unsafe.Pointer(&length))) != 0 {
		return fmt.Sprintf("error %d", code)
	}
	line, _, _ := strings.Cut(string(text[:length]), "\n")
	return strings.TrimSuffix(line, ", error stack:")
}
