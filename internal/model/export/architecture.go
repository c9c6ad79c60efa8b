package export

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/format/gguf"
	"github.com/shoal/shoal/internal/model/family"
)

// A design is what llama.cpp's code for an architecture takes for granted.
type design struct {
	name       string
	activation string
	biases     []string // the layers that may have one
	scalings   []string // of the rope
	// anyHeadSize says that the heads need not add up to the width.
	anyHeadSize bool
	// period is that of the layers which see the whole document, where all others have a window; 0 is no windows.
	period int
	// deepest is the depth by which a Gemma is known to be the largest, which scales its scores in another way.
	deepest int
}

func designOf(modelType string) design {
	usual, qkv := []string{"default", "linear", "yarn"}, []string{"attn_q", "attn_k", "attn_v"}
	llama := design{
		name: "llama", activation: "silu", scalings: append(usual, "llama3"), anyHeadSize: true,
		biases: append(qkv, "attn_output", "ffn_gate", "ffn_up", "ffn_down"),
	}
	return map[string]design{
		"llama": llama, "mistral": llama,
		"qwen2":       {name: "qwen2", activation: "silu", scalings: usual, biases: qkv},
		"qwen3":       {name: "qwen3", activation: "silu", scalings: usual, anyHeadSize: true},
		"phi3":        {name: "phi3", activation: "silu", scalings: []string{"default", "longrope"}},
		"gemma2":      {name: "gemma2", activation: "gelu_tanh", scalings: usual[:1], anyHeadSize: true, period: 2, deepest: 46},
		"gemma3_text": {name: "gemma3", activation: "gelu_tanh", scalings: usual[:2], anyHeadSize: true, period: 6, deepest: 62},
		"gpt2": {name: "gpt2", activation: "gelu_tanh", biases: []string{
			"attn_norm", "attn_qkv", "attn_output", "ffn_norm", "ffn_up", "ffn_down", "output_norm",
		}},
	}[modelType]
}

func (d design) isGemma() bool { return d.period > 0 }

// architecture is a model's metadata, and the tensors that follow from its config.
type architecture struct {
	design
	family.Architecture
	fields  []gguf.Field
	tensors []gguf.Tensor
	// queryGain makes up for the difference between the model's scale of scores and llama.cpp's.
	queryGain float64
}

func (a *architecture) set(key string, value any) {
	a.fields = append(a.fields, gguf.Field{Key: a.name + "." + key, Value: value})
}

func (m *Model) architecture() (*architecture, error) {
	a := &architecture{Architecture: m.Architecture()}
	a.Context = m.Context
	a.design = designOf(a.Type)
	if err := m.checkDesign(a); err != nil {
		return nil, err
	}
	if err := cmp.Or(a.setWindows(m.Warning), a.setRope(), a.setScores(m.Width)); err != nil {
		return nil, err
	}
	a.set("context_length", a.Context)
	a.set("vocab_size", m.Vocabulary)
	a.set("embedding_length", m.Width)
	a.set("feed_forward_length", a.Inner)
	a.set("block_count", a.Layers)
	a.set("attention.head_count", a.Heads)
	a.set("attention.head_count_kv", a.KVHeads)
	a.set("attention.key_length", a.HeadSize)
	a.set("attention.value_length", a.HeadSize)
	if a.name == "gpt2" {
		a.set("attention.layer_norm_epsilon", a.Epsilon)
	} else {
		a.set("attention.layer_norm_rms_epsilon", a.Epsilon)
	}
	return a, nil
}

const maxLayers = 512

func (m *Model) checkDesign(a *architecture) error {
	input, head := m.Embeddings()
	switch {
	case a.name == "":
		return fmt.Errorf("shoal knows of no architecture in it that matches model_type %s", a.Type)
	case a.Activation != a.activation:
		return fmt.Errorf("its %s always uses the activation %s, not %s as this model does", a.name, a.activation, a.Activation)
	case !a.anyHeadSize && a.Heads*a.HeadSize != m.Width:
		return fmt.Errorf("its %s assumes that head_dim is hidden_size / num_attention_heads, which is not so here", a.name)
	case a.name == "gemma2" && input != head:
		return errors.New("its gemma2 has no head apart from the embedding; train with tie_word_embeddings: true")
	case a.name == "gemma2" && a.Layers == 1:
		return errors.New("its gemma2 needs at least two layers")
	case a.Layers > maxLayers:
		return fmt.Errorf("it takes at most %d layers, and this model has %d", maxLayers, a.Layers)
	}
	for _, p := range m.Params.All() {
		layer, isBias := strings.CutSuffix(a.tensorName(m.SavedName(p)), ".bias")
		if isBias && !slices.Contains(a.biases, layer[strings.LastIndex(layer, ".")+1:]) {
			return fmt.Errorf("its %s has no place for %s", a.name, p.Name())
		}
	}
	return nil
}

