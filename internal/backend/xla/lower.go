package xla

import (
	"slices"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// A lowering writes a region of a function as StableHLO.
type lowering struct {
	*hlo.Module
	*region
	bucket
	grid   mesh.Mesh
	device *Device
	tuning tuning
	fusion fusion

	parameters []hlo.Value // for each of the region's sources
	values     map[*ir.Value]hlo.Value
	fault      hlo.Value

	padding
	found      map[documentsKey][]documentClass
	statistics map[*ir.Value][]hlo.Value // that cuDNN gave in place of an Attention's logSumExp
}

func newLowering(d *Device, grid mesh.Mesh, b bucket, a approach) *lowering {
	return &lowering{
		Module: &hlo.Module{WidenProducts: a.widenProducts, TF32: d.options.TF32}, region: &region{},
		bucket: b, grid: grid, device: d, tuning: d.tuning, fusion: a.fusion,
		values: map[*ir.Value]hlo.Value{},
		found:  map[documentsKey][]documentClass{}, statistics: map[*ir.Value][]hlo.Value{},
	}
}

func (l *lowering) typeOf(t ir.Type) hlo.Type {
	return hlo.Type{Element: hlo.ElementOf(t.DType), Dims: l.sizes(t.Shape)}
}

// value returns v, which becomes a parameter if it is from outside the region.
func (l *lowering) value(v *ir.Value) hlo.Value {
	switch {
	case v == nil:
		return hlo.Value{}
	case l.values[v].Exists():
	case v.Node.Op == ir.Constant:
		l.values[v] = l.Constant(v.Node.Attr.(*tensor.Tensor))
	case v.Node.Op == ir.Read:
		l.values[v] = l.variable(v.Node.Attr.(*ir.Variable))
	default:
		l.values[v] = l.parameter(source{value: v}, l.typeOf(v.Type))
	}
	return l.values[v]
}

func (l *lowering) parameter(s source, t hlo.Type) hlo.Value {
	i := slices.Index(l.sources, s)
	if i < 0 {
		i, l.sources, l.parameters = len(l.sources), append(l.sources, s), append(l.parameters, l.Parameter(t))
	}
	return l.parameters[i]
}

func (l *lowering) variable(v *ir.Variable) hlo.Value {
	return l.parameter(source{variable: v}, l.typeOf(v.Type()))
}

// lowerAll lowers the nodes of a region, whose kept values outlast it.
func (l *lowering) lowerAll(nodes []*ir.Node, kept []*ir.Value) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n *ir.Node) bool { return n.Op.Is(ir.Leaf | ir.Effect) })
	l.padding = planPadding(nodes)
	for _, s := range stagesOf(nodes, kept, l.grid) {
		l.enter(s)
		for _, n := range s.nodes {
			l.lowerNode(n)
		}
	}
}

// enter writes the barrier at a stage's start.
func (l *lowering) enter(s *stage) {
	l.Brief = len(s.overlapped) > 0
	var values []hlo.Value
	for _, v := range s.held {
		values = append(values, l.value(v))
	}
	switch {
	case len(values) == 0:
	case l.device.Name == CPU: // its compiler sees through barriers, but cannot know that a parameter is zero
		values = l.Unless(l.parameter(source{dim: ir.Fixed(0)}, hlo.Type{Element: hlo.I32}), values)
	default:
		values = l.Barrier(values)
	}
	for i, v := range s.held {
		l.values[v] = values[i]
	}
}

func (l *lowering) lowerNode(n *ir.Node) {
	args := make([]hlo.Value, len(n.Args))
	for i, arg := range n.Args {
		args[i] = l.value(arg)
	}
	for i, result := range l.lower(n, args) {
		if v := n.Results[i]; v != nil {
			l.values[v] = result.To(hlo.ElementOf(v.DType))
			l.settlePadding(v)
		}
	}
}

// lower returns a node's results, which may be wider than their types.
func (l *lowering) lower(n *ir.Node, args []hlo.Value) []hlo.Value {
	if len(n.Results) == 1 && slices.Contains(l.sizes(n.Results[0].Shape), 0) {
		return []hlo.Value{l.Full(l.typeOf(n.Results[0].Type), 0)}
	}
	if !Keeps(n.Op) {
		panic(n.Errorf("a bug: %v has no form in XLA", n.Op))
	}
	for i, arg := range n.Args {
		if n.Op.Is(ir.Elementwise) && arg.DType.IsFloat() {
			args[i] = args[i].To(hlo.F32)
		}
	}
	if one := forms[n.Op].one; one != nil {
		return []hlo.Value{one(l, n, args)}
	}
	return forms[n.Op].several(l, n, args)
}

func (l *lowering) product(n *ir.Node, _ []hlo.Value) hlo.Value {
	term, batch := n.Attr.(ir.Products).Terms[0], n.Args[1].Rank()-2
	overA, overB := batch+1, batch
	if term.TransposeA {
		overA = batch
	}
	if term.TransposeB {
		overB = batch + 1
	}
	operand := l.value
	if needsZeros(n) {
		operand = l.clean
	}
	a, b := operand(n.Args[1]).To(hlo.ElementOf(term.A)), operand(n.Args[2]).To(hlo.ElementOf(term.B))
	if isWidenedBFloat16(n.Args[1]) && isWidenedBFloat16(n.Args[2]) && a.Element == hlo.F32 {
		a, b = a.To(hlo.BF16), b.To(hlo.BF16) // the same terms, at many times the speed
	}
	return a.Dot(b, productType(a, n.Results[0].DType), batch, []int{overA}, []int{overB})
}

func isWidenedBFloat16(v *ir.Value) bool {
	return v.DType == tensor.BFloat16 || v.DType == tensor.Float32 && v.Node.Op == ir.Cast && isWidenedBFloat16(v.Node.Args[0])
}

// productType lets a product of bfloat16s round as it stores, since XLA sums those in float32 all the same.
func productType(operand hlo.Value, result tensor.DType) hlo.Element {
	if operand.Element == hlo.BF16 && result == tensor.BFloat16 {
		return hlo.BF16
	}
	return hlo.F32
}
