package passes

import (
	"reflect"
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// simplify removes ops that do nothing, and computes common subexpressions once.
func simplify(f *ir.Func) {
	renamed := renaming{}
	seen := make(map[expression][]*ir.Node, len(f.Nodes))
	for _, n := range f.Nodes {
		renamed.apply(n)
		shorten(n)
		if isIdentity(n) {
			renamed.add(n.Results, n.Args)
			continue
		}
		// Sharing a broadcast would store what costs nothing to make where it is used.
		if n.Op.Is(ir.Effect) || n.Op == ir.Input || n.Op == ir.Read || n.Op == ir.Broadcast {
			continue
		}
		key := expressionOf(n)
		if i := slices.IndexFunc(seen[key], func(other *ir.Node) bool { return same(n, other) }); i >= 0 {
			renamed.add(n.Results, seen[key][i].Results)
		} else {
			seen[key] = append(seen[key], n)
		}
	}
}

// shorten lets a cast or reshape skip an earlier one that lost nothing.
func shorten(n *ir.Node) {
	if n.Op != ir.Cast && n.Op != ir.Reshape {
		return
	}
	if inner := n.Args[0].Node; inner.Op == n.Op && (n.Op == ir.Reshape || isWidening(inner)) {
		n.Args[0] = inner.Args[0]
	}
}

func isWidening(cast *ir.Node) bool {
	return cast.Results[0].DType == tensor.Float32 && cast.Args[0].DType.IsFloat()
}

func isIdentity(n *ir.Node) bool {
	return (n.Op == ir.Cast || n.Op.Is(ir.View)) && n.Results[0].Equal(n.Args[0].Type)
}

// expression is what nodes that may be the same have in common. The forward and the
// backward pass share nothing, since it is for recompute to say what is saved.
type expression struct {
	op       ir.Op
	backward bool
	args     [2]*ir.Value
	constant string
}

func expressionOf(n *ir.Node) expression {
	key := expression{op: n.Op, backward: n.Backward && !n.Op.Is(ir.Leaf)}
	copy(key.args[:], n.Args)
	if t, ok := n.Attr.(*tensor.Tensor); ok {
		key.constant = string(t.Bytes()[:min(len(t.Bytes()), 16)])
	}
	return key
}

func same(a, b *ir.Node) bool {
	sameType := func(x, y *ir.Value) bool { return x == y || x != nil && y != nil && x.Equal(y.Type) }
	return slices.Equal(a.Args, b.Args) && slices.EqualFunc(a.Results, b.Results, sameType) &&
		reflect.DeepEqual(a.Attr, b.Attr)
}
