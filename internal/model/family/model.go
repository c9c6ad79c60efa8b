// Package family builds the language models that a Hugging Face config.json describes, and matches their parameters
// with stored weights. It only builds graphs, over logical shapes.
package family

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// ConfigFile is the name of the file that describes a model.
const ConfigFile = "config.json"

// The output layer and its weight, in every family.
const (
	headLayer = "lm_head"
	headName  = headLayer + ".weight"
)

// Model is a causal language model, or one with a classifier in place of its output layer.
type Model struct {
	// Head says which. A language model has Losses and Logits, and a classifier has Scores.
	Head Head
	// Params has the names and shapes that transformers gives them. A tied head is not listed a second time.
	Params *nn.Params
	// Vocabulary is the number of token ids.
	Vocabulary int
	// Width is the size of a token's hidden state.
	Width int
	// MaxPositions is the length of the longest document that the model can take, or 0 if it has no hard limit.
	MaxPositions int
	// BOS is the id that begins a text, or -1 if the config names none in the vocabulary.
	BOS int
	// EOS lists the ids that end a text. It may be empty.
	EOS []int
	// HasDropout reports whether training needs random keys, given through Params.Train.
	HasDropout bool
	// Experts is the number of routed experts in each layer that has them, or 0.
	Experts int
	// ExpertLayers lists those layers, in the order of the routes.
	ExpertLayers []int
	// Balance weighs the loss that spreads tokens evenly over the experts. It is 0 unless the config asks for that loss.
	Balance float64

	architecture Architecture

	family  description
	config  *fields
	decoder decoder
	tokens  *tokenEmbedding
	head    *nn.Embedding // that of tokens, if they are tied or the model is a classifier
	kvHeads []int         // of each mixer that is split by its heads

	classifier  *classifier    // nil for a language model
	layerTokens *nn.Param      // the table of embeddings for each layer, or nil
	settings    *decoderConfig // nil unless it descends from Llama
	shipped     *scheme        // nil unless the weights ship quantized
	logitScale  float64
}

// Load builds the model that folder's config.json describes, with activations of the working type. It reads no other
// file. overrides are JSON values that are merged into the config, nested objects field by field; nil drops a field.
func Load(folder string, overrides map[string]any, working tensor.DType) (*Model, error) {
	return LoadAs(folder, overrides, working, nil)
}

// LoadAs is Load with a head in place of the one that the config describes, unless that is nil.
func LoadAs(folder string, overrides map[string]any, working tensor.DType, head *Head) (*Model, error) {
	path := filepath.Join(folder, ConfigFile)
	text, err := textfile.Read(path, maxConfigBytes)
	if err != nil {
		return nil, err
	}
	return parse(path, text, overrides, working, head)
}

func parse(path string, text []byte, overrides map[string]any, working tensor.DType, head *Head) (*Model, error) {
	f, err := parseConfig(path, text, overrides)
	if err != nil {
		return nil, err
	}
	m := &Model{Params: nn.NewParams(working), config: f, family: findFamily(f), logitScale: 1}
	if m.family.build == nil {
		return nil, f.err()
	}
	m.Head = readHead(f)
	if head != nil {
		m.Head = *head
	}
	m.family.build(m, f)
	m.recordHead(f)
	m.shipped = readScheme(f)
	screenCommonFields(f, len(m.decoder.layers))
	f.refuseTypos()
	if err := f.err(); err != nil {
		return nil, err
	}
	return m, nil
}

// Forward maps int32 ids [tokens] to the states that the head reads, [tokens width]. positions gives each token's
// index in its document. There is a route for each layer with experts.
func (m *Model) Forward(ids, positions graph.Value) (states graph.Value, routes []Route) {
	p := &pass{ids: ids, positions: positions}
	states = m.decoder.Forward(p, m.tokens.Forward(ids))
	return states, p.routes
}

