package mesh

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/tensor"
)

// Placement says how a tensor lies along one axis of a mesh.
type Placement int

// The placements other than Shard.
const (
	// Replicate gives every rank the whole tensor.
	Replicate Placement = 0
	// Partial gives every rank a term, and the tensor is their sum.
	Partial Placement = -1
)

// Shard gives each rank a Span of dimension dim, which counts from 0.
func Shard(dim int) Placement {
	if dim < 0 {
		return math.MinInt
	}
	return Placement(dim + 1)
}

// Dim returns the dimension that a Shard placement splits.
func (p Placement) Dim() (dim int, sharded bool) { return int(p) - 1, p > 0 }

// String returns the placement as Go code spells it.
func (p Placement) String() string {
	switch dim, sharded := p.Dim(); {
	case sharded:
		return fmt.Sprintf("Shard(%d)", dim)
	case p == Replicate:
		return "Replicate"
	case p == Partial:
		return "Partial"
	}
	return "an invalid placement"
}

// Span returns the indices [start, end) that part number index of parts holds of a
// dimension. As in PyTorch, all but the last parts take the rounded-up share: 5 over 4
// gives 2, 2, 1 and 0.
func Span(length, parts, index int) (start, end int) {
	share := arith.CeilDiv(length, parts)
	return min(index*share, length), min((index+1)*share, length)
}

// Layout gives a tensor's placement by the name of the axis; along others it is replicated.
// When several axes shard one dimension, the last of the mesh splits it first, and earlier
// ones split those parts. So with tensor parallelism last, its parts stay contiguous.
type Layout map[string]Placement

// Check returns an error unless a tensor with that many dimensions can have the layout.
func (m Mesh) Check(layout Layout, dimensions int) error {
	for _, name := range slices.Sorted(maps.Keys(layout)) {
		if m.Index(name) < 0 {
			return fmt.Errorf("the mesh (%v) has no axis %q", m, name)
		}
		if dim, _ := layout[name].Dim(); dim >= dimensions || layout[name] < Partial {
			return fmt.Errorf("%v on axis %s does not fit a tensor with %d dimensions", layout[name], name, dimensions)
		}
	}
	return nil
}

// Box returns where a rank's part of a tensor starts, and its shape, which may be empty.
func (m Mesh) Box(rank int, shape tensor.Shape, layout Layout) (offset []int, size tensor.Shape) {
	offset, size = make([]int, len(shape)), slices.Clone(shape)
	for i, axis := range slices.Backward(m.axes) {
		if dim, sharded := layout[axis.Name].Dim(); sharded {
			start, end := Span(size[dim], axis.Size, m.Coordinate(rank, i))
			offset[dim], size[dim] = offset[dim]+start, end-start
		}
	}
	return offset, size
}
