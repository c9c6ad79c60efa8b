package compile

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/ir"
	"github.com/shoal/shoal/mesh"
)

// Placer holds what the functions of one program must agree on: the mesh, where each
// variable lies, and the dimensions of the ranks' parts.
type Placer struct {
	mesh         mesh.Mesh
	axes         []mesh.Axis
	layouts      map[*ir.Variable]mesh.Layout
	keepGathered bool
	locals       map[*ir.Variable]*ir.Variable
	parts        map[ir.Part]ir.Dim
}

// NewPlacer returns a placer for variables with checked layouts; others are replicated. With
// keepGathered, a weight gathered along a data axis is kept for the backward pass.
func NewPlacer(m mesh.Mesh, layouts map[*ir.Variable]mesh.Layout, keepGathered bool) *Placer {
	return &Placer{
		mesh: m, axes: m.Axes(), layouts: layouts, keepGathered: keepGathered,
		locals: map[*ir.Variable]*ir.Variable{}, parts: map[ir.Part]ir.Dim{},
	}
}

// Local returns the variable that holds one rank's part of v.
func (p *Placer) Local(v *ir.Variable) *ir.Variable {
	if p.locals[v] == nil {
		shape := p.localShape(v.Type().Shape, p.layoutOf(v))
		p.locals[v] = ir.NewVariable(v.Name(), ir.Type{DType: v.Type().DType, Shape: shape})
	}
	return p.locals[v]
}

// varying is the placement, along a data axis, of a value that depends on the batch.
const varying = mesh.Partial - 1

// layout has a placement for each axis. Along an axis of size 1 it is always Replicate.
type layout []mesh.Placement

func (p *Placer) replicated() layout { return make(layout, len(p.axes)) }

func (p *Placer) layoutOf(v *ir.Variable) layout {
	l := p.replicated()
	for i, axis := range p.axes {
		if axis.Size > 1 {
			l[i] = p.layouts[v][axis.Name]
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
