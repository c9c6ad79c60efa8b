package family

import "github.com/shoal/shoal/graph"

// LogitsAt stands for the logits that follow the tokens at labelAt, given the states that Forward gave.
func (m *Model) LogitsAt(states, labelAt graph.Value) graph.Logits {
	return m.head.Logits(scale(graph.Gather(states, labelAt), m.logitScale))
}
