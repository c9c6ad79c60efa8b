package xla

import (
	"math"
	"slices"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// padding tracks what lies beyond the lengths of dynamic dimensions, since XLA's shapes are fixed.
//
// In general that may be anything, even NaNs. Products and attention need zeros, but masking their operands would cost a
// copy of each. So a value that they will take is masked where it is made, within the kernel that writes it, and has only
// that one form. What those ops make of zeros is zeros again, and needs no mask.
type padding struct {
	wanted, zeroed map[*ir.Value]bool
}

func planPadding(nodes []*ir.Node) padding {
	p := padding{wanted: map[*ir.Value]bool{}, zeroed: map[*ir.Value]bool{}}
	for _, n := range slices.Backward(nodes) {
		if needsZeros(n) || keepsZeros(n) && p.wanted[n.Results[0]] {
			for arg := range n.Operands() {
				p.wanted[arg] = true
			}
		}
	}
	return p
}

// needsZeros reports whether n's sums could take in the padding of its arguments.
func needsZeros(n *ir.Node) bool {
	return n.Op.IsHeavy() && (n.Op != ir.GEMM || n.Depth(0).Extent != nil)
}

// keepsZeros reports whether n's padding is zeros if that of its arguments is.
func keepsZeros(n *ir.Node) bool {
	_, exchanges := n.Attr.(ir.Exchange)
	movesPadding := exchanges && slices.ContainsFunc(slices.Concat(n.Args[0].Shape, n.Results[0].Shape), hasGaps)
	return forms[n.Op].keepsZeros && !movesPadding
}

func (p padding) isZeroed(v *ir.Value) bool {
	isDynamic := func(d ir.Dim) bool { return d.Extent != nil }
	return v == nil || p.zeroed[v] || v.Node.Op == ir.Input || !slices.ContainsFunc(v.Shape, isDynamic)
}

// settlePadding follows the lowering of v.
func (l *lowering) settlePadding(v *ir.Value) {
	l.zeroed[v] = keepsZeros(v.Node) && !slices.ContainsFunc(v.Node.Args, func(arg *ir.Value) bool { return !l.isZeroed(arg) })
	if l.wanted[v] {
		l.clean(v)
	}
}

// clean returns v with zeros in all its padding, which from then on is its only form.
func (l *lowering) clean(v *ir.Value) hlo.Value {
	if !l.isZeroed(v) {
		l.values[v] = l.masked(l.value(v), v.Shape, 0, hlo.Run(0, v.Rank())...)
		l.zeroed[v] = true
	}
	return l.value(v)
}

// masked fills the padding of some dimensions of x, which has that shape.
func (l *lowering) masked(x hlo.Value, shape ir.Shape, fill float64, dims ...int) hlo.Value {
	// XLA stores the zeros that a loop or a scatter starts from, and would read any mask of the same value from that array.
	if fill == 0 {
		fill = math.Copysign(0, -1)
	}
	for dim, d := range shape {
		if d.Extent != nil && slices.Contains(dims, dim) {
			x = x.Where(l.Iota(x.Dims[dim]).Less(l.length(d)).Spread(x.Dims, dim), fill)
		}
	}
	return x
}

// resize cleans its argument first, since the padding becomes rows of the result.
func (l *lowering) resize(n *ir.Node, _ []hlo.Value) hlo.Value {
	return l.clean(n.Args[0]).Fit(0, l.size(n.Attr.(ir.Dim)))
}
