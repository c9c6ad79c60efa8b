package family

func graniteFamily() description { return decoderFamily("granite", "GraniteForCausalLM", buildGranite) }

func graniteMoEFamily() description {
	return decoderFamily("granitemoe", "GraniteMoeForCausalLM", buildGraniteMoE)
}

// graniteHybridFamily is Granite 4, with or without experts and recurrences.
func graniteHybridFamily() description {
	return decoderFamily("granitemoehybrid", "GraniteMoeHybridForCausalLM", buildGraniteHybrid)
}

func buildGranite(m *Model, f *fields) {
	c := readGranite(f)
	c.mlpBias = f.flag("mlp_bias", false)
	c.build(m, f)
}

func buildGraniteMoE(m *Model, f *fields) {
	c := readGranite(f)
	c.readGraniteExperts(m, f)
	c.feed = func(b layerBuilder) mixer { return b.sparse("block_sparse_moe") }
	c.build(m, f)
}

func buildGraniteHybrid(m *Model, f *fields) {
	c := readGranite(f)
	if f.text("position_embedding_type", "") != "rope" {
		c.rope = nil
	}
	c.readKinds(f, f.spelling("layers_block_type", layerTypesField), func(int) string { return linearAttention },
		linearAttention, fullAttention)
	c.readMamba(f, 0)
	c.mixWhere(linearAttention, layerBuilder.mambaMixer)

	if f.integer("num_local_experts", 8, 0, maxExperts) > 0 {
		c.readGraniteExperts(m, f)
	} else {
		f.allow("num_experts_per_tok router_aux_loss_coef", balanceField)
	}
	c.experts.sharedInner = f.size("shared_intermediate_size", 1024, maxInner)
	c.feed = func(b layerBuilder) mixer {
		var all beside
		if b.experts.count > 0 {
			all = append(all, b.sparse("block_sparse_moe"))
		}
		b = b.fork()
		b.fused, b.renames = []string{"gate_up_proj"}, map[string]string{"gate_up_proj": "input_linear", "down_proj": "output_linear"}
		return append(all, b.mlp("shared_mlp", b.experts.sharedInner))
	}
	c.build(m, f)
}

// readGranite reads a Llama with four multipliers.
func readGranite(f *fields) decoderConfig {
	c := llamaDefaults()
	c.read(f)
	c.readAttentionBias(f)
	c.inputScale = f.positive("embedding_multiplier", 1)
	c.scoreScale = f.positive("attention_multiplier", 1)
	c.branchScale = f.positive("residual_multiplier", 1)
	c.logitScale = 1 / f.positive("logits_scaling", 1)
	return c
}

func (c *decoderConfig) readGraniteExperts(m *Model, f *fields) {
	c.renames = map[string]string{"gate": "router"}
	c.experts = expertsConfig{routing: routing{count: 8, chosen: 2, normalize: true}, inner: c.inner}
	c.experts.readCounts(f, "num_experts_per_tok", "num_local_experts")
	m.readBalance(f, 0.001)
}
