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
	handles []byte // their MPI_Request values, as the C array that MPI_Testsome takes

	indices, statuses []int32 // what MPI_Testsome returns
}

type request struct {
	peer, tag int
	receive   bool
	done      func()
	pinner    runtime.Pinner // C keeps the buffer's address after the call returns
}

// Send starts sending fewer than 2 GiB. Poll calls done once the buffer is free, or reports the failure.
func (l *Library) Send(buffer []byte, peer, tag int, done func()) {
	l.start(l.isend, buffer, &request{peer: peer, tag: tag, done: done})
}

// Receive starts receiving a message no longer than the buffer. Poll calls done once it has arrived or been
// cancelled, or reports the failure.
//
// There is no MPI_ANY_SOURCE: between hosts, MPICH 5.0 on UCX can leave such a receive pending for ever.
func (l *Library) Receive(buffer []byte, peer, tag int, done func()) {
	l.start(l.irecv, buffer, &request{peer: peer, tag: tag, receive: true, done: done})
}

func (l *Library) start(f function, buffer []byte, r *request) {
	r.pinner.Pin(unsafe.SliceData(buffer))
	l.pending = append(l.pending, r)
	l.handles = append(l.handles, make([]byte, l.abi.handleBytes)...)
	l.do(f, uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(len(buffer)), l.byteType,
		uintptr(r.peer), uintptr(r.tag), l.commWorld, uintptr(unsafe.Pointer(&l.handle(len(l.pending) - 1)[0])))
}

func (l *Library) handle(i int) []byte { return l.handles[i*l.abi.handleBytes:][:l.abi.handleBytes] }

// Pending returns the number of requests in flight.
func (l *Library) Pending() int { return len(l.pending) }

// CancelReceives withdraws the receives with a tag. Those that a message has already matched run to their end.
func (l *Library) CancelReceives(tag int) {
	// Newest first, or a message could pass over its own cancelled receive and land in the next one.
	for i, r := range slices.Backward(l.pending) {
		if r.receive && r.tag == tag {
			l.do(l.cancel, uintptr(unsafe.Pointer(&l.handle(i)[0])))
		}
	}
}

// Poll lets the library make progress, calls back the requests that have ended, and returns how many did. After an
// error the library makes no more calls.
func (l *Library) Poll() (int, error) {
	if l.err != nil || len(l.pending) == 0 {
		return 0, l.err
	}
	l.indices = slices.Grow(l.indices[:0], len(l.pending))[:len(l.pending)]
	l.statuses = slices.Grow(l.statuses[:0], len(l.pending)*l.abi.statusInts)[:len(l.pending)*l.abi.statusInts]
	var count int32
	l.do(l.testsome, uintptr(len(l.pending)), uintptr(unsafe.Pointer(&l.handles[0])), uintptr(unsafe.Pointer(&count)),
		uintptr(unsafe.Pointer(&l.indices[0])), uintptr(unsafe.Pointer(&l.statuses[0])))
	indices := l.indices[:max(count, 0)]
	if l.err != nil {
		l.blame(indices)
		return 0, l.err
	}
	if len(indices) == 0 {
		return 0, nil
	}
	for _, r := range l.remove(indices) {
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

// remove takes requests out of the pending list and returns them.
func (l *Library) remove(indices []int32) []*request {
	removed := make([]*request, len(indices))
	for i, index := range indices {
		removed[i], l.pending[index] = l.pending[index], nil
	}
	kept := 0
	for i, r := range l.pending {
		if r != nil {
			l.pending[kept] = r
			copy(l.handle(kept), l.handle(i))
			kept++
		}
	}
	clear(l.pending[kept:])
	l.pending, l.handles = l.pending[:kept], l.handles[:kept*l.abi.handleBytes]
	return removed
}
