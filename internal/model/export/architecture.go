package export

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/format/gguf"
	"github.com/shoal/shoal/internal/model/family"
)

// architecture is a model's metadata, and how its tensors are made.
type architecture struct {
	design
	family.Architecture
	family.Mechanisms
	model *Model

	settings    []gguf.Field // without the architecture's name before their keys
	conversions []*conversion
	vectors     []gguf.Tensor // those that follow from the config
}

// set gives a key its value, in place of any that it had.
func (a *architecture) set(key string, value any) {
	a.settings = slices.DeleteFunc(a.settings, func(f gguf.Field) bool { return f.Key == key })
	a.settings = append(a.settings, gguf.Field{Key: key, Value: value})
}

// setWhere gives a key a value for each layer, which is 0 in those that are not marked.
func (a *architecture) setWhere(key string, marks []bool, value int) {
	values := make([]int32, len(marks))
	for layer, marked := range marks {
		if marked {
			values[layer] = int32(value)
		}
	}
	a.set(key, values)
}

func (a *architecture) fields() (fields []gguf.Field) {
	for _, f := range a.settings {
		fields = append(fields, gguf.Field{Key: a.name + "." + f.Key, Value: f.Value})
	}
	return fields
}

func (m *Model) architecture() (*architecture, error) {
	a := &architecture{Architecture: m.Architecture(), Mechanisms: m.Mechanisms(), model: m}
	a.Context = m.Context
	a.design = designOf(a.Type)
	for _, step := range []func(*architecture) error{
		checkDesign, (*architecture).convert, setSizes, setWindows, setRope, setScores, setExperts, a.describe,
	} {
		if step == nil {
			continue
		}
		if err := step(a); err != nil {
			return nil, err
		}
	}
	a.set("context_length", a.Context)
	return a, nil
}

const maxLayers = 512

func checkDesign(a *architecture) error {
	input, head := a.model.Embeddings()
	switch activation := cmp.Or(a.activation, "silu"); {
	case a.name == "":
		return fmt.Errorf("shoal knows of no architecture in it that matches model_type %s", a.Type)
	case cmp.Or(a.Activation, activation) != activation:
		return fmt.Errorf("its %s always uses the activation %s, not %s as this model does", a.name, activation, a.Activation)
	case !a.anyHeadSize && a.Heads*a.HeadSize != a.model.Width:
		return fmt.Errorf("its %s assumes that head_dim is hidden_size / num_attention_heads, which is not so here", a.name)
	case a.head == tiedHead && input != head:
		return fmt.Errorf("its %s has no head apart from the embedding; train with tie_word_embeddings: true", a.name)
	case a.Layers < a.shallowest:
		return fmt.Errorf("its %s needs at least %d layers", a.name, a.shallowest)
	case a.Layers > maxLayers:
		return fmt.Errorf("it takes at most %d layers, and this model has %d", maxLayers, a.Layers)
	}
	return nil
}

func setSizes(a *architecture) error {
	a.set("vocab_size", a.model.Vocabulary)
	a.set("embedding_length", a.model.Width)
	a.set("feed_forward_length", a.Inner)
	a.set("block_count", a.Layers)
	a.set("attention.head_count", a.Heads)
	a.set("attention.head_count_kv", a.KVHeads)
	a.set("attention.key_length", a.HeadSize)
	a.set("attention.value_length", a.HeadSize)
	if a.name == "gpt2" || a.name == "cohere2" {
		a.set("attention.layer_norm_epsilon", a.Epsilon)
	} else {
		a.set("attention.layer_norm_rms_epsilon", a.Epsilon)
	}
	return nil
}

// queryGain returns what makes up for the difference between the model's scale of scores and one by that size of head.
func (a *architecture) queryGain(headSize int) float64 {
	gain := a.ScoreScale * math.Sqrt(float64(headSize))
	if math.Abs(gain-1) < 1e-9 {
		return 1
	}
	return gain
}

func setScores(a *architecture) error {
	gain := a.queryGain(a.HeadSize)
	if a.Layers == a.deepest {
		gain = a.queryGain(a.model.Width / a.Heads)
	}
	switch {
	case a.name == "gpt2" && gain != 1:
		return errors.New("it needs scale_attn_weights on and scale_attn_by_inverse_layer_idx off")
	case a.name == "gemma2" && (a.ScoreCap == 0 || a.LogitCap == 0):
		return errors.New("its gemma2 needs both attn_logit_softcapping and final_logit_softcapping to be set")
	case a.name == "gemma2":
		a.scale(gain, "attn_q")
	case a.name == "gemma3":
		a.scale(gain, "attn_q_norm")
	case (a.name == "qwen3" || a.name == "qwen3moe") && a.Rope.Scaling == "yarn":
		// Ollama leaves out yarn's gain on queries and keys. It goes into the weights, and llama.cpp is told to undo its own.
		a.scale(a.Rope.Gain*a.Rope.Gain, "attn_q_norm")
		a.set("rope.scaling.attn_factor", 1/usualGain(a.Rope))
	}
	if a.ScoreCap > 0 {
		a.set("attn_logit_softcapping", a.ScoreCap)
	}
	if a.LogitCap > 0 {
		a.set("final_logit_softcapping", a.LogitCap)
	}
	return nil
}

// limitContext shortens the context to a length up to which llama.cpp computes what the model does.
func (a *architecture) limitContext(length int, reason string) {
	if length < a.Context {
		a.model.Warning(fmt.Sprintf("%s, so the file limits the context length to %d tokens", reason, length))
		a.Context = length
	}
}

// periodOf returns the interval at which the marked layers come, if each is the last of its period. With none marked, that
// is more than the depth.
func periodOf(marks []bool) (period int, even bool) {
	period = cmp.Or(slices.Index(marks, true)+1, len(marks)+1)
	return period, slices.Equal(marks, everyNth(period, len(marks)))
}

// everyNth marks the last layer of each period.
func everyNth(period, layers int) []bool {
	return marked(layers, func(layer int) bool { return (layer+1)%period == 0 })
}

func marked(layers int, test func(layer int) bool) []bool {
	marks := make([]bool, layers)
	for layer := range marks {
		marks[layer] = test(layer)
	}
	return marks
}
