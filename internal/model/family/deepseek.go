package family

// deepSeekV3Family covers DeepSeek-R1 too.
func deepSeekV3Family() description {
	return decoderFamily("deepseek_v3", "DeepseekV3ForCausalLM", buildDeepSeekV3)
}

func buildDeepSeekV3(m *Model, f *fields) {
	c := decoderConfig{
		vocabulary: 129280, width: 7168, inner: 18432, layers: 61, heads: 128, kvHeads: 128, headSize: 64, context: 4096,
		epsilon: 1e-6, padding: noPadding, bos: 0, eos: 1,
		latent:  latentConfig{queryRank: 1536, rank: 512, own: 128, rotated: 64, value: 128},
		experts: expertsConfig{routing: routing{count: 256, chosen: 8, groups: 8, keptGroups: 4, factor: 2.5}, inner: 2048},
	}
	c.readShape(f)
	c.activation = readActivation(f, "hidden_act", "silu")
	c.readLatent(f)
	c.readDeepSeekExperts(f, from(f.integer("first_k_dense_replace", 3, 0, maxLayers)))
	c.build(m, f)
}

// readDeepSeekExperts gives the layers that pass a test grouped experts, with shared ones beside them.
func (c *decoderConfig) readDeepSeekExperts(f *fields, isSparse func(layer int) bool) {
	c.experts.readGrouped(f)
	c.experts.sharedInner = c.experts.inner * f.size("n_shared_experts", 1, maxInner/c.experts.inner)
	c.feedWhere(isSparse, func(b layerBuilder) mixer { return b.sparseWithShared("shared_experts") })
	f.allow("pretraining_tp num_nextn_predict_layers num_mtp_layers")
}
