package family

import "github.com/shoal/shoal/nn"

// Embeddings returns the two tables that have a row for each token. They are one parameter if the model is tied.
func (m *Model) Embeddings() (input, head *nn.Param) { return m.tokens.Weight, m.head.Weight }

// Names returns the names that p has in transformers: its own and, if it is a tied embedding, the head's.
func (m *Model) Names(p *nn.Param) []string {
	if p == m.head.Weight && p.Name() != headName {
		return []string{p.Name(), headName}
	}
	return []string{p.Name()}
}

// ByName returns the parameters, under each of their Names.
func (m *Model) ByName() map[string]*nn.Param {
	params := map[string]*nn.Param{}
	for _, p := range m.Params.All() {
		for _, name := range m.Names(p) {
			params[name] = p
		}
	}
	return params
}

// LayerOf returns the index of the layer that holds the named module or parameter, or -1.
func (m *Model) LayerOf(name string) int { return m.family.layerOf(name) }
