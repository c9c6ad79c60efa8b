package comm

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
