package kernel

import "iter"

// Term is one more product in a sum: of A, M by K, and B, K by N.
type Term struct {
	K    int
	A, B Operand
}

// A sum of products is the one product of all the As side by side and all the Bs on top of one another.
// Packing joins them, so a block of k may span terms, and the arithmetic never sees a seam.

// totalK returns the depth of all the terms together.
func (a *MatMulArgs) totalK() int {
	k := a.K
	for i := range a.More {
		k += a.More[i].K
	}
	return k
}

// segment is the part of a range of k that lies in one term.
type segment struct {
	a, b     *Operand
	k, depth int // within the term
	offset   int // from the start of the range
}

// segments yields the parts of a range of k, none of them empty.
func (a *MatMulArgs) segments(k, depth int) iter.Seq[segment] {
	return func(yield func(segment) bool) {
		s, start, length := segment{a: &a.A, b: &a.B}, 0, a.K
		for i := 0; ; i++ {
			from, to := max(k, start), min(k+depth, start+length)
			s.k, s.depth, s.offset = from-start, to-from, from-k
			if s.depth > 0 && !yield(s) || i == len(a.More) {
				return
			}
			next := &a.More[i]
			s.a, s.b, start, length = &next.A, &next.B, start+length, next.K
		}
	}
}

// firstSegment returns the first part of a range of k, which must not be empty.
func (a *MatMulArgs) firstSegment(k, depth int) (first segment) {
	for first = range a.segments(k, depth) {
		break
	}
	return first
}
