package comm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"
)

// shape sums up the segment lengths of a message, so that two ranks can compare them without sending them all.
type shape struct {
	segments, bytes, digest uint64
}

func shapeOf(segments [][]byte) shape {
	const mixer = 0x9e3779b97f4a7c15 // odd, so that no step below loses a bit
	s := shape{segments: uint64(len(segments))}
	for _, segment := range segments {
		s.bytes += uint64(len(segment))
		s.digest = (s.digest ^ s.digest>>32 ^ uint64(len(segment))) * mixer
	}
	return s
}

// memory returns the shape's own bytes. Every rank runs the same binary, so they can travel as they are.
func (s *shape) memory() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(s)), unsafe.Sizeof(*s)) }

// matchShapes returns an error unless a message has the segment lengths that its receiver expects.
func matchShapes(from, to int, sent, expected shape) error {
	if sent == expected {
		return nil
	}
	return fmt.Errorf("segment lengths differ: rank %d sends %d bytes in %d segments, and rank %d expects %d in %d",
		from, sent.bytes, sent.segments, to, expected.bytes, expected.segments)
}

const (
	smallSegment = 32 << 10 // shorter segments are packed together; the others move from where they lie
	maxPiece     = 16 << 20 // far below the 2 GiB that an MPI count can say
)

// piece is one MPI message: a span of the rank's memory, or small segments that travel in a packing buffer.
type piece struct {
	direct []byte
	packed [][]byte // a run of the message's segments, of which only the small ones belong to the piece
	bytes  int      // of those
}

// appendPieces cuts segments into pieces. The cuts depend only on the lengths, so both sides make the same ones.
func appendPieces(pieces []piece, segments [][]byte, bufferBytes int) []piece {
	first, bytes := 0, 0
	for i, segment := range segments {
		if len(segment) >= smallSegment {
			for ; len(segment) > maxPiece; segment = segment[maxPiece:] {
				pieces = append(pieces, piece{direct: segment[:maxPiece]})
			}
			pieces = append(pieces, piece{direct: segment})
			continue
		}
		if bytes+len(segment) > bufferBytes {
			pieces = append(pieces, piece{packed: segments[first:i], bytes: bytes})
			first, bytes = i, 0
		}
		bytes += len(segment)
	}
	if bytes > 0 {
		pieces = append(pieces, piece{packed: segments[first:], bytes: bytes})
	}
	return pieces
}

func (p piece) pack(buffer []byte) {
	for _, segment := range p.packed {
		if len(segment) < smallSegment {
			buffer = buffer[copy(buffer, segment):]
		}
	}
}

func (p piece) unpack(buffer []byte) {
	for _, segment := range p.packed {
		if len(segment) < smallSegment {
			buffer = buffer[copy(segment, buffer):]
		}
	}
}

// notice is a message between MPI threads, which the ranks' functions never see.
type notice struct {
	noticeHeader
	text string
}

type noticeHeader struct {
	Kind           noticeKind
	Failed         bool   // noticeLeft, noticeOutcome
	Follower       bool   // noticeOutcome
	Sent, Received uint64 // noticeLeft: how many messages to and from the addressee were finished
	TextBytes      uint32
}

type noticeKind uint8

const (
	noticeAlive   noticeKind = iota + 1 // a heartbeat
	noticeLeft                          // the sender will move no more data
	noticeOutcome                       // the sender's outcome; text is its error
	noticeLost                          // the sender gave up on a silent rank; text says which
)

const maxNotice = 8 << 10

// encode cuts the text short if it must.
func (n notice) encode() []byte {
	text := n.text[:min(len(n.text), maxNotice-binary.Size(n.noticeHeader))]
	n.TextBytes = uint32(len(text))
	data, _ := binary.Append(nil, binary.LittleEndian, n.noticeHeader) // cannot fail: the header has a fixed size
	return append(data, text...)
}

// decodeNotice reads a notice from the start of data.
func decodeNotice(data []byte) (notice, error) {
	var n notice
	size, err := binary.Decode(data, binary.LittleEndian, &n.noticeHeader)
	if err != nil || n.Kind < noticeAlive || n.Kind > noticeLost || int64(n.TextBytes) > int64(len(data)-size) {
		return notice{}, errors.New("received a malformed message; run the same binary on every rank")
	}
	n.text = string(data[size:][:n.TextBytes])
	return n, nil
}
