package engine

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/format/box"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// lend is backend.Machine's View or Edit.
type lend func(backend.Machine, *ir.Variable, tensor.Shape, func(*tensor.Tensor) error) error

// withPart calls use with the part of v that this rank holds, and where it starts.
func (r *Runner) withPart(v *graph.Variable, how lend, use func(offset []int, part *tensor.Tensor) error) error {
	local := r.program.locals[v]
	switch {
	case r.machine == nil:
		return errClosed
	case local == nil:
		return fmt.Errorf("no graph of this program uses variable %s", v.Name())
	}
	offset, size := r.program.mesh.Box(r.rank.ID(), v.Shape(), r.program.layouts[(*ir.Variable)(v)])
	return how(r.machine, local, size, func(part *tensor.Tensor) error { return use(offset, part) })
}

// Fill calls fill with the part of v that this rank holds, which may be empty, and where that
// part starts along each dimension. So each rank can read only its own slices of a file. The
// part is valid only during the call. Different variables may be filled at the same time.
//
// Along an axis where v is Partial, the first rank gets the value and the others get zeros.
func (r *Runner) Fill(v *graph.Variable, fill func(offset []int, part *tensor.Tensor) error) error {
	return r.withPart(v, backend.Machine.Edit, func(offset []int, part *tensor.Tensor) error {
		m := r.program.mesh
		for name, placement := range r.program.layouts[(*ir.Variable)(v)] {
			if placement == mesh.Partial && m.Coordinate(r.rank.ID(), m.Index(name)) != 0 {
				clear(part.Bytes())
				return nil
			}
		}
		return fill(offset, part)
	})
}

// Set distributes t, which has the logical shape of v and is converted to its type. Each rank
// passes the whole tensor and keeps its own part, so nothing is sent.
func (r *Runner) Set(v *graph.Variable, t *tensor.Tensor) error {
	if !slices.Equal(t.Shape(), v.Shape()) {
		return fmt.Errorf("variable %s has shape %v, not %v", v.Name(), v.Shape(), t.Shape())
	}
	return r.Fill(v, func(offset []int, part *tensor.Tensor) error {
		box.At(offset, part).CopyFrom(box.AtOrigin(t.To(v.DType())))
		return nil
	})
}

// View is Fill for a caller that only reads. The part must be neither changed nor kept.
func (r *Runner) View(v *graph.Variable, view func(offset []int, part *tensor.Tensor) error) error {
	return r.withPart(v, backend.Machine.View, view)
}

// Get returns the whole of v. Every rank must call it, and every rank gets the tensor.
func (r *Runner) Get(v *graph.Variable) (*tensor.Tensor, error) {
	t := tensor.New(v.DType(), v.Shape()...)
	if err := r.collect(v, box.AtOrigin(t), r.rank.Size()); err != nil {
		return nil, err
	}
	return t, nil
}

// ReadRows fills dst with rows of v, from first on, so that a large variable can be streamed.
// dst has the type of v, and its shape but for the first dimension. Every rank must call it
// alike, but only the dst of rank 0 is filled.
func (r *Runner) ReadRows(v *graph.Variable, first int, dst *tensor.Tensor) error {
	whole, rows := v.Shape(), dst.Shape()
	if dst.DType() != v.DType() || len(rows) == 0 || len(whole) == 0 || !slices.Equal(rows[1:], whole[1:]) ||
		first < 0 || first+rows[0] > whole[0] {
		return fmt.Errorf("cannot read %v from row %d of variable %s, which is %v%v", dst, first, v.Name(), v.DType(), whole)
	}
	offset := make([]int, len(whole))
	offset[0] = first
	return r.collect(v, box.At(offset, dst), 1)
}
