package xla

import (
	"slices"

	"github.com/shoal/shoal/internal/hlo"
	"github.com/shoal/shoal/internal/ir"
	"github.com/shoal/shoal/tensor"
)

// A tether keeps a run of recomputed nodes where it is. Left alone, XLA would see that it has done their work before and
// save the results, and its CPU compiler does so even across an optimisation barrier.
//
// So each chain of those nodes starts from an argument whose bits are ORed with a zero. That zero comes from a parameter,
// which XLA cannot see through, and from the gradient that is next to be used, for which it must wait.
type tether struct {
	zero hlo.Value
	held map[*ir.Node]bool       // the nodes that depend on it
	tied map[*ir.Value]hlo.Value // arguments
}

// newTether returns the tether for the recomputation at the start of nodes.
func (l *lowering) newTether(nodes []*ir.Node) *tether {
	zero := l.parameter(source{dim: ir.Fixed(0)}, hlo.Type{Element: hlo.I32})
	if gradient := l.nextGradient(nodes); gradient.Exists() {
		count := tensor.Shape(gradient.Dims).Len()
		zero = zero.And(gradient.Reshape(count).Slice(0, 0, 1).Reshape().To(hlo.F32).As(hlo.I32))
	}
	return &tether{zero, map[*ir.Node]bool{}, map[*ir.Value]hlo.Value{}}
}

func (l *lowering) nextGradient(nodes []*ir.Node) hlo.Value {
	for _, n := range nodes {
		for arg := range n.Operands() {
			if v := l.values[arg]; arg.Node.Backward && !arg.Node.Redone && len(v.Dims) > 1 && !slices.Contains(v.Dims, 0) {
				return v
			}
		}
	}
	return hlo.Value{}
}

// hold ties one of a node's arguments, unless the node already depends on the tether.
func (t *tether) hold(n *ir.Node, args []hlo.Value) {
	if t.held[n] = slices.ContainsFunc(n.Args, func(v *ir.Value) bool { return v != nil && t.held[v.Node] }); t.held[n] {
		return
	}
	i := slices.IndexFunc(n.Args, func(v *ir.Value) bool { return v != nil && v.Rank() > 0 })
	if i < 0 || n.Op.Is(ir.View) {
		return
	}
	if v := n.Args[i]; !t.tied[v].Exists() {
		bits := map[int]hlo.Element{1: hlo.U8, 2: hlo.U16, 4: hlo.U32}[v.DType.Size()]
		t.tied[v] = args[i].As(bits).Or(t.zero.To(bits)).As(args[i].Element)
	}
	args[i], t.held[n] = t.tied[n.Args[i]], true
}
