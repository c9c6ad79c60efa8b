// Package comm starts the ranks of a job and moves bytes between them: between goroutines of one process, or
// between processes through an MPI library that it loads at run time.
//
// It never interprets what it moves. Collectives, and the order of their additions, belong to the caller.
package comm

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/shoal/shoal/internal/base/profile"
)

// Rank is one rank's end of a job. One goroutine at a time may use it.
type Rank struct {
	id, size           int
	localID, localSize int
	transport          transport
	sent               int64

	// Observer, if set, is told of each step that a back end runs on this rank.
	Observer profile.Observer
}

// transport carries the exchanges of one rank. Rank has already checked the messages.
type transport interface {
	post(sends, receives []Message) (wait func() error)
	drain()
}

// Message is what one rank sends to a peer, or where it puts what the peer sends. Both sides list segments of the
// same lengths. Segments may be empty, of any size, and inside or outside the Go heap.
type Message struct {
	Peer     int
	Segments [][]byte
}

// Exchange is the sends and receives of one Post.
type Exchange struct {
	wait func() error // nil once err is known
	err  error
}

// Wait blocks until the receives have arrived and the memory of the sends is free again. It may be called more than
// once. After an error the job is over: call Drain before releasing memory that was posted.
func (e *Exchange) Wait() error {
	if e.wait != nil {
		e.err, e.wait = e.wait(), nil
	}
	return e.err
}

// ID returns the rank's number, from 0 to Size()-1.
func (r *Rank) ID() int { return r.id }

// Size returns the number of ranks in the job.
func (r *Rank) Size() int { return r.size }

// LocalID returns the rank's number among the ranks on its host.
func (r *Rank) LocalID() int { return r.localID }

// LocalSize returns the number of ranks on this host.
func (r *Rank) LocalSize() int { return r.localSize }

// InProcess reports whether every rank of the job is in this process.
func (r *Rank) InProcess() bool {
	_, ok := r.transport.(*member)
	return ok
}

// BytesSent returns the length of all segments posted for sending so far, those of Share included.
func (r *Rank) BytesSent() int64 { return r.sent }

// Post starts at most one send to and one receive from each other rank, and returns at once. The messages from one
// rank to another match in the order posted. Several exchanges may be in flight, and be waited for in any order.
// The messages, their lists of segments and the memory they name are on loan until Wait returns.
func (r *Rank) Post(sends, receives []Message) *Exchange {
	if err := cmp.Or(r.checkPeers("send to", sends), r.checkPeers("receive from", receives)); err != nil {
		return &Exchange{err: err}
	}
	if len(sends)+len(receives) == 0 {
		return &Exchange{}
	}
	for _, m := range sends {
		r.sent += int64(shapeOf(m.Segments).bytes)
	}
	return &Exchange{wait: r.transport.post(sends, receives)}
}

func (r *Rank) checkPeers(verb string, messages []Message) error {
	seen := make([]bool, r.size)
	for _, m := range messages {
		switch {
		case m.Peer < 0 || m.Peer >= r.size:
			return fmt.Errorf("cannot %s rank %d in a job of %d", verb, m.Peer, r.size)
		case m.Peer == r.id:
			return fmt.Errorf("rank %d cannot %s itself", r.id, verb)
		case seen[m.Peer]:
			return fmt.Errorf("cannot %s rank %d twice in one exchange", verb, m.Peer)
		}
		seen[m.Peer] = true
	}
	return nil
}

// Drain abandons the exchanges in flight, so that their memory is never touched again. If there were any, the rank
// can exchange nothing more; if there were none, Drain does nothing.
func (r *Rank) Drain() { r.transport.drain() }

// Barrier returns once every rank has called it.
func (r *Rank) Barrier() error { return r.allGather(make([][]byte, r.size)) }

// Share gives every rank the blob of every rank, in rank order. Blobs may differ in length.
func (r *Rank) Share(blob []byte) ([][]byte, error) {
	lengths := make([][]byte, r.size)
	for id := range lengths {
		lengths[id] = make([]byte, 8)
	}
	binary.LittleEndian.PutUint64(lengths[r.id], uint64(len(blob)))
	if err := r.allGather(lengths); err != nil {
		return nil, err
	}
	blobs := make([][]byte, r.size)
	for id := range blobs {
		length := binary.LittleEndian.Uint64(lengths[id])
		if length > maxBlob {
			return nil, fmt.Errorf("rank %d shares %d bytes, above the limit of %d", id, length, maxBlob)
		}
		blobs[id] = make([]byte, length)
	}
	copy(blobs[r.id], blob)
	if err := r.allGather(blobs); err != nil {
		return nil, err
	}
	return blobs, nil
}

// maxBlob keeps a rank that is out of step from making the others allocate whatever its eight bytes spell.
const maxBlob = 1 << 30

// allGather sends this rank's part to every other rank, and fills in theirs.
func (r *Rank) allGather(parts [][]byte) error {
	var sends, receives []Message
	for id := range parts {
		if id != r.id {
			sends = append(sends, Message{id, parts[r.id : r.id+1]})
			receives = append(receives, Message{id, parts[id : id+1]})
		}
	}
	return r.Post(sends, receives).Wait()
}
