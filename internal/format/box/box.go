// Package box handles rectangular parts of tensors, such as a rank's shard or a chunk of a checkpoint.
package box

import "github.com/shoal/shoal/tensor"

// A Box is a rectangular part of a tensor. That of a scalar has no dimensions.
type Box struct {
	Offset []int
	Size   tensor.Shape
}

// Whole returns the box of all of a tensor.
func Whole(shape tensor.Shape) Box { return Box{make([]int, len(shape)), shape} }

// Within reports whether the box lies inside a tensor of that shape.
func (b Box) Within(shape tensor.Shape) bool {
	if len(b.Offset) != len(shape) || len(b.Size) != len(shape) {
		return false
	}
	for d, size := range shape {
		if b.Offset[d] < 0 || b.Size[d] < 0 || b.Size[d] > size-b.Offset[d] {
			return false
		}
	}
	return true
}

// Intersect returns what two boxes of one tensor share, which may be empty.
func (b Box) Intersect(other Box) Box {
	both := Whole(make(tensor.Shape, len(b.Size)))
	for d := range b.Size {
		both.Offset[d] = max(b.Offset[d], other.Offset[d])
		both.Size[d] = max(0, min(b.Offset[d]+b.Size[d], other.Offset[d]+other.Size[d])-both.Offset[d])
	}
	return both
}

// A Part is a box with its elements.
type Part struct {
	Box
	*tensor.Tensor
}

// At returns t as the part of a larger tensor that starts at offset.
func At(offset []int, t *tensor.Tensor) Part { return Part{Box{offset, t.Shape()}, t} }

// AtOrigin returns t as a part that starts where the larger tensor does.
func AtOrigin(t *tensor.Tensor) Part { return Part{Whole(t.Shape()), t} }

// Pieces returns the storage of what the part shares with a box, a piece for each innermost row.
func (p Part) Pieces(of Box) [][]byte {
	both := p.Intersect(of)
	if len(both.Size) == 0 {
		return [][]byte{p.Bytes()}
	}
	if both.Size.Len() == 0 {
		return nil
	}
	last, size := len(both.Size)-1, p.DType().Size()
	pieces := make([][]byte, both.Size[:last].Len())
	for i := range pieces {
		at, stride := both.Offset[last]-p.Offset[last], p.Size[last]
		for d, rest := last-1, i; d >= 0; d-- {
			at += (both.Offset[d] - p.Offset[d] + rest%both.Size[d]) * stride
			stride, rest = stride*p.Size[d], rest/both.Size[d]
		}
		pieces[i] = p.Bytes()[at*size:][:both.Size[last]*size]
	}
	return pieces
}

// CopyFrom copies the elements that p shares with a part of the same type.
func (p Part) CopyFrom(src Part) {
	pieces := p.Pieces(src.Box)
	for i, piece := range src.Pieces(p.Box) {
		copy(pieces[i], piece)
	}
}
