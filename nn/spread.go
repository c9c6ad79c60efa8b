package nn

import (
	"fmt"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// spread lists the axes of the mesh along which a Mixture's experts are divided.
type spread []mesh.Axis

// SpreadExperts gives each rank along an axis an equal share of every mixture's experts, with their biases and adapters.
// Those are never gathered along the axis: each rank computes what its own experts add to every token, and the results are
// summed. Along a data axis, the tokens travel for that. Call it once for each axis, and as with Parallelize, give each
// Piece's Layout to the engine.
func (ps *Params) SpreadExperts(axis mesh.Axis) error {
	for _, m := range ps.mixtures {
		if axis.Size < 1 || m.Share()%axis.Size != 0 {
			return fmt.Errorf("%d ranks cannot have equal shares of %d experts of %s", axis.Size, m.Share(), m.name)
		}
	}
	if axis.Size == 1 {
		return nil
	}
	for _, m := range ps.mixtures {
		m.spread = append(m.spread, axis)
		for _, p := range m.params {
			p.unsettled()
			p.layout = m.spread.layout()
		}
	}
	return nil
}

// Share returns the number of experts that each rank holds: all of them, until SpreadExperts divides them.
func (m *Mixture) Share() int { return m.options.Count / m.spread.ranks() }

func (s spread) ranks() int {
	ranks := 1
	for _, axis := range s {
		ranks *= axis.Size
	}
	return ranks
}

// layout returns that of a parameter with a share of rows for each expert.
func (s spread) layout() mesh.Layout {
	l := mesh.Layout{}
	for _, axis := range s {
		l[axis.Name] = mesh.Shard(0)
	}
	return l
}

// place puts x as the layout says, or else whole, along those of the axes whose ranks share a batch.
func (s spread) place(x graph.Value, layout mesh.Layout) graph.Value {
	l := mesh.Layout{}
	for _, axis := range s {
		if !axis.Data {
			l[axis.Name] = layout[axis.Name]
		}
	}
	return graph.Redistribute(x, l)
}

// dispatch takes x where a Columnwise layer does, so that the two sum their gradients before those travel.
func (s spread) dispatch(x graph.Value) graph.Value { return graph.Dispatch(s.place(x, nil), s...) }

// localIDs dispatches the choices among count experts, and numbers them from this rank's first. Those of other ranks then
// fall outside its range. They travel counted from 1, so that the zeros which pad a batch choose no expert.
func (s spread) localIDs(ids graph.Value, count int) graph.Value {
	if len(s) == 0 {
		return ids
	}
	g, firsts := ids.Graph(), make([]int32, s.ranks())
	for rank := range firsts {
		firsts[rank] = int32(1 + rank*count/len(firsts))
	}
	first := graph.Reshape(graph.Own(g.Constant(tensor.FromInt32s(firsts, len(firsts))), s...))
	return graph.Sub(s.dispatch(graph.Add(ids, g.Constant(tensor.FromInt32s([]int32{1})))), first)
}
