package export

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/format/gguf"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// layerNames maps transformers' names of layers to llama.cpp's.
var layerNames = map[string]string{
	"embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output",
	"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm",
	"pre_feedforward_layernorm": "ffn_norm", "post_feedforward_layernorm": "post_ffw_norm",
	"self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v",
	"self_attn.qkv_proj": "attn_qkv", "self_attn.o_proj": "attn_output",
	"self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm",
	"mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.gate_up_proj": "ffn_up", "mlp.down_proj": "ffn_down",

	"wte": "token_embd", "wpe": "position_embd", "ln_f": "output_norm", "ln_1": "attn_norm", "ln_2": "ffn_norm",
	"attn.c_attn": "attn_qkv", "attn.c_proj": "attn_output", "mlp.c_fc": "ffn_up", "mlp.c_proj": "ffn_down",
}

var paramName = regexp.MustCompile(`^(?:model\.|transformer\.)?(?:(?:layers|h)\.(\d+)\.)?(.*)(\.\w+)$`)

func (a *architecture) tensorName(saved string) string {
	parts := paramName.FindStringSubmatch(saved)
	name := layerNames[parts[2]]
	if a.isGemma() && parts[2] == "post_attention_layernorm" {
		name = "post_attention_norm" // there it is what it says, and not the MLP's input
	}
	if parts[1] != "" {
		name = "blk." + parts[1] + "." + name
	}
	return name + parts[3]
}

func (m *Model) tensors(ctx context.Context, a *architecture, q Quant, weights family.Source) (tensors []gguf.Tensor) {
	unquantized := 0
	for _, p := range m.Params.All() {
		if p.IsAdapter() {
			continue
		}
		c := a.conversionOf(a.tensorName(m.SavedName(p)), p)
		t := gguf.Tensor{Name: c.name, Type: q.layers, Shape: c.shape}
		switch {
		case len(c.shape) == 1 || c.name == "position_embd.weight":
			t.Type = gguf.F32
		case !t.Type.Fits(c.shape[1]):
			t.Type, unquantized = gguf.F16, unquantized+1
		case !strings.HasPrefix(c.name, "blk."):
			t.Type = q.tables
		}
		t.Rows = func(emit func([]float32) error) error { return c.stream(ctx, weights, emit) }
		tensors = append(tensors, t)
	}
	if unquantized > 0 {
		m.Notice(fmt.Sprintf("%d matrices are f16, since %s needs rows whose length is a multiple of 32", unquantized, q.Name))
	}
	return tensors
}

// A conversion turns a parameter into a tensor.
type conversion struct {
	param      *nn.Param
	name       string
	shape      tensor.Shape
	transposed bool
	// headSize, unless 0, is that of the heads whose rotating pairs must be neighbours, and not half a head apart.
	headSize     int
	offset, gain float32 // each value becomes (x + offset) × gain
}

func (a *architecture) conversionOf(name string, p *nn.Param) conversion {
	c := conversion{param: p, name: name, shape: p.Shape(), gain: 1}
	is := func(layer string) bool { return strings.Contains(name, "."+layer+".") }
	c.transposed = a.name == "gpt2" && len(c.shape) == 2 && strings.HasPrefix(name, "blk.")
	if c.transposed {
		slices.Reverse(c.shape)
	}
	if a.name == "llama" && (is("attn_q") || is("attn_k")) {
		c.headSize = a.HeadSize
	}
	if a.isGemma() && strings.HasSuffix(name, "norm.weight") {
		c.offset = 1
	}
	if a.name == "gemma2" && is("attn_q") || is("attn_q_norm") {
		c.gain = float32(a.queryGain)
	}
	return c
}

// chunkElements is about how much of a parameter is held at a time.
const chunkElements = 1 << 20

func (c conversion) stream(ctx context.Context, weights family.Source, emit func([]float32) error) error {
	width, unit := c.shape[1:].Len(), max(1, c.headSize)
	step := max(1, chunkElements/width/unit) * unit
	for first := 0; first < c.shape[0]; first += step {
		if err := ctx.Err(); err != nil {
			return err
		}
		values, err := c.read(weights, first, min(step, c.shape[0]-first))
		if err != nil {
			return err
		}
		if c.offset != 0 || c.gain != 1 {
			for i, value := range values {
				values[i] = (value + c.offset) * c.gain
			}
		}
		if err := emit(values); err != nil {
			return err
		}
	}
	return nil
}

// read returns rows of the tensor.
func (c conversion) read(weights family.Source, first, count int) ([]float32, error) {
	offset, size, width := make([]int, len(c.shape)), slices.Clone(c.shape), c.shape[1:].Len()
	offset[0], size[0] = first, count
	if c.transposed {
		slices.Reverse(offset)
		slices.Reverse(size)
	}
	part := tensor.New(tensor.Float32, size...)
	if err := weights.Fill(c.param, offset, part); err != nil || !c.transposed && c.headSize == 0 {
		return part.Float32s(), err
	}
	stored, values := part.Float32s(), make([]float32, count*width)
	for row := range count {
		if c.transposed {
			for column := range width {
				values[row*width+column] = stored[column*count+row]
			}
			continue
		}
		within := row % c.headSize
		from := row - within + within%2*c.headSize/2 + within/2
		copy(values[row*width:][:width], stored[from*width:])
	}
	return values, nil
}
