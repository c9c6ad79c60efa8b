package family

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
)

// A Head is what a model makes of its hidden states. The zero value is that of a language model.
type Head struct {
	Kind HeadKind
	// Classes is the number of scores that a classifier gives a token.
	Classes int
}

// HeadKind is one of the tasks that transformers has a class of model for.
type HeadKind int

// The kinds of head.
const (
	// LanguageModel predicts the next token.
	LanguageModel HeadKind = iota
	// SequenceClassifier scores a whole text, at its last token.
	SequenceClassifier
	// TokenClassifier scores each token. It has a bias and dropout.
	TokenClassifier
)

// IsClassifier reports whether the head gives scores in place of logits.
func (h Head) IsClassifier() bool { return h.Kind != LanguageModel }

// Task returns what follows "For" in the name of a class with the head, as in AutoModelForCausalLM.
func (k HeadKind) Task() string {
	return [...]string{"CausalLM", "SequenceClassification", "TokenClassification"}[k]
}

// Key returns the key of a config that asks for a classifier of this kind.
func (k HeadKind) Key() string { return [...]string{"", "reward_model", "process_reward_model"}[k] }

// The names that transformers gives a classifier's layer. Only GPT-2's token classifier has the second.
const (
	scoreLayer      = "score"
	classifierLayer = "classifier"
)

// The fields of config.json that describe a classifier.
const (
	classField         = "architectures"
	labelsField        = "id2label"
	labelCountField    = "num_labels"
	headDropoutField   = "classifier_dropout"
	hiddenDropoutField = "hidden_dropout"
	headBiasField      = "token_classification_bias"
	// PadField names the token that a sequence classifier passes over as it looks for the last one.
	PadField = "pad_token_id"
)

// A classifier is not an nn.Linear, since it is never adapted, quantized or split.
type classifier struct {
	weight  *nn.Param
	bias    *nn.Param // or nil
	dropout *nn.Dropout
}

// Scores returns a classifier's float32 scores, [len(at) classes], for the tokens at those indices of the states that
// Forward gave.
func (m *Model) Scores(states, at graph.Value) graph.Value {
	c, g := m.classifier, states.Graph()
	rows := graph.Gather(c.dropout.Forward(states), at)
	scores := graph.MatMulT(wide(rows), wide(c.weight.Value(g)))
	if c.bias == nil {
		return scores
	}
	return graph.Add(scores, wide(c.bias.Value(g)))
}

// Classifier returns the parameters of a classifier's head. A language model has none.
func (m *Model) Classifier() []*nn.Param {
	if m.classifier == nil {
		return nil
	}
	return slices.DeleteFunc([]*nn.Param{m.classifier.weight, m.classifier.bias}, func(p *nn.Param) bool { return p == nil })
}

// addHead adds the output layer, after all others.
func (m *Model) addHead(tied bool, init nn.Init) {
	m.head = m.tokens.Embedding
	if m.Head.IsClassifier() {
		m.addClassifier(init)
	} else if !tied {
		m.head = m.Params.Embedding(headLayer, m.Vocabulary, m.Width, init)
	}
}

func (m *Model) addClassifier(init nn.Init) {
	f, name := m.config, scoreLayer
	rate, hasBias := 0.0, false
	if m.Head.Kind == TokenClassifier {
		rate = f.rate(headDropoutField, f.rate(hiddenDropoutField, 0.1))
		hasBias = f.flag(headBiasField, true)
		if m.family.modelType == "gpt2" {
			name, hasBias = classifierLayer, true
		}
	}
	m.classifier = &classifier{
		weight:  m.Params.New(name+".weight", init, m.Head.Classes, m.Width),
		dropout: m.dropout("dropout", rate),
	}
	if hasBias {
		m.classifier.bias = m.Params.New(name+".bias", nn.Init{}, m.Head.Classes)
	}
}

// IsLanguageHead reports whether a name is that of a language model's output layer, or of a tensor in it.
func IsLanguageHead(name string) bool { return strings.HasPrefix(name+".", headLayer+".") }

// isClassifierTensor reports whether a name is that of a tensor in a classifier's head.
func isClassifierTensor(name string) bool {
	return strings.HasPrefix(name, scoreLayer+".") || strings.HasPrefix(name, classifierLayer+".")
}

// readHead returns the head that a config describes.
func readHead(f *fields) (head Head) {
	for _, listed := range f.list(classField) {
		name, _ := listed.(string)
		switch {
		case strings.HasSuffix(name, SequenceClassifier.Task()):
			head.Kind = SequenceClassifier
		case strings.HasSuffix(name, TokenClassifier.Task()):
			head.Kind = TokenClassifier
		case strings.HasSuffix(name, "Classification") || strings.HasSuffix(name, "QuestionAnswering"):
			f.failf(classField, "%s is not supported; use a causal language model, or a classifier of text", show(listed))
		}
	}
	if head.IsClassifier() {
		labels := typed[map[string]any](f, labelsField, nil, "an object")
		head.Classes = f.size(labelCountField, cmp.Or(len(labels), 2), maxClasses)
	}
	return head
}

// recordHead makes f, the whole config, describe the model's head. transformers goes by model_type alone, so a class of
// another name is harmless, such as FSDPLlamaForCausalLM. It is corrected for the engines that go by it.
func (m *Model) recordHead(f *fields) {
	if !m.Head.IsClassifier() {
		for _, listed := range f.list(classField) {
			if name, _ := listed.(string); !strings.EqualFold(name, m.class()) { // early Llama files spell it "LLaMA"
				f.values[classField] = []any{m.class()}
			}
		}
		return
	}
	changes := map[string]any{classField: []any{m.class()}}
	if labels, _ := f.values[labelsField].(map[string]any); len(labels) != m.Head.Classes {
		names, ids := map[string]any{}, map[string]any{}
		for id := range m.Head.Classes {
			name := fmt.Sprint("LABEL_", id)
			names[strconv.Itoa(id)], ids[name] = name, id
		}
		changes[labelsField], changes["label2id"] = names, ids
	}
	for field, value := range changes {
		f.values[field], f.stored[field] = value, value // a wrapper saves only its stored fields
	}
	delete(f.values, labelCountField)
}

// class returns the name that transformers has, or would have, for the whole model with its head.
func (m *Model) class() string {
	class := m.family.class
	if !m.Head.IsClassifier() {
		return class
	}
	stem, _, _ := strings.Cut(strings.TrimSuffix(class, "LMHeadModel"), "For")
	if strings.HasSuffix(m.wholeType(), "_text") {
		stem += "Text"
	}
	return stem + "For" + m.Head.Kind.Task()
}

// wholeType returns the model_type by which transformers chooses a class.
func (m *Model) wholeType() string {
	modelType, _ := cmp.Or(m.family.outer, m.config).values["model_type"].(string)
	return modelType
}

// HasClass reports whether transformers 5.27 has a class for the model with its head.
func (m *Model) HasClass() bool {
	const (
		both = `deepseek_v3 gemma2 glm4 gpt2 gpt_oss llama ministral ministral3 mistral mixtral phi3 qwen2 qwen2_moe qwen3
			qwen3_5 qwen3_moe qwen3_next smollm3`
		sequenceOnly = `gemma3 gemma3_text olmo2 olmo3 qwen3_5_text qwen4 qwen4_text`
	)
	isIn := func(types string) bool { return slices.Contains(strings.Fields(types), m.wholeType()) }
	return !m.Head.IsClassifier() || isIn(both) || m.Head.Kind == SequenceClassifier && isIn(sequenceOnly)
}
