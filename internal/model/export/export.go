// Package export describes a model in the terms of llama.cpp and Ollama. What they would run differently is refused.
package export

import (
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
	Name      string
	Tokenizer *tokenizer.Tokenizer
	// Prompt returns the text that an answer follows. Template is its Jinja, if the model holds conversations.
	Prompt   func([]chat.Message) (string, error)
	Template string
	// AddsBOS says that prompts start with the BOS token, whether or not their text has it.
	AddsBOS    bool
	StopTokens []int32
	StopTexts  []string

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

// GGUF checks that llama.cpp can run the model. It returns what makes the file, once the weights are at hand.
func (m *Model) GGUF(q Quant) (func(context.Context, family.Source) *gguf.File, error) {
	a, err := m.architecture()
	if err != nil {
		return nil, fmt.Errorf("llama.cpp cannot run this model: %w", err)
	}
	described := m.Tokenizer.Describe()
	vocabulary, err := m.vocabulary(described)
	if err != nil {
		return nil, fmt.Errorf("llama.cpp cannot tokenise for this model: %w", err)
	}
	template, err := m.jinja()
	if err != nil {
		return nil, err
	}
	const quantizationVersion = 2
	fields := []gguf.Field{
		{Key: "general.architecture", Value: a.name}, {Key: "general.name", Value: m.generalName(described)},
		{Key: "general.file_type", Value: q.fileType}, {Key: "general.quantization_version", Value: quantizationVersion},
		{Key: "tokenizer.chat_template", Value: template},
	}
	fields = slices.Concat(fields, a.fields, vocabulary)
	return func(ctx context.Context, weights family.Source) *gguf.File {
		return &gguf.File{Fields: fields, Tensors: append(a.tensors, m.tensors(ctx, a, q, weights)...)}
	}, nil
}
