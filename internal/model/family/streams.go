package family

import (
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
)

// A streamBranch is a branch of a model with several residual streams, [tokens streams×width]. Its mixer reads a gated mean
// of the streams, and its result is added to each with a weight of its own.
type streamBranch struct {
	streams  int
	norm     mixer
	down, up *nn.Linear // give the gate for reading
	// Both are nil after the last layer, where the mean is the result.
	mixer  mixer
	inject *nn.Linear
}

// Forward implements mixer.
func (s *streamBranch) Forward(p *pass, x graph.Value) graph.Value {
	normed, share := s.norm.Forward(p, x), 1/float64(s.streams)
	gate := graph.Sigmoid(s.up.Forward(graph.SiLU(scale(s.down.Forward(normed), share))))
	mean := scale(graph.Sum(splitHeads(graph.Mul(gate, normed), x.Dim(1).Size()/s.streams), 1), share)
	if s.mixer == nil {
		return mean
	}
	weights := scale(graph.Sigmoid(scale(s.inject.Forward(normed), share)), 2)
	return graph.Add(x, joinHeads(graph.Mul(splitHeads(s.mixer.Forward(p, mean), mean.Dim(1).Size()), spread(weights))))
}

// streamsConfig is the number of residual streams, and the rank of their gates.
type streamsConfig struct{ count, rank int }

// enter copies the embedded tokens into each stream.
func (c streamsConfig) enter(x graph.Value) graph.Value {
	return graph.Concat(1, slices.Repeat([]graph.Value{x}, c.count)...)
}

// branch builds one around m, which may be nil.
func (c streamsConfig) branch(b layerBuilder, name string, m mixer) mixer {
	b = b.in(name)
	all := c.count * b.width
	b.split("hc_norm", nn.SequenceParallel)
	s := &streamBranch{
		streams: c.count,
		norm:    b.groupNorm("hc_norm", all, c.count),
		down:    b.linear("input_mix_weight_down", all, false, c.rank),
		up:      b.linear("input_mix_weight_up", c.rank, false, all),
		mixer:   m,
	}
	if m != nil {
		s.inject = b.linear("block_inject_weight", all, false, c.count)
	}
	return s
}
