package export

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/shoal/shoal/tensor"
)

// setAttending gives key-value heads to the layers that attend. llama.cpp knows the others by their having none.
func (a *architecture) setAttending() error {
	a.setWhere("attention.head_count_kv", a.layersWith("attn_q"), a.KVHeads)
	return a.checkHybrid()
}

func (a *architecture) checkHybrid() error {
	if len(a.ofKind("attn_q")) == 0 || len(a.ofKind("ssm_conv1d", "shortconv.conv")) == 0 {
		return fmt.Errorf("its %s needs layers both with and without attention", a.name)
	}
	return nil
}

func describeLFM2(a *architecture) error {
	a.set("shortconv.l_cache", a.Recurrence.Taps)
	return a.setAttending()
}

// setRecurrence describes what the delta rule and Mamba-2 share.
func (a *architecture) setRecurrence() {
	r := a.Recurrence
	a.set("ssm.conv_kernel", r.Taps)
	a.set("ssm.inner_size", r.Heads*r.HeadSize)
	a.set("ssm.state_size", r.StateSize)
	a.set("ssm.time_step_rank", r.Heads)
	a.set("ssm.group_count", r.Groups)
	for _, c := range a.ofKind("ssm_a") {
		c.apply(func(_ int, x float32) float32 { return -float32(math.Exp(float64(x))) })
	}
}

func describeDelta(a *architecture) error {
	r := a.Recurrence
	period, even := periodOf(a.layersWith("attn_q"))
	switch err := a.checkHybrid(); {
	case err != nil:
		return err
	case r.HeadSize != r.StateSize:
		return errors.New("it needs linear_key_head_dim and linear_value_head_dim to be equal")
	case !even:
		return errors.New("it needs the full_attention layers of layer_types to come at even intervals")
	}
	a.setRecurrence()
	a.set("full_attention_interval", period)
	if a.name == "qwen3next" {
		a.unpackDelta()
		return nil
	}
	// M-RoPE deals the pairs out to three positions in turn, which on text are the same.
	pairs := int32(len(a.Rope.Slowdowns))
	a.set("rope.dimension_sections", []int32{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0})
	a.tileValueHeads()
	return nil
}

// unpackDelta parts Qwen3-Next's projection, which has the query, key, values and gates of one key head after another.
func (a *architecture) unpackDelta() {
	r := a.Recurrence
	keys, values := r.Groups*r.StateSize, r.Heads/r.Groups*r.HeadSize // of all key heads, and of one
	period := 2*r.StateSize + 2*values
	a.replace("ssm_in", func(c *conversion) []*conversion {
		gate := c.part("attn_gate", period, period-values, values)
		c.kind, c.shape[0] = "attn_qkv", c.shape[0]-gate.shape[0]
		c.reorder(func(row int) int {
			if row < 2*keys {
				return row%keys/r.StateSize*period + row/keys*r.StateSize + row%r.StateSize
			}
			return (row-2*keys)/values*period + 2*r.StateSize + (row-2*keys)%values
		})
		return []*conversion{c, gate}
	})
}

// tileValueHeads puts Qwen3.5's value heads in llama.cpp's order: the first of each key head, then the second, and so on.
func (a *architecture) tileValueHeads() {
	r := a.Recurrence
	// tiled reorders heads of that size, which are the last of count elements.
	tiled := func(count, size int) func(int) int {
		start := count - r.Heads*size
		return func(i int) int {
			if i < start {
				return i
			}
			head := (i - start) / size
			return start + (head%r.Groups*(r.Heads/r.Groups)+head/r.Groups)*size + (i-start)%size
		}
	}
	for _, c := range a.ofKind("attn_qkv", "attn_gate", "ssm_conv1d") {
		c.reorder(tiled(c.shape[0], r.HeadSize))
	}
	for _, c := range a.ofKind("ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt") {
		c.reorder(tiled(c.shape[0], 1))
	}
	for _, c := range a.ofKind("ssm_out") {
		from := tiled(c.shape[1], r.HeadSize)
		c.edits = append(c.edits, func(_ int, values []float32) {
			stored := slices.Clone(values)
			for i := range values {
				values[i] = stored[from(i)]
			}
		})
	}
}

