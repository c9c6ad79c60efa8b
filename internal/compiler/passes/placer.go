package passes

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
)

// Placer holds what the functions of one program must agree on: the mesh, where each
// variable lies, and the dimensions of the ranks' parts.
type Placer struct {
	Sharding
	axes   []mesh.Axis
	locals map[*ir.Variable]*ir.Variable
	parts  map[ir.Part]ir.Dim
}

// Sharding says how a program lies on its ranks.
type Sharding struct {
	Mesh mesh.Mesh
	// Layouts are checked against the mesh. A variable without one is replicated.
	Layouts map[*ir.Variable]mesh.Layout
	// KeepGathered keeps a weight that was gathered along a data axis for the backward pass.
	KeepGathered bool
	// Reproducible makes the order of every sum independent of the data axes.
	Reproducible bool
}

// NewPlacer returns a placer for one program.
func NewPlacer(s Sharding) *Placer {
	return &Placer{Sharding: s, axes: s.Mesh.Axes(), locals: map[*ir.Variable]*ir.Variable{}, parts: map[ir.Part]ir.Dim{}}
}

// Local returns the variable that holds one rank's part of v.
func (p *Placer) Local(v *ir.Variable) *ir.Variable {
	if p.locals[v] == nil {
		shape := p.localShape(v.Type().Shape, p.layoutOf(v))
		p.locals[v] = ir.NewVariable(v.Name(), ir.Type{DType: v.Type().DType, Shape: shape})
	}
	return p.locals[v]
}

// varying is the placement of a value of which each rank has its own: along a data axis one that depends on the batch, and
// along any axis one that depends on a Dispatch or an Own.
const varying = mesh.Partial - 1

// layout has a placement for each axis. Along an axis of size 1 it is always Replicate.
type layout []mesh.Placement

func (p *Placer) replicated() layout { return make(layout, len(p.axes)) }

func (p *Placer) layoutOf(v *ir.Variable) layout {
	l := p.replicated()
	for i, axis := range p.axes {
		if axis.Size > 1 {
			l[i] = p.Layouts[v][axis.Name]
		}
	}
	return l
}

func (p *Placer) localShape(shape ir.Shape, l layout) ir.Shape {
	for axis, placement := range slices.Backward(l) {
		if dim, sharded := placement.Dim(); sharded {
			shape = p.split(shape, dim, axis)
		}
	}
	return shape
}

// split returns the shape of a rank's span of one dimension.
func (p *Placer) split(shape ir.Shape, dim, axis int) ir.Shape {
	whole, count := shape[dim], p.axes[axis].Size
	key := ir.Part{Whole: whole, Axis: axis, Count: count}
	part, known := p.parts[key]
	if !known {
		_, part.Size = mesh.Span(whole.Size, count, 0)
		if whole.Extent != nil {
			part.Extent = &ir.Extent{Name: whole.Extent.Name + "/" + p.axes[axis].Name, Part: &key}
		} else if whole.Size%count != 0 {
			part.Extent = &ir.Extent{Name: fmt.Sprint(whole.Size, "/", p.axes[axis].Name), Part: &key}
		}
		p.parts[key] = part
	}
	return shape.Splice(dim, dim+1, part)
}
