// Package export describes a model in the terms of llama.cpp and Ollama. What they would run differently is refused.
package export

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/suggest"
	"github.com/shoal/shoal/internal/format/gguf"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

// A Model is all that goes into an export but the weights.
type Model struct {
	*family.Model
	Name string
	// Context is the longest document that it is meant for, and TrainedLength the sequence_len of its run, or 0.
	Context, TrainedLength int
	Tokenizer              *tokenizer.Tokenizer
	// Prompt returns the text that an answer follows. Template is its Jinja, if the model holds conversations.
	Prompt   func([]chat.Message) (string, error)
	Template string
	// Variables are those that Template was given in training, besides the messages.
	Variables map[string]any
	// BOS is the token that begins a text, or -1. AddsBOS says that prompts start with it, whether or not their text does.
	BOS        int32
	AddsBOS    bool
	StopTokens []int32 // those that matter most come first
	StopTexts  []string
	// Sampling has its defaults for choosing tokens, by their names in generation_config.json.
	Sampling map[string]float64

	Notice, Warning func(message string)
}

// A Quant is a choice of types for a model's matrices.
type Quant struct {
	Name     string
	fileType int       // llama.cpp's code for it
	layers   gguf.Type // of the matrices within layers
	tables   gguf.Type // of the embedding and the head, which suffer most from few bits
}

var quants = []Quant{
	{"f16", 1, gguf.F16, gguf.F16}, {"bf16", 32, gguf.BF16, gguf.BF16},
	{"q8_0", 7, gguf.Q8, gguf.Q8}, {"q4_0", 2, gguf.Q4, gguf.Q8},
}

// QuantNames lists the names that FindQuant knows.
func QuantNames() (names []string) {
	for _, q := range quants {
		names = append(names, q.Name)
	}
	return names
}

// FindQuant returns the Quant with a name, in any case.
func FindQuant(name string) (Quant, error) {
	for _, q := range quants {
		if strings.EqualFold(q.Name, name) {
			return q, nil
		}
	}
	return Quant{}, fmt.Errorf("the quantization %.40q is not one of %s%s; llama-quantize makes others from f16",
		name, strings.Join(QuantNames(), ", "), suggest.Hint(name, QuantNames()))
}

// A Translation is a model in the terms of llama.cpp.
type Translation struct {
	// OllamaFault says why Ollama would run the model differently. It is nil if Ollama would not.
	OllamaFault error

	model        *Model
	quant        Quant
	architecture *architecture
	fields       []gguf.Field
}

// Translate checks that llama.cpp can run the model, and describes it.
func (m *Model) Translate(q Quant) (*Translation, error) {
	a, err := m.architecture()
	if err != nil {
		return nil, fmt.Errorf("llama.cpp cannot run this model: %w", err)
	}
	described := m.Tokenizer.Describe()
	vocabulary, err := m.vocabulary(described, a.split)
	if err != nil {
		return nil, fmt.Errorf("llama.cpp cannot tokenise for this model: %w", err)
	}
	template, err := m.jinja()
	if err != nil {
		return nil, err
	}
	const quantizationVersion = 2
	general := []gguf.Field{
		{Key: "general.architecture", Value: a.name}, {Key: "general.name", Value: m.generalName(described)},
		{Key: "general.file_type", Value: q.fileType}, {Key: "general.quantization_version", Value: quantizationVersion},
		{Key: "tokenizer.chat_template", Value: template},
	}
	return &Translation{
		OllamaFault: cmp.Or(a.checkOllama(), m.checkOllamaTokenizer(a, described)),
		model:       m, quant: q, architecture: a,
		fields: slices.Concat(general, m.samplingFields(), a.fields(), vocabulary),
	}, nil
}

// GGUF returns the file with those weights, which are read as it is written.
func (t *Translation) GGUF(ctx context.Context, weights family.Source) *gguf.File {
	return &gguf.File{Fields: t.fields, Tensors: t.architecture.tensors(ctx, t.quant, weights)}
}