func (a *architecture) setMamba() error {
	r := a.Recurrence
	switch {
	case r.Activation != "silu":
		return fmt.Errorf("its Mamba-2 always uses the activation silu, not %s as this model does", r.Activation)
	case r.LimitsStep:
		return errors.New("its Mamba-2 has no time_step_limit")
	case r.NormBeforeGate:
		return errors.New("its Mamba-2 applies the gate before the norm, and mamba_norm_before_gate has it after")
	case r.Heads*r.HeadSize%r.StateSize != 0:
		return fmt.Errorf("its Mamba-2 needs a width (%d) that is a multiple of the state's size (%d)", r.Heads*r.HeadSize, r.StateSize)
	}
	a.setRecurrence()
	a.addZeros("ssm_conv1d", "ssm_conv1d")
	for _, c := range a.ofKind("ssm_a", "ssm_d") {
		c.shape = tensor.Shape{r.Heads, 1}
	}
	for _, c := range a.ofKind("ssm_norm") {
		c.stack(r.Groups)
	}
	return nil
}

func (a *architecture) setGraniteHybrid() error {
	ending, plain := "_shexp", "granitemoe"
	if a.Experts.Count == 0 { // the shared MLP is then the only one
		ending, plain = "", "granite"
		a.set("feed_forward_length", a.Experts.SharedInner)
	}
	a.replace("ffn_gate_up", func(c *conversion) []*conversion { return gateAndUp(c, ending, a.Experts.SharedInner) })
	for _, c := range a.ofKind("ffn_down") {
		c.kind += ending
	}
	switch r := a.Recurrence; {
	case len(a.ofKind("ssm_in")) == 0:
		a.name = plain
		return nil
	case r.Heads*r.HeadSize != 2*a.model.Width:
		return errors.New("its granitehybrid needs a mamba_expand of 2")
	}
	return cmp.Or(a.setAttending(), a.setMamba())
}

// describeFalconH1 puts the model's many multipliers into its weights.
func describeFalconH1(a *architecture) error {
	factor := func(name string, index int) float64 { return a.model.Number(name, index, 1) }
	if a.InputScale != a.LogitScale {
		a.untie()
	}
	a.scale(a.InputScale, "token_embd")
	a.scale(a.LogitScale, "output")
	a.scale(factor("attention_in_multiplier", 0), "attn_q", "attn_k", "attn_v")
	a.scale(factor("key_multiplier", 0), "attn_k")
	a.scale(factor("attention_out_multiplier", 0), "attn_output")
	a.scale(factor("ssm_out_multiplier", 0), "ssm_out")
	a.scale(factor("mlp_multipliers", 0), "ffn_gate")
	a.scale(factor("mlp_multipliers", 1), "ffn_down")

	r := a.Recurrence
	inner, state := r.Heads*r.HeadSize, r.Groups*r.StateSize
	var gains []float32 // of each row
	for i, rows := range []int{inner, inner, state, state, r.Heads} {
		gain := float32(factor("ssm_in_multiplier", 0) * factor("ssm_multipliers", i))
		gains = append(gains, slices.Repeat([]float32{gain}, rows)...)
	}
	for _, c := range a.ofKind("ssm_in") {
		c.apply(func(row int, x float32) float32 { return x * gains[row] })
	}
	for _, c := range a.ofKind("ffn_norm") {
		c.suffix = ""
	}
	return a.setMamba()
}

// describeNemotronH tells llama.cpp each layer's one mixer, by which of its sizes are 0.
func describeNemotronH(a *architecture) error {
	dense, sparse := a.layersWith("ffn_up"), a.layersWith("ffn_gate_inp")
	switch {
	case !slices.Contains(sparse, true):
		a.setWhere("feed_forward_length", dense, a.Inner)
	case slices.Contains(dense, true):
		return errors.New("its nemotron_h has layers of either mlp or moe, and this model has both")
	default:
		a.name = "nemotron_h_moe"
		a.setWhere("feed_forward_length", sparse, a.Experts.Inner)
	}
	if latent := a.ofKind("ffn_latent_down"); len(latent) > 0 {
		a.set("moe_latent_size", latent[0].shape[0])
	}
	return cmp.Or(a.setAttending(), a.setMamba())
}
