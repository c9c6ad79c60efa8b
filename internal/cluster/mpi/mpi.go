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

	"github.com/shoal/shoal/internal/base/dl"
)

// ErrUnsupported is the error of Open on a platform where no library can be loaded.
var ErrUnsupported = errors.New("MPI is not supported on " + runtime.GOOS + "/" + runtime.GOARCH)

// Library is a loaded MPI library.
type Library struct {
	object dl.Library
	abi    abi
	err    error // the first call that failed; none is made after it

	commWorld, byteType, infoNull, errorsReturn uintptr

	functions          map[string]uintptr // the address of each of functionNames
	usleep, schedYield uintptr

	requests
}

// functionNames lists the functions that a library must have.
const functionNames = `MPI_Initialized MPI_Init_thread MPI_Finalize MPI_Error_string MPI_Comm_set_errhandler
	MPI_Comm_rank MPI_Comm_size MPI_Comm_split_type MPI_Comm_free MPI_Abort MPI_Isend MPI_Irecv MPI_Testsome MPI_Cancel`

// World is a process's place in its job.
type World struct {
	Rank, Size           int
	LocalRank, LocalSize int // among the processes that can share memory
}

// Open loads a library by its path, or by a name that the dynamic loader can find.
func Open(name string) (*Library, error) {
	defer saveSignals()()
	o, err := dl.OpenGlobal(name) // Open MPI's plug-ins expect the library's symbols to be global
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, ErrUnsupported
	}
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
		address := symbol(o, c.symbol)
		if address == 0 {
			missing = append(missing, c.symbol)
		}
		return address
	}
	l := &Library{
		object: o, abi: a, functions: map[string]uintptr{},
		commWorld: resolve(a.commWorld), byteType: resolve(a.byteType),
		infoNull: resolve(a.infoNull), errorsReturn: resolve(a.errorsReturn),
		usleep: symbol(dl.Process, "usleep"), schedYield: symbol(dl.Process, "sched_yield"),
	}
	for name := range strings.FieldsSeq(functionNames) {
		l.functions[name] = resolve(constant{symbol: name})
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
	l.do("MPI_Initialized", uintptr(unsafe.Pointer(&started)))
	if started != 0 {
		return World{}, errors.New("MPI can be started only once in a process")
	}
	l.do("MPI_Init_thread", 0, 0, uintptr(l.abi.threadFunneled), uintptr(unsafe.Pointer(&provided)))
	l.do("MPI_Comm_set_errhandler", l.commWorld, l.errorsReturn)

	var w World
	var host uintptr // a four-byte handle fills its low half: every supported platform is little-endian
	w.Rank, w.Size = l.place(l.commWorld)
	l.do("MPI_Comm_split_type", l.commWorld, uintptr(l.abi.commTypeShared), 0, l.infoNull, uintptr(unsafe.Pointer(&host)))
	w.LocalRank, w.LocalSize = l.place(host)
	l.do("MPI_Comm_free", uintptr(unsafe.Pointer(&host)))
	return w, l.err
}

func (l *Library) place(communicator uintptr) (rank, size int) {
	var r, s int32
	l.do("MPI_Comm_rank", communicator, uintptr(unsafe.Pointer(&r)))
	l.do("MPI_Comm_size", communicator, uintptr(unsafe.Pointer(&s)))
	return int(r), int(s)
}

// Finalize leaves the job. No request may be pending, and it may block until every process has called it.
func (l *Library) Finalize() error {
	defer saveSignals()()
	l.do("MPI_Finalize")
	if l.err != nil {
		return l.err
	}
	// MPICH 5 takes leave of its launcher in an atexit handler, which Go's exit skips but unloading runs. Without
	// it, the first process to exit gets the others killed.
	return l.object.Close()
}

// Abort has the launcher kill every process of the job, with exit status 1. It works after an error too.
func (l *Library) Abort() { call(l.functions["MPI_Abort"], l.commWorld, 1) }

// Sleep suspends the thread. Unlike Go's timers, it can do so for much less than a millisecond.
func (l *Library) Sleep(d time.Duration) { call(l.usleep, uintptr(d.Microseconds())) }

// Yield lets another thread have the core, if one is waiting for it.
func (l *Library) Yield() { call(l.schedYield) }

// do makes an MPI call, unless an earlier one has failed.
//
//go:uintptrescapes
func (l *Library) do(function string, args ...uintptr) {
	if l.err != nil {
		return
	}
	if code := call(l.functions[function], args...); code != 0 {
		l.err = fmt.Errorf("%s failed: %s", function, l.describe(code))
	}
}

// call calls a C function that returns an int.
//
//go:uintptrescapes
func call(function uintptr, args ...uintptr) int32 { return int32(dl.Call(function, args...)) }

// symbol returns the address of an exported name, or zero.
func symbol(library dl.Library, name string) uintptr {
	address, _ := library.Function(name)
	return address
}

// describe returns the first line of the library's text for an error code.
func (l *Library) describe(code int32) string {
	var text [1024]byte // twice any ABI's MPI_MAX_ERROR_STRING
	var length int32
	errorString := l.functions["MPI_Error_string"]
	if call(errorString, uintptr(code), uintptr(unsafe.Pointer(&text)), uintptr(unsafe.Pointer(&length))) != 0 {
		return fmt.Sprintf("error %d", code)
	}
	line, _, _ := strings.Cut(string(text[:length]), "\n")
	return strings.TrimSuffix(line, ", error stack:")
}

// saveSignals returns a function that puts back today's signal handlers. UCX and Open MPI install their own, for
// SIGSEGV and SIGHUP among others. Those would turn Go's nil-pointer panics into crashes, and the ones without
// SA_ONSTACK would overflow a goroutine's stack.
func saveSignals() (restore func()) {
	const signals = 64
	sigaction := symbol(dl.Process, "sigaction")
	actions := new([signals + 1][32]uint64) // room for any platform's struct sigaction
	var saved []uintptr
	for signal := uintptr(1); signal <= signals; signal++ {
		if call(sigaction, signal, 0, uintptr(unsafe.Pointer(&actions[signal]))) == 0 {
			saved = append(saved, signal)
		}
	}
	return func() {
		for _, signal := range saved {
			call(sigaction, signal, uintptr(unsafe.Pointer(&actions[signal])), 0)
		}
	}
}
