package step

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/tensor"
)

// readTypes runs a model forward in g, which is for nothing else. For each variable that it reads, it returns the narrowest
// type in which a copy gives the same results: a float32 master that is only ever rounded needs no more than the rounding.
func readTypes(m *assemble.Model, g *graph.Graph) map[*graph.Variable]tensor.DType {
	tokens := graph.Dynamic("tokens", 1)
	m.Logits(m.Hidden(g.Input("ids", tensor.Int32, tokens), g.Input("positions", tensor.Int32, tokens)))
	types := map[*graph.Variable]tensor.DType{}
	for _, n := range (*ir.Builder)(g).Func().Nodes {
		for arg := range n.Operands() {
			if arg.Node.Op != ir.Read {
				continue
			}
			v, as := (*graph.Variable)(arg.Node.Attr.(*ir.Variable)), arg.DType
			if n.RoundsVariable() {
				as = n.Results[0].DType
			}
			if earlier, read := types[v]; read && earlier != as {
				as = v.DType()
			}
			types[v] = as
		}
	}
	return types
}