// window returns that of the layers which slide, or 0 if none does.
func (a *architecture) window() int { return slices.Max(append([]int{0}, a.Windows...)) }

// setWindows limits the context to the window where llama.cpp would not slide: up to there, nothing differs. It slides
// only in a Gemma, and only if some layer does not.
func (a *architecture) setWindows(warn func(string)) error {
	window, period := a.window(), slices.Index(a.Windows, 0)+1
	if a.isGemma() && window > 0 && period > 0 {
		return a.setPeriod(period)
	}
	if window > 0 && window < a.Context {
		warn(fmt.Sprintf("llama.cpp has no sliding window for a %s like this one, so the file limits the context "+
			"length to the window's %d tokens", a.name, window))
		a.Context = window
	}
	a.Windows = make([]int, a.Layers)
	switch a.name {
	case "phi3":
		a.set("attention.sliding_window", 0) // Ollama needs the key
	case "gemma2":
		a.set("attention.sliding_window", a.Context) // it has no way to say that there is none
	case "gemma3":
		a.set("attention.sliding_window", 0)
		if window > 0 {
			a.Rope = a.LocalRope
		}
		a.LocalRope = &family.Rope{Theta: a.Rope.Theta, Scaling: "default"} // Ollama still gives it to most layers
	}
	return nil
}

// setPeriod describes a Gemma whose layers slide, but for the last of each period.
func (a *architecture) setPeriod(period int) error {
	for layer, size := range a.Windows {
		if (size == 0) != ((layer+1)%period == 0) {
			return errors.New("it needs the full_attention layers of layer_types to come at even intervals")
		}
	}
	if period != a.period {
		a.set("attention.sliding_window_pattern", period)
	}
	a.set("attention.sliding_window", a.window())
	return nil
}

func (a *architecture) setRope() error {
	r := a.Rope
	switch {
	case r == nil:
		return nil
	case !slices.Contains(a.scalings, r.Scaling):
		return fmt.Errorf("its %s has no rope_type %s", a.name, r.Scaling)
	case r.Tuned:
		return errors.New("of yarn's settings, a GGUF can hold only factor and original_max_position_embeddings")
	case a.LocalRope != nil && a.LocalRope.Scaling != "default":
		return errors.New("it cannot apply a rope_type other than default to the layers with a sliding window")
	case a.LocalRope != nil:
		a.set("rope.freq_base_swa", a.LocalRope.Theta)
		a.set("rope.local.freq_base", a.LocalRope.Theta) // Ollama's name for it
	}
	a.set("rope.freq_base", r.Theta)
	a.set("rope.dimension_count", 2*len(r.Slowdowns))
	switch r.Scaling {
	case "linear", "yarn":
		a.set("rope.scaling.type", r.Scaling)
		a.set("rope.scaling.factor", r.Factor)
	case "llama3":
		a.addVector("rope_freqs.weight", r.Slowdowns)
	case "longrope":
		a.set("rope.scaling.attn_factor", r.Gain)
		a.addVector("rope_factors_short.weight", r.Slowdowns)
		a.addVector("rope_factors_long.weight", r.LongSlowdowns)
	}
	if r.Scaling == "yarn" || r.Scaling == "longrope" {
		a.set("rope.scaling.original_context_length", r.Original)
	}
	return nil
}

func (a *architecture) addVector(name string, values []float32) {
	rows := func(emit func([]float32) error) error { return emit(values) }
	a.tensors = append(a.tensors, gguf.Tensor{Name: name, Type: gguf.F32, Shape: []int{len(values)}, Rows: rows})
}

func (a *architecture) setScores(width int) error {
	assumed := a.HeadSize
	if a.Layers == a.deepest {
		assumed = width / a.Heads
	}
	a.queryGain = a.ScoreScale * math.Sqrt(float64(assumed))
	if math.Abs(a.queryGain-1) < 1e-9 {
		a.queryGain = 1
	}
	switch {
	case a.queryGain != 1 && !a.isGemma():
		return errors.New("it needs scale_attn_weights on and scale_attn_by_inverse_layer_idx off")
	case a.name == "gemma2" && (a.ScoreCap == 0 || a.LogitCap == 0):
		return errors.New("its gemma2 needs both attn_logit_softcapping and final_logit_softcapping to be set")
	}
	if a.name == "qwen3" && a.Rope.Scaling == "yarn" {
		// Ollama leaves out yarn's gain on queries and keys. It goes into the weights, and llama.cpp is told to undo its own.
		a.queryGain *= a.Rope.Gain * a.Rope.Gain
		a.set("rope.scaling.attn_factor", 1/a.Rope.Gain)
	}
	if a.ScoreCap > 0 {
		a.set("attn_logit_softcapping", a.ScoreCap)
	}
	if a.LogitCap > 0 {
		a.set("final_logit_softcapping", a.LogitCap)
	}
	return nil
}
