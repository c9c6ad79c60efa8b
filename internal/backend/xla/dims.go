package xla

import (
	"slices"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// A bucket is how many eighths of their bounds the dynamic dimensions of inputs are padded to, but for the steady ones. One
// bucket for all of them keeps a function's compilations few.
type bucket int

// buckets lists them from the smallest.
var buckets = []bucket{1, 2, 4, 6, fullBucket}

const fullBucket bucket = 8

// bucketUnit is a multiple of any GPU's tile.
const bucketUnit = 128

// size returns the padded length of a dimension.
func (b bucket) size(d ir.Dim) int {
	switch {
	case d.Extent == nil || isSteady(d):
		return d.Size
	case d.Extent.Part != nil:
		return arith.CeilDiv(b.size(d.Extent.Part.Whole), d.Extent.Part.Count)
	case d.Size < bucketUnit: // as in decoding, which padding would make many times the work
		return d.Size
	}
	return arith.CeilDiv(d.Size*int(b), int(fullBucket)*bucketUnit) * bucketUnit
}

func isSteady(d ir.Dim) bool { return d.Extent != nil && d.Extent.Steady }

func (b bucket) sizes(shape ir.Shape) []int { return shape.Lengths(b.size) }

// length returns the length of a dimension on the replica that runs.
func (l *lowering) length(d ir.Dim) hlo.Value {
	switch {
	case d.Extent == nil:
		return l.Int(d.Size)
	case d.Extent.Part != nil:
		_, length := l.window(&ir.Window{Whole: d.Extent.Part.Whole, Axes: []int{d.Extent.Part.Axis}}, d)
		return length
	}
	return l.parameter(source{dim: d}, hlo.Type{Element: hlo.I32})
}

func (l *lowering) coordinate(axis int) hlo.Value {
	return l.Replica().Div(l.grid.Peer(0, axis, 1)).Apply("remainder", l.grid.Axes()[axis].Size)
}

// followsInput reports whether a dimension is an input's dynamic one, or a part of that. No caller sees how ranks share
// those, so they do so by padded sizes, which moves no data. Others are shared by their lengths, as mesh.Span says.
func followsInput(d ir.Dim) bool {
	for d.Extent != nil && d.Extent.Part != nil {
		d = d.Extent.Part.Whole
	}
	return d.Extent != nil
}

// share returns how much of a length each of count ranks gets, but for the last ones.
func share(length hlo.Value, count int) hlo.Value { return length.Add(count - 1).Div(count) }

// window returns where the replica's part of a dimension starts, and its length. Without a window that is all of local.
func (l *lowering) window(w *ir.Window, local ir.Dim) (first, length hlo.Value) {
	if w == nil {
		return l.Int(0), l.length(local)
	}
	first, length = l.Int(0), l.length(w.Whole)
	size := l.size(w.Whole)
	for _, axis := range w.Axes {
		count := l.grid.Axes()[axis].Size
		each := share(length, count)
		size = arith.CeilDiv(size, count)
		if followsInput(w.Whole) {
			each = l.Int(size)
		}
		start := each.Mul(l.coordinate(axis))
		first, length = first.Add(start), length.Sub(start).Max(0).Min(each)
	}
	return first, length
}

// wholeOf returns the dimension that an op's indices refer to.
func wholeOf(w *ir.Window, local ir.Dim) ir.Dim {
	if w == nil {
		return local
	}
	return w.Whole
}

// cut returns the fewest equal blocks, of at most limit each, that cover a size.
func cut(size, limit int) (blocks, each int) {
	blocks = max(1, arith.CeilDiv(size, limit))
	each = max(1, arith.CeilDiv(size, blocks))
	if blocks > 1 {
		each = min(limit, arith.CeilDiv(each, bucketUnit)*bucketUnit)
	}
	return blocks, each
}

// bucketedDims returns the dimensions of f's inputs. It returns none if f has another dynamic dimension, which is at its
// bound and so needs the full bucket.
func bucketedDims(f *ir.Func) (dims ir.Shape) {
	for _, n := range f.Nodes {
		if n.Op == ir.Input {
			dims = append(dims, n.Results[0].Shape...)
		}
	}
	isOther := func(d ir.Dim) bool { return d.Extent != nil && d.Extent.Part == nil && !slices.Contains(dims, d) }
	for _, n := range f.Nodes {
		for v := range n.Values() {
			if slices.ContainsFunc(v.Shape, isOther) {
				return nil
			}
		}
	}
	return dims
}
