package engine

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/ir"
	"github.com/shoal/shoal/tensor"
)

func (r *Runner) storage(v *graph.Variable) ([]byte, error) {
	switch {
	case r.machine == nil:
		return nil, errClosed
	case !r.program.variables[(*ir.Variable)(v)]:
		return nil, fmt.Errorf("no graph of this program uses variable %s", v.Name())
	}
	return r.machine.Storage((*ir.Variable)(v)), nil
}

// Fill calls fill with the part of v that this runner holds, and where that part starts
// along each dimension. The part is valid only during the call. Different variables may be
// filled at the same time.
func (r *Runner) Fill(v *graph.Variable, fill func(offset []int, part *tensor.Tensor) error) error {
	storage, err := r.storage(v)
	if err != nil {
		return err
	}
	return fill(make([]int, len(v.Shape())), tensor.FromBytes(v.DType(), storage, v.Shape()...))
}

// Set gives v the value t, which must have its shape and is converted to its type.
func (r *Runner) Set(v *graph.Variable, t *tensor.Tensor) error {
	if !slices.Equal(t.Shape(), v.Shape()) {
		return fmt.Errorf("variable %s has shape %v, not %v", v.Name(), v.Shape(), t.Shape())
	}
	return r.Fill(v, func(_ []int, part *tensor.Tensor) error {
		copy(part.Bytes(), t.To(v.DType()).Bytes())
		return nil
	})
}

// Get returns a copy of v.
func (r *Runner) Get(v *graph.Variable) (*tensor.Tensor, error) {
	t := tensor.New(v.DType(), v.Shape()...)
	if err := r.ReadRows(v, 0, t); err != nil {
		return nil, err
	}
	return t, nil
}

// ReadRows fills dst with rows of v, from first on, so that a large variable can be
// streamed. dst has the type of v, and its shape but for the first dimension.
func (r *Runner) ReadRows(v *graph.Variable, first int, dst *tensor.Tensor) error {
	storage, err := r.storage(v)
	if err != nil {
		return err
	}
	whole, part := asRows(v.Shape()), asRows(dst.Shape())
	if dst.DType() != v.DType() || !slices.Equal(part[1:], whole[1:]) || first < 0 || first+part[0] > whole[0] {
		return fmt.Errorf("variable %s is %v%v, which has no %v at row %d", v.Name(), v.DType(), v.Shape(), dst, first)
	}
	copy(dst.Bytes(), storage[first*whole[1:].Len()*v.DType().Size():])
	return nil
}

// asRows sees a scalar as one row.
func asRows(shape tensor.Shape) tensor.Shape {
	if len(shape) == 0 {
		return tensor.Shape{1}
	}
	return shape
}
