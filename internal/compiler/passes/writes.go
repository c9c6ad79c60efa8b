package passes

import (
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
)

// separateWrites gives each Write a computed value of its own, by copying a leaf or a
// value that is written twice. No write can then disturb another, and the planner is free
// to compute each value in its variable's storage.
func separateWrites(f *ir.Func) {
	f.Nodes = slices.DeleteFunc(f.Nodes, func(n *ir.Node) bool {
		return n.Op == ir.Write && n.Args[0].Root().Node.Op == ir.Read && n.Args[0].Root().Node.Attr == n.Attr
	})
	taken := map[*ir.Value]bool{}
	for _, n := range f.Nodes {
		if n.Op != ir.Write {
			continue
		}
		root := n.Args[0].Root()
		if root.Node.Op.Is(ir.Leaf) || taken[root] {
			n.Args[0] = ir.NewNode(n.Origin, ir.Cast, root.DType, n.Args[0]).Results[0]
		}
		taken[root] = true
	}
}