// Hidden is Forward without the routes.
func (m *Model) Hidden(ids, positions graph.Value) graph.Value {
	states, _ := m.Forward(ids, positions)
	return states
}

// Losses returns a float32 cross-entropy for each label: that of predicting labels[i] from the token at labelAt[i].
func (m *Model) Losses(ids, positions, labelAt, labels graph.Value) graph.Value {
	return m.LossesOf(m.Hidden(ids, positions), labelAt, labels)
}

// LossesOf is Losses for the states that Forward gave.
func (m *Model) LossesOf(states, labelAt, labels graph.Value) graph.Value {
	return m.head.CrossEntropy(scale(graph.Gather(states, labelAt), m.logitScale), labels)
}

// Logits maps states [rows width] to the float32 scores [rows vocabulary] that Losses takes the cross-entropy of.
func (m *Model) Logits(states graph.Value) graph.Value {
	table := m.head.Weight.Value(states.Graph())
	logits := graph.MatMulT(wide(scale(states, m.logitScale)), wide(table))
	if limit := m.head.SoftCap; limit != 0 {
		return graph.Scale(graph.Tanh(graph.Scale(logits, 1/limit)), limit)
	}
	return logits
}

// Config returns the config.json to save beside weights of the given type: the source's, with the overrides applied.
func (m *Model) Config(dtype tensor.DType) []byte {
	changes := map[string]any{}
	for _, name := range []string{"dtype", "torch_dtype"} {
		if _, ok := m.config.values[name]; ok {
			changes[name] = dtype.String()
		}
	}
	if len(changes) == 0 {
		changes["dtype"] = dtype.String()
	}
	return formatConfig(merge(m.config.values, changes))
}

// Embeddings returns the two tables that have a row for each token. They are one parameter if the model is tied,
// or is a classifier.
func (m *Model) Embeddings() (input, head *nn.Param) { return m.tokens.Weight, m.head.Weight }

// IsTied reports whether the embedding serves as the output layer too.
func (m *Model) IsTied() bool { return m.head == m.tokens.Embedding && !m.Head.IsClassifier() }

// Tables returns every parameter that has a row for each token, once.
func (m *Model) Tables() []*nn.Param {
	tables := slices.Compact([]*nn.Param{m.tokens.Weight, m.head.Weight})
	if m.layerTokens != nil {
		tables = append(tables, m.layerTokens)
	}
	return tables
}

// Names returns the names that p has in transformers: its own and, if it is a tied embedding, the head's.
func (m *Model) Names(p *nn.Param) []string {
	if p == m.head.Weight && m.IsTied() {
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

// SavedName returns the name under which p is saved beside Config. It is p's own, unless the model is the text part
// of a larger one.
func (m *Model) SavedName(p *nn.Param) string {
	if rest, ok := strings.CutPrefix(p.Name(), m.family.prefix); ok && m.family.savedPrefix != "" {
		return m.family.savedPrefix + rest
	}
	return p.Name()
}

// LoRATargets returns the ends of the names of the layers that LoRA adapts by default.
func (m *Model) LoRATargets() []string { return slices.Clone(m.family.loraTargets) }

// LeftOut returns the names of the published model's modules that only serve to read images, and that Params lacks.
func (m *Model) LeftOut() []string { return slices.Clone(m.family.vision) }

// dropout adds a dropout layer.
func (m *Model) dropout(name string, rate float64) *nn.Dropout {
	m.HasDropout = m.HasDropout || rate > 0
	return m.Params.Dropout(name, rate)
}

// readSpecialTokens sets BOS and EOS. Small models often keep a large one's ids, which they cannot embed.
func (m *Model) readSpecialTokens(f *fields, bos, eos int) {
	m.BOS = -1
	if ids := f.tokenIDs("bos_token_id", bos, m.Vocabulary); len(ids) > 0 {
		m.BOS = ids[0]
	}
	m.EOS = f.tokenIDs("eos_token_id", eos, m.Vocabulary)
}
