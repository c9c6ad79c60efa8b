package family

import (
	"math"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

func (c *decoderConfig) readGemma4Experts(f *fields) {
	for _, name := range []string{"num_experts", "top_k_experts", "moe_intermediate_size"} {
		if f.get(name) == nil {
			f.failf(name, "is missing; enable_moe_block needs it")
		}
	}
	c.experts = expertsConfig{routing: routing{count: 1, chosen: 1, normalize: true}}
	c.experts.readCounts(f, "top_k_experts", "num_experts")
	c.experts.inner = f.size("moe_intermediate_size", 1, maxInner)
	ignoreBalance(f)
}

// gemma4Branches builds a layer's attention and its MLP. Experts stand beside the MLP, and each side has two norms of its own.
func (b layerBuilder) gemma4Branches(attention mixer) chain {
	inner := b.inner
	if b.doubleWide && b.index >= b.layers-b.sharingLayers {
		inner *= 2
	}
	dense := b.mlp("mlp", inner)
	if b.experts.count == 0 {
		return b.branches(attention, dense)
	}
	routed := &experts{router: b.in("router").gemma4Router(), mixture: b.mixture(b.width)}
	routed.before = chain{b.streamNorm("pre_feedforward_layernorm_2")}
	both := beside{
		chain{b.streamNorm(b.norms[2]), dense, b.streamNorm("post_feedforward_layernorm_1")},
		chain{routed, b.streamNorm("post_feedforward_layernorm_2")},
	}
	return chain{branch{b.streamNorm(b.norms[0]), attention, b.streamNorm(b.norms[1])}, branch{both, b.streamNorm(b.norms[3])}}
}

func (b layerBuilder) gemma4Router() *router {
	gain := b.vector("scale", nn.Init{Mean: 1}, b.width)
	norm := func(x graph.Value) graph.Value {
		return graph.RMSNorm(x, scale(gain.ValueAs(x.Graph(), tensor.Float32), 1/math.Sqrt(float64(b.width))), b.epsilon)
	}
	projection := b.linear("proj", b.width, false, b.experts.count)
	projection.Weight.NeverQuantize()
	return &router{
		routing: b.experts.routing,
		gains:   b.vector("per_expert_scale", nn.Init{Mean: 1}, b.experts.count),
		logits:  chain{plain(norm), plain(projection.Forward)},
	}
}

// readLayerInputs reads the small embedding that each layer gets of each token.
func (c *decoderConfig) readLayerInputs(f *fields) {
	const rowsField = "vocab_size_per_layer_input"
	c.layerInput = f.integer("hidden_size_per_layer_input", 256, 0, maxInner/c.layers)
	rows := f.size(rowsField, 262144, maxVocabulary)
	if c.layerInput == 0 {
		return
	}
	if rows < c.vocabulary && f.overridden("vocab_size") { // new tokens need rows here too
		rows, f.values[rowsField] = c.vocabulary, f.values["vocab_size"]
	} else if rows < c.vocabulary {
		f.conflictf(rowsField, "(%d) must be at least vocab_size (%d), so that every token has a row", rows, c.vocabulary)
	}
	c.enter = func(b layerBuilder) mixer {
		size, all := b.layerInput, b.layers*b.layerInput
		table := b.embedding("embed_tokens_per_layer", rows, all)
		b.model.layerTokens = table.Weight
		projection, norm := b.linear("per_layer_model_projection", b.width, false, all), b.norm("per_layer_projection_norm", size)
		return step(func(p *pass, x graph.Value) graph.Value {
			projected := norm.Forward(p, splitHeads(scale(projection.Forward(x), 1/math.Sqrt(float64(b.width))), size))
			looked := scale(table.Forward(p.ids), math.Sqrt(float64(size)))
			p.layerInputs = scale(graph.Add(joinHeads(projected), looked), 1/math.Sqrt2)
			return x
		})
	}
}

// layerInputBranch builds the branch that mixes the layer's embedding in, or gives nil.
func (b layerBuilder) layerInputBranch() mixer {
	size := b.layerInput
	if size == 0 {
		return nil
	}
	gate := b.linear("per_layer_input_gate", b.width, false, size)
	mix := func(p *pass, x graph.Value) graph.Value {
		return graph.Mul(b.activation.apply(gate.Forward(x)), graph.Slice(p.layerInputs, 1, b.index*size, (b.index+1)*size))
	}
	back := b.linear("per_layer_projection", size, false, b.width)
	return branch{step(mix), plain(back.Forward), b.streamNorm("post_per_layer_input_norm")}
}
