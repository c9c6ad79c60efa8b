package kernel

import (
	"iter"

	"github.com/shoal/shoal/internal/base/arith"
)

// Term is one more product in a sum: of A, M by K, and B, K by N.
type Term struct {
	K    int
	A, B Operand
}

// A sum of products is the one product of all the As side by side and all the Bs on top of one another.
// Packing joins them, so a block of k may span terms, and the arithmetic never sees a seam.

// From here on k counts steps of the product routine: an element of a plain term, or two of a paired one.

// steps returns the depth of the term of that number, whose K is given.
func (a *MatMulArgs) steps(term, elements int) int {
	if term < a.paired {
		return arith.CeilDiv(elements, 2)
	}
	return elements
}

// depthOf returns the depth of the first few terms together.
func (a *MatMulArgs) depthOf(terms int) int {
	if terms == 0 {
		return 0
	}
	k := a.steps(0, a.K)
	for i := range a.More[:terms-1] {
		k += a.steps(1+i, a.More[i].K)
	}
	return k
}

// totalK returns the depth of all the terms together.
func (a *MatMulArgs) totalK() int { return a.depthOf(1 + len(a.More)) }

// segment is the part of a range of k that lies in one term.
type segment struct {
	a, b     *Operand
	k, depth int // within the term
	offset   int // from the start of the range
	termK    int
	paired   bool
	picks    picks
}

// part returns some of a segment, from k on.
func (s segment) part(k, depth int) segment {
	s.k, s.offset, s.depth = s.k+k, s.offset+k, min(depth, s.depth-k)
	return s
}

// elements returns the segment's columns of A, and rows of B.
func (s *segment) elements() (first, count int) {
	if s.paired {
		return 2 * s.k, min(2*s.depth, s.termK-2*s.k)
	}
	return s.k, s.depth
}

// segments yields the parts of a range of k, none of them empty.
func (a *MatMulArgs) segments(k, depth int) iter.Seq[segment] {
	return func(yield func(segment) bool) {
		s, start := segment{a: &a.A, b: &a.B, termK: a.K}, 0
		for i := 0; ; i++ {
			end := start + a.steps(i, s.termK)
			from, to := max(k, start), min(k+depth, end)
			s.k, s.depth, s.offset, s.paired = from-start, to-from, from-k, i < a.paired
			if a.picks != nil {
				s.picks = a.picks[i]
			}
			if s.depth > 0 && !yield(s) || i == len(a.More) {
				return
			}
			next := &a.More[i]
			s.a, s.b, s.termK, start = &next.A, &next.B, next.K, end
		}
	}
}

// packA packs some rows of a segment of A. Dst is where the first of them starts the whole range.
func (s *Set) packA(dst []float32, stride int, of segment, row, rows int) {
	if k, depth := of.elements(); of.paired {
		s.readPairedCols(dst[of.offset:], stride, of.a, row, k, rows, depth)
	} else {
		s.pack.read(dst[of.offset:], stride, of.a, row, k, rows, depth)
	}
}

// packB packs a panel of a segment of B. Dst is where the panel starts the whole range.
func (s *Set) packB(dst, decoded []float32, of segment, col, cols int) {
	dst = dst[of.offset*s.gemm.panel:]
	if k, depth := of.elements(); of.paired {
		s.readPairedRows(dst, decoded, of.b, k, col, depth, cols)
	} else {
		s.pack.read(dst, s.gemm.panel, of.b, k, col, depth, cols)
	}
}

// firstSegment returns the first part of a range of k, which must not be empty.
func (a *MatMulArgs) firstSegment(k, depth int) (first segment) {
	for first = range a.segments(k, depth) {
		break
	}
	return first
}
