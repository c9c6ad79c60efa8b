package mpi

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"
)

// requests are the sends and receives in flight, oldest first.
type requests struct {
	pending []*request

	handles           []byte  // the C array that MPI_Testsome takes
	indices, statuses []int32 // and those that it fills
}

type request struct {
	handle    [8]byte // its MPI_Request, which in some ABIs is shorter
	peer, tag int
	receive   bool
	done      func()
	pinner    runtime.Pinner // C keeps the buffer's address after the call returns
}

// Send starts sending fewer than 2 GiB. Poll calls done once the buffer is free, or reports the failure.
func (l *Library) Send(buffer []byte, peer, tag int, done func()) {
	l.start("MPI_Isend", buffer, &request{peer: peer, tag: tag, done: done})
}

// Receive starts receiving a message no longer than the buffer. Poll calls done once it has arrived or been
// cancelled, or reports the failure.
//
// There is no MPI_ANY_SOURCE: between hosts, MPICH 5.0 on UCX can leave such a receive pending for ever.
func (l *Library) Receive(buffer []byte, peer, tag int, done func()) {
	l.start("MPI_Irecv", buffer, &request{peer: peer, tag: tag, receive: true, done: done})
}

func (l *Library) start(function string, buffer []byte, r *request) {
	r.pinner.Pin(unsafe.SliceData(buffer))
	l.pending = append(l.pending, r)
	l.do(function, uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(len(buffer)), l.byteType,
		uintptr(r.peer), uintptr(r.tag), l.commWorld, uintptr(unsafe.Pointer(&r.handle)))
}

// Pending returns the number of requests in flight.
func (l *Library) Pending() int { return len(l.pending) }

// CancelReceives withdraws the receives with a tag. Those that a message has already matched run to their end.
func (l *Library) CancelReceives(tag int) {
	// Newest first, or a message could pass over its own cancelled receive and land in the next one.
	for _, r := range slices.Backward(l.pending) {
		if r.receive && r.tag == tag {
			l.do("MPI_Cancel", uintptr(unsafe.Pointer(&r.handle)))
		}
	}
}

// Poll lets the library make progress, calls back the requests that have ended, and returns how many did. After an
// error the library makes no more calls.
func (l *Library) Poll() (int, error) {
	if l.err != nil || len(l.pending) == 0 {
		return 0, l.err
	}
	l.handles = l.handles[:0]
	for _, r := range l.pending {
		l.handles = append(l.handles, r.handle[:l.abi.handleBytes]...)
	}
	l.indices = slices.Grow(l.indices[:0], len(l.pending))[:len(l.pending)]
	l.statuses = slices.Grow(l.statuses[:0], len(l.pending)*l.abi.statusInts)[:len(l.pending)*l.abi.statusInts]
	var count int32
	l.do("MPI_Testsome", uintptr(len(l.pending)), uintptr(unsafe.Pointer(&l.handles[0])), uintptr(unsafe.Pointer(&count)),
		uintptr(unsafe.Pointer(&l.indices[0])), uintptr(unsafe.Pointer(&l.statuses[0])))
	indices := l.indices[:max(count, 0)]
	if l.err != nil {
		l.blame(indices)
		return 0, l.err
	}
	if len(indices) == 0 {
		return 0, nil
	}
	ended := make([]*request, len(indices))
	for i, index := range indices {
		ended[i], l.pending[index] = l.pending[index], nil
	}
	l.pending = slices.DeleteFunc(l.pending, func(r *request) bool { return r == nil })
	for _, r := range ended {
		r.pinner.Unpin()
		r.done()
	}
	return len(indices), l.err
}

// blame makes the error of MPI_Testsome name the peer of the request that failed.
func (l *Library) blame(indices []int32) {
	for i, index := range indices {
		code, peer := l.statuses[i*l.abi.statusInts+l.abi.errorField], l.pending[index].peer
		if code != 0 {
			l.err = fmt.Errorf("the MPI transfer with rank %d failed: %s", peer, l.describe(code))
			return
		}
	}
}
