package export

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/model/family"
)

func describeGranite(a *architecture) error {
	a.set("embedding_scale", a.InputScale)
	a.set("residual_scale", a.BranchScale)
	a.set("attention.scale", a.ScoreScale)
	a.set("logit_scale", 1/a.LogitScale)
	a.set("rope.scaling.finetuned", a.Rope != nil) // which here says whether there is a rope
	if a.name == "granitehybrid" {
		return a.setGraniteHybrid()
	}
	return nil
}

func describeCohere2(a *architecture) error {
	a.set("logit_scale", a.LogitScale)
	return nil
}

func describeOLMo(a *architecture) error {
	switch {
	case a.window() > 0 && a.LocalRope.Theta != a.Rope.Theta:
		return errors.New("its olmo2 has one rope_theta for both types of layer")
	case a.Clip > 0:
		return errors.New("its olmoe has no clip_qkv")
	case a.name == "olmoe" && a.KVHeads != a.Heads:
		return errors.New("its olmoe needs num_key_value_heads to equal num_attention_heads")
	}
	return nil
}

func describeMinistral3(a *architecture) error {
	if t := a.Temperature; t.Rate > 0 {
		a.set("attention.temperature_scale", t.Rate)
		a.set("rope.scaling.original_context_length", t.Period)
	}
	return nil
}

func describeGPTOSS(a *architecture) error {
	const slope, limit = 1.702, 7
	if a.model.Number("swiglu_alpha", 0, slope) != slope || a.model.Number("swiglu_limit", 0, limit) != limit {
		return fmt.Errorf("its gpt-oss always has a swiglu_alpha of %v and a swiglu_limit of %v", slope, limit)
	}
	a.addZeros("attn_output", "attn_output")
	return nil
}

// describeLlama4 checks the constants of Meta's models, which llama.cpp has built in.
func describeLlama4(a *architecture) error {
	const chunk, maverickExperts = 8192, 128
	if a.NormsAfterRope == (a.Experts.Count == maverickExperts) {
		return fmt.Errorf("its llama4 has use_qk_norm unless there are %d experts, and this model differs", maverickExperts)
	}
	isOdd := func(layer int) bool { return slices.Contains(a.Chunked, layer) == slices.Contains(a.Unrotated, layer) }
	if a.Chunk != chunk || slices.Contains(marked(a.Layers, isOdd), true) {
		a.limitContext(min(cmp.Or(a.Chunk, chunk), chunk), "llama.cpp's llama4 has fixed chunks, which are not this model's")
	}
	if t := a.Temperature; t != (family.Temperature{Rate: 0.1, Period: chunk, Offset: 1}) {
		a.limitContext(max(1, min(cmp.Or(t.Period, chunk), chunk)-1), "llama.cpp's llama4 has a fixed attn_scale and floor_scale")
	}
	return checkUnrotated(a)
}

// describeLatent gives latent attention in the form whose cache holds only the narrow vectors.
func describeLatent(a *architecture) error {
	l := a.Latent
	if isLite := a.Layers == 26 || a.Layers == 27 || a.Layers == 48 && a.model.Vocabulary == 128256; isLite && l.QueryRank > 0 {
		return fmt.Errorf("its deepseek2 takes a model of %d layers to have no q_lora_rank", a.Layers)
	}
	a.set("attention.head_count_kv", 1)
	a.set("attention.q_lora_rank", l.QueryRank)
	a.set("attention.kv_lora_rank", l.Rank)
	a.set("attention.key_length", l.Rank+l.Rotated)
	a.set("attention.value_length", l.Rank)
	a.set("attention.key_length_mla", l.Own+l.Rotated)
	a.set("attention.value_length_mla", l.Value)
	a.replace("attn_kv_b", func(c *conversion) []*conversion {
		keys, values := c.part("attn_k_b", l.Own+l.Value, 0, l.Own), c.part("attn_v_b", l.Own+l.Value, l.Own, l.Value)
		keys.stack(a.Heads)
		keys.transpose()
		values.stack(a.Heads)
		return []*conversion{keys, values}
	})
	// llama.cpp multiplies the scores by the square of the rope's gain.
	a.scale(a.queryGain(a.HeadSize)/(a.Rope.Gain*a.Rope.Gain), "attn_q", "attn_q_b")
	// It also gives the norms of the narrow vectors the model's epsilon. Scaling their inputs makes up for that.
	const ownEpsilon = 1e-6
	gain := math.Sqrt(a.Epsilon / ownEpsilon)
	a.scale(gain, "attn_q_a")
	for _, c := range a.ofKind("attn_kv_a_mqa") {
		c.apply(func(row int, x float32) float32 {
			if row < l.Rank {
				return x * float32(gain)
			}
			return x
		})
	}
	return nil
}

func describeGemma4(a *architecture) error {
	full, owning := a.fullLayers(), a.Layers-a.SharingLayers
	switch {
	case a.window() == 0:
		return errors.New("its gemma4 needs a layer of sliding_attention")
	case a.SharingLayers > 0 && (owning < 2 || full[owning-2] || !full[owning-1]):
		return errors.New("its gemma4 needs a sliding and then a full layer right before those of num_kv_shared_layers")
	}
	kvHeads, inner := make([]int32, a.Layers), make([]int32, a.Layers)
	for _, c := range a.ofKind("ffn_down") {
		kvHeads[c.layer], inner[c.layer] = int32(a.KVHeads), int32(c.shape[1])
		if full[c.layer] {
			kvHeads[c.layer] = int32(a.FullKVHeads)
		}
	}
	a.set("feed_forward_length", inner)
	a.set("attention.head_count_kv", kvHeads)
	a.set("attention.sliding_window", a.window())
	a.set("attention.sliding_window_pattern", marked(a.Layers, func(layer int) bool { return !full[layer] }))
	a.set("attention.shared_kv_layers", a.SharingLayers)
	a.set("attention.key_length", a.FullHeadSize)
	a.set("attention.value_length", a.FullHeadSize)
	a.set("attention.key_length_swa", a.HeadSize)
	a.set("attention.value_length_swa", a.HeadSize)
	a.set("rope.dimension_count_swa", a.HeadSize)
	a.set("embedding_length_per_layer_input", 0)
	for _, c := range a.ofKind("per_layer_proj_norm") {
		a.set("embedding_length_per_layer_input", c.shape[0])
	}
	for _, c := range a.ofKind("per_layer_token_embd") {
		c.shape[0] = a.model.Vocabulary // no token has any further row
	}
	const stopped = 1e30 // a pair that does not turn has an infinite slowdown, which a tensor cannot hold
	slowdowns := make([]float32, len(a.Rope.Slowdowns))
	for pair, slowdown := range a.Rope.Slowdowns {
		slowdowns[pair] = min(slowdown, stopped)
	}
	a.addVector("rope_freqs.weight", slowdowns)
	return nil
}
