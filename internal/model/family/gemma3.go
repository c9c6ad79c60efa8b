package family

const gemma3TextType = "gemma3_text"

func gemma3TextFamily() description {
	return decoderFamily(gemma3TextType, "Gemma3ForCausalLM", buildGemma3Text)
}

func buildGemma3Text(m *Model, f *fields) {
	c := readGemma(f, 262208, 131072, f.size("sliding_window_pattern", 6, maxLayers))
	c.headNorms = true
	c.logitCap = readCap(f, "final_logit_softcapping", 0)
	f.allow("attn_logit_softcapping") // transformers has the field, but does not apply it

	var full, sliding *fields
	if byType := f.object("rope_parameters"); byType != nil {
		full, sliding = byType.object(fullAttention), byType.object(slidingAttention)
		byType.refuseTypos()
	}
	scaling := f.object("rope_scaling")
	if full != nil && scaling != nil { // Here one adds to the other, whereas in other families it replaces it.
		scaling.values = merge(full.values, scaling.values)
	}
	if scaling != nil && scaling.values["rope_type"] == nil && readRopeType(scaling) != unscaled {
		scaling.failf("type", "is read by transformers 4, but not by 5 in this architecture; set rope_type in %s too",
			overridesKey)
	}
	c.rope = c.ropeConfig().reconcile(f, "rope_theta", 1e6, full, scaling)
	c.localRope = c.ropeConfig().reconcile(f, "rope_local_base_freq", 1e4, sliding, nil)
	c.build(m, f)
}
