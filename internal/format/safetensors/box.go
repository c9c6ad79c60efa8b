package safetensors

import (
	"fmt"

	"github.com/shoal/shoal/internal/format/box"
	"github.com/shoal/shoal/tensor"
)

// Box is a rectangular part of a tensor, with an offset and a size along every
// dimension. The zero Box is the whole tensor.
type Box box.Box

// within checks the box against a shape, and spells the zero Box out.
func (b Box) within(shape tensor.Shape) (Box, error) {
	if len(b.Offset) == 0 && len(b.Size) == 0 {
		return Box(box.Whole(shape)), nil
	}
	if !box.Box(b).Within(shape) {
		return Box{}, fmt.Errorf("a box of size %v at %v does not fit in shape %v", b.Size, b.Offset, shape)
	}
	return b, nil
}

// runs are the equally long stretches of adjacent elements that make up a box.
type runs struct {
	count, length int
	box           Box
	shape         tensor.Shape
}

// runs splits a box that is not empty into as few runs as possible.
func (b Box) runs(shape tensor.Shape) runs {
	length := 1
	for d := len(shape) - 1; d >= 0; d-- {
		length *= b.Size[d]
		if b.Size[d] != shape[d] {
			break
		}
	}
	return runs{b.Size.Len() / length, length, b, shape}
}

// start returns the row-major position in the tensor of run i's first element.
func (r runs) start(i int) int {
	position, stride, inBox := 0, 1, i*r.length
	for d := len(r.shape) - 1; d >= 0; d-- {
		position += (r.box.Offset[d] + inBox%r.box.Size[d]) * stride
		inBox /= r.box.Size[d]
		stride *= r.shape[d]
	}
	return position
}
