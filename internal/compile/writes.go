package compile

import (
	"slices"

	"github.com/shoal/shoal/internal/ir"
)

// separateWrites gives each Write a computed value of its own, by copying a leaf or a
// value that is written twice. No write can then disturb another, and the planner is free
// to compute each value in its variable's storage.
func separateWrites(f *ir.Func) {
	var rest, writes []*ir.Node
	taken := map[*ir.Value]bool{}
	for _, n := range f.Nodes {
		if n.Op != ir.Write {
			rest = append(rest, n)
			continue
		}
		root := n.Args[0].Root()
		if root.Node.Op == ir.Read && root.Node.Attr == n.Attr {
			continue
		}
		if root.Node.Op.Is(ir.Leaf) || taken[root] {
			copied := ir.NewNode(n.Origin, ir.Cast, root.DType, n.Args[0])
			rest, n.Args[0] = append(rest, copied), copied.Results[0]
		}
		taken[root] = true
		writes = append(writes, n)
	}
	f.Nodes = slices.Concat(rest, writes)
}
