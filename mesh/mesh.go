// Package mesh arranges ranks on a grid with named axes, and says which part of a tensor
// each of them holds.
package mesh

import (
	"fmt"
	"slices"
	"strings"
)

// maxRanks is the size of the largest mesh.
const maxRanks = 1 << 20

// Axis is one dimension of a mesh.
type Axis struct {
	Name string
	Size int
	// Data says that the ranks along the axis work on different batches. Those along any
	// other axis share one batch and divide the work on it.
	Data bool
}

// Mesh is a grid of ranks, numbered in row-major order: neighbours share the last axis.
// The zero Mesh is one rank, with no axes.
type Mesh struct {
	axes []Axis
}

// New returns the mesh with these axes.
func New(axes ...Axis) (Mesh, error) {
	ranks := 1
	for i, axis := range axes {
		if axis.Name == "" || (Mesh{axes[:i]}).Index(axis.Name) >= 0 {
			return Mesh{}, fmt.Errorf("mesh: axis %d needs a name of its own, not %q", i, axis.Name)
		}
		if axis.Size < 1 || axis.Size > maxRanks/ranks {
			return Mesh{}, fmt.Errorf("mesh: axis %s has size %d; a mesh has 1 to %d ranks", axis.Name, axis.Size, maxRanks)
		}
		ranks *= axis.Size
	}
	return Mesh{slices.Clone(axes)}, nil
}

// Axes returns the axes.
func (m Mesh) Axes() []Axis { return slices.Clone(m.axes) }

// Index returns the position of the named axis, or -1.
func (m Mesh) Index(name string) int {
	return slices.IndexFunc(m.axes, func(axis Axis) bool { return axis.Name == name })
}

// Size returns the number of ranks.
func (m Mesh) Size() int { return m.stride(-1) }

func (m Mesh) stride(axis int) int {
	ranks := 1
	for _, later := range m.axes[axis+1:] {
		ranks *= later.Size
	}
	return ranks
}

// Coordinate returns a rank's position along the axis with that index.
func (m Mesh) Coordinate(rank, axis int) int { return rank / m.stride(axis) % m.axes[axis].Size }

// Peer returns the rank that differs from rank only by having that coordinate on an axis.
func (m Mesh) Peer(rank, axis, coordinate int) int {
	return rank + (coordinate-m.Coordinate(rank, axis))*m.stride(axis)
}

// Batch returns which of a run's batches a rank works on, and how many there are: one for
// each position along the data axes.
func (m Mesh) Batch(rank int) (index, count int) {
	count = 1
	for i, axis := range m.axes {
		if axis.Data {
			index, count = index*axis.Size+m.Coordinate(rank, i), count*axis.Size
		}
	}
	return index, count
}

// String returns the axes, such as "dp 4 x tp 2".
func (m Mesh) String() string {
	if len(m.axes) == 0 {
		return "one rank"
	}
	parts := make([]string, len(m.axes))
	for i, axis := range m.axes {
		parts[i] = fmt.Sprint(axis.Name, " ", axis.Size)
	}
	return strings.Join(parts, " x ")
}
