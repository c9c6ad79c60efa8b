package passes

import (
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
)

// convert appends the collectives that take the logical value v from one form to a layout.
//
// A dimension is split by the last axis first, so it is gathered by the first axis first:
// one sweep undoes every split that changes or is in the way, and a sweep back does the rest.
func (pl *placing) convert(v *ir.Value, from form, want layout, implicit bool) *ir.Value {
	c := conversion{placing: pl, logical: v.Shape, form: form{from.local, slices.Clone(from.layout)}}
	for axis, placement := range c.layout {
		dim, sharded := placement.Dim()
		if !sharded || placement == want[axis] && !c.laterAxisChanges(axis, placement, want) {
			continue
		}
		e := ir.Exchange{Split: ir.Whole, Join: dim}
		if to, resharded := want[axis].Dim(); resharded && c.isAlone(axis, want) {
			e.Split = to
			c.exchange(ir.AllGather, axis, want[axis], e)
			continue
		}
		// Gathering along a data axis is what sharded weights are for.
		e.Implicit, e.Keep = implicit && !pl.axes[axis].Data, pl.KeepGathered && pl.axes[axis].Data
		c.exchange(ir.AllGather, axis, mesh.Replicate, e)
	}
	for axis, to := range slices.Backward(want) {
		dim, sharded := to.Dim()
		if !sharded {
			dim = ir.Whole
		}
		switch e := (ir.Exchange{Split: dim, Join: ir.Whole}); {
		case c.layout[axis] == to:
		case to == mesh.Partial:
			c.exchange(ir.Lead, axis, to, e)
		case c.layout[axis] == mesh.Replicate:
			c.exchange(ir.Chunk, axis, to, e)
		case sharded:
			c.exchange(ir.AllReduce, axis, to, e)
		default:
			c.allReduce(axis)
		}
	}
	return c.local
}

type conversion struct {
	*placing
	form
	logical ir.Shape
}

// laterAxisChanges reports whether an axis after this one starts or stops having a placement.
func (c *conversion) laterAxisChanges(axis int, placement mesh.Placement, want layout) bool {
	for later := axis + 1; later < len(want); later++ {
		if (c.layout[later] == placement) != (want[later] == placement) {
			return true
		}
	}
	return false
}

// isAlone reports whether no other axis splits the dimensions that this one moves between.
func (c *conversion) isAlone(axis int, want layout) bool {
	for other := range want {
		for _, placement := range []mesh.Placement{c.layout[other], want[other]} {
			if other != axis && (placement == c.layout[axis] || placement == want[axis]) {
				return false
			}
		}
	}
	return true
}

func (c *conversion) exchange(op ir.Op, axis int, to mesh.Placement, e ir.Exchange) {
	c.layout[axis] = to
	e.Shape = c.localShape(c.logical, c.layout)
	c.send(op, axis, e)
}

func (c *conversion) send(op ir.Op, axis int, e ir.Exchange) {
	args := []*ir.Value{c.local}
	if op == ir.AllReduce {
		args = append(args, nil)
	}
	e.Axis, e.Count = axis, c.axes[axis].Size
	c.local = c.b.Emit(op, e, args...)
}

// directBytes is the most that a rank sends for an all-reduce in one round. Past it, two
// rounds that move less are quicker.
const directBytes = 64 << 10

func (c *conversion) allReduce(axis int) {
	shape, count := c.local.Shape, c.axes[axis].Size
	if count == 2 || len(shape) == 0 || c.local.Bytes()*(count-1) <= directBytes {
		c.exchange(ir.AllReduce, axis, mesh.Replicate, ir.Exchange{Split: ir.Whole, Join: ir.Whole})
		return
	}
	c.send(ir.AllReduce, axis, ir.Exchange{Split: 0, Join: ir.Whole, Shape: c.split(shape, 0, axis)})
	c.exchange(ir.AllGather, axis, mesh.Replicate, ir.Exchange{Split: ir.Whole, Join: 0})
}
