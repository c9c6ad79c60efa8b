package comm

import "fmt"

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

// matchShapes returns an error unless a message has the segment lengths that its receiver expects.
func matchShapes(from, to int, sent, expected shape) error {
	if sent == expected {
		return nil
	}
	return fmt.Errorf("segment lengths differ: rank %d sends %d bytes in %d segments, and rank %d expects %d in %d",
		from, sent.bytes, sent.segments, to, expected.bytes, expected.segments)
}
