package ir

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/tensor"
)

// Extent is a length that is known only at run time: that of an input, such as a batch's
// tokens, or a rank's share of a dimension that does not divide evenly. So all ranks run
// one program, and no op ever sees padding.
type Extent struct {
	Name string
	Part *Part // nil for an input's extent
	// Documents bounds how the extent is divided, if it counts tokens.
	Documents Documents
	// Steady asks a back end that pads to pad to the bound every time, so that its kernels never change.
	Steady bool
}

// Documents bounds the number of documents in a run of tokens, and the tokens in each. Zero is no bound.
type Documents struct{ Most, Longest int }

// Part is a rank's share of a dimension that Count ranks along a mesh axis divide.
type Part struct {
	Whole       Dim
	Axis, Count int
}

// Dim is one dimension. With an Extent, Size is its upper bound: memory is planned
// for the bound and work is done for the count, so a program compiles once.
type Dim struct {
	Size   int
	Extent *Extent
}

// Fixed returns a dimension of a constant size.
func Fixed(size int) Dim { return Dim{Size: size} }

// Bound returns the greatest length that d can have.
func (d Dim) Bound() int { return d.Size }

func (d Dim) String() string {
	if d.Extent == nil {
		return fmt.Sprint(d.Size)
	}
	return fmt.Sprintf("%s≤%d", d.Extent.Name, d.Size)
}

// DimHandle hides a Dim's fields, so that package graph can export it as a type of its own.
type DimHandle struct{ dim Dim }

// Handle wraps d.
func (d Dim) Handle() DimHandle { return DimHandle{d} }

// Dim unwraps h.
func (h DimHandle) Dim() Dim { return h.dim }

// Shape lists a value's dimensions. Shapes are shared, so they are never modified.
type Shape []Dim

// FixedShape returns a shape of constant sizes.
func FixedShape(sizes ...int) Shape {
	shape := make(Shape, len(sizes))
	for i, size := range sizes {
		shape[i] = Fixed(size)
	}
	return shape
}

// Len returns the largest number of elements that the shape can hold.
func (s Shape) Len() int {
	n := 1
	for _, dim := range s {
		n *= dim.Size
	}
	return n
}

// Lengths returns the length that a function gives each dimension.
func (s Shape) Lengths(length func(Dim) int) tensor.Shape {
	lengths := make(tensor.Shape, len(s))
	for i, dim := range s {
		lengths[i] = length(dim)
	}
	return lengths
}

// Equal reports whether the shapes agree for every count of their extents.
func (s Shape) Equal(other Shape) bool { return slices.Equal(s, other) }

// Regroups reports whether the shapes differ only in how they group their fixed dimensions,
// so that a value of one can be viewed as the other.
func (s Shape) Regroups(other Shape) bool { return skeleton(s).Equal(skeleton(other)) }

// skeleton merges neighbouring fixed dimensions.
func skeleton(shape Shape) Shape {
	merged := Shape{Fixed(1)}
	for _, dim := range shape {
		if dim.Extent != nil {
			merged = append(merged, dim, Fixed(1))
		} else {
			merged[len(merged)-1].Size *= dim.Size
		}
	}
	return merged
}

// Splice returns a copy of s with dims in place of s[from:to].
func (s Shape) Splice(from, to int, dims ...Dim) Shape {
	return slices.Concat(s[:from], dims, s[to:])
}

func (s Shape) String() string {
	names := make([]string, len(s))
	for i, dim := range s {
		names[i] = dim.String()
	}
	return "[" + strings.Join(names, " ") + "]"
}

// Type is a value's element type and shape. The zero Type marks an absent result.
type Type struct {
	DType tensor.DType
	Shape Shape
}

// Rank returns the number of dimensions.
func (t Type) Rank() int { return len(t.Shape) }

// Bytes returns the storage that a value of this type needs at its bounds.
func (t Type) Bytes() int { return t.Shape.Len() * t.DType.Size() }

// Equal reports whether the types are the same.
func (t Type) Equal(other Type) bool { return t.DType == other.DType && t.Shape.Equal(other.Shape) }

func (t Type) String() string { return t.DType.String() + t.Shape.String() }
