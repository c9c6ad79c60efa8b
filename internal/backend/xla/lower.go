package xla

import (
	"fmt"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/hlo"
	"github.com/shoal/shoal/internal/ir"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// A lowering writes a region of a function as StableHLO.
//
// XLA's shapes are fixed, so a dynamic dimension is padded. Padding may hold anything, even NaNs: it is the ops that mix
// the elements of such a dimension that mask it.
type lowering struct {
	*hlo.Module
	*region
	bucket
	grid   mesh.Mesh
	tuning tuning

	parameters []hlo.Value // for each of the region's sources
	values     map[*ir.Value]hlo.Value
	fault      hlo.Value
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

func (l *lowering) lowerAll(nodes []*ir.Node) {
	var recomputing *tether
	for i, n := range nodes {
		if n.Op.Is(ir.Leaf | ir.Effect) {
			continue
		}
		args := make([]hlo.Value, len(n.Args))
		for j, arg := range n.Args {
			args[j] = l.value(arg)
		}
		if !n.Redone {
			recomputing = nil
		} else {
			if recomputing == nil {
				recomputing = l.newTether(nodes[i:])
			}
			recomputing.hold(n, args)
		}
		for j, result := range l.lower(n, args) {
			if v := n.Results[j]; v != nil {
				l.values[v] = result.To(hlo.ElementOf(v.DType))
			}
		}
	}
}

// lower returns a node's results, which may be wider than their types.
func (l *lowering) lower(n *ir.Node, args []hlo.Value) []hlo.Value {
	if len(n.Results) == 1 && slices.Contains(l.sizes(n.Results[0].Shape), 0) {
		return []hlo.Value{l.Full(l.typeOf(n.Results[0].Type), 0)}
	}
	switch n.Op {
	case ir.Attention:
		return l.newAttention(n, args).forward()
	case ir.AttentionGrad:
		return l.newAttention(n, args).backward()
	case ir.LinearSoftmax, ir.LinearSoftmaxGrad:
		return l.linearSoftmax(n, args)
	case ir.Quantize:
		return l.quantize(args[0], n.Attr.(ir.Quantized))
	}
	if n.Op.Is(ir.Elementwise) {
		return []hlo.Value{l.elementwise(n, args)}
	}
	return []hlo.Value{l.primitive(n, args)}
}

func (l *lowering) primitive(n *ir.Node, args []hlo.Value) hlo.Value {
	dims := l.sizes(n.Results[0].Shape)
	switch n.Op {
	case ir.Iota:
		return l.Iota(dims[0])
	case ir.Detach:
		return args[0]
	case ir.Reshape:
		return args[0].Reshape(dims...)
	case ir.Transpose:
		return args[0].Transpose(n.Attr.([]int)...)
	case ir.Broadcast:
		insert := n.Attr.(ir.Insertion)
		return args[0].Spread(dims, append(hlo.Run(0, insert.At), hlo.Run(insert.At+len(insert.Dims), len(dims))...)...)
	case ir.Concat:
		return hlo.Concat(n.Attr.(int), args...)
	case ir.Slice:
		return l.slice(n, args[0])
	case ir.Overlay:
		return l.overlay(n, args[0], args[1])
	case ir.Gather:
		return l.gather(n, args[0], args[1])
	case ir.Scatter:
		return l.scatter(n, args[0], args[1])
	case ir.Sum, ir.Max:
		return l.reduce(n, args[0])
	case ir.GEMM:
		return l.product(n, args[1], args[2])
	case ir.Dequantize:
		return l.dequantize(args[0], args[1], n.Attr.(ir.Quantized))
	case ir.Chunk, ir.Lead, ir.AllGather, ir.AllReduce:
		return l.exchange(n, args[0])
	}
	panic(n.Errorf("a bug: %v has no form in XLA", n.Op))
}

func (l *lowering) reduce(n *ir.Node, x hlo.Value) hlo.Value {
	r := n.Attr.(ir.Reduction)
	dims := hlo.Run(r.From, r.To)
	if n.Op == ir.Sum {
		return l.masked(x.To(hlo.F32), n.Args[0].Shape, 0, dims...).Sum(dims...)
	}
	return l.masked(x.To(hlo.F32), n.Args[0].Shape, math.Inf(-1), dims...).Largest(dims...)
}

func (l *lowering) product(n *ir.Node, a, b hlo.Value) hlo.Value {
	term, batch := n.Attr.(ir.Products).Terms[0], len(a.Dims)-2
	overA, overB := batch+1, batch
	if term.TransposeA {
		overA = batch
	}
	if term.TransposeB {
		overB = batch + 1
	}
	a = l.masked(a.To(hlo.ElementOf(term.A)), n.Args[1].Shape, 0, overA)
	b = l.masked(b.To(hlo.ElementOf(term.B)), n.Args[2].Shape, 0, overB)
	return a.Dot(b, productType(a, n.Results[0].DType), batch, []int{overA}, []int{overB})
}

// productType lets a product of bfloat16s round as it stores, since XLA sums those in float32 all the same.
func productType(operand hlo.Value, result tensor.DType) hlo.Element {
	if operand.Element == hlo.BF16 && result == tensor.BFloat16 {
		return hlo.BF16
	}
	return hlo.F32
}

// A check is something about a node's indices that the device verifies.
type check struct {
	node     *ir.Node
	indices  *ir.Value
	limit    ir.Dim // of the indices
	describe func(position, index, limit int32) error
}

// verify records a fault unless each index passes. The fault is four numbers: which check failed, counted from 1, and the
// position, the index and the limit. The earliest one stays.
func (l *lowering) verify(c check, indices hlo.Value, passes func() hlo.Value) {
	count := tensor.Shape(indices.Dims).Len()
	same := func(other check) bool { return other.indices == c.indices && other.limit == c.limit }
	if count == 0 || slices.ContainsFunc(l.checks, same) {
		return
	}
	l.checks = append(l.checks, c)
	passed := l.masked(passes(), c.indices.Shape, 1, hlo.Run(0, len(indices.Dims))...).Reshape(count)
	position := l.Int(count).Where(passed, l.Iota(count)).Least(0)
	fault := hlo.Concat(0, l.Int(len(l.checks)).Where(position.Less(count), 0).Reshape(1), position.Reshape(1),
		indices.Reshape(count).Block(0, position, 1), l.length(c.limit).Reshape(1))
	if l.fault.Exists() {
		fault = fault.Where(l.fault.Slice(0, 0, 1).Reshape().Equal(0), l.fault)
	}
	l.fault = fault
}

func (l *lowering) verifyRange(n *ir.Node, what string, arg int, indices hlo.Value, limit ir.Dim) {
	describe := func(position, index, limit int32) error {
		return fmt.Errorf("%s %d, at position %d, is outside [0, %d)", what, index, position, limit)
	}
	l.verify(check{n, n.Args[arg], limit, describe}, indices, func() hlo.Value { return indices.Within(0, l.length(limit)) })
}
