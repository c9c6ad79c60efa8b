package family

import (
	"maps"
	"slices"
)

const gemma3TextType, gemma3TextClass = "gemma3_text", "Gemma3ForCausalLM"

func gemma3TextFamily() description {
	return gemmaFamily(gemma3TextType, gemma3TextClass, buildGemma3Text)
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

// gemma3Family is the text part of a multimodal model. Its parameters keep the names that they have in the whole, which
// adapters and patterns go by, but it is saved as a gemma3_text model, since the rest is gone.
func gemma3Family() description {
	gemma := gemmaFamily("gemma3", "Gemma3ForConditionalGeneration", buildGemma3)
	gemma.prefix, gemma.savedPrefix = "model.language_model.", "model."
	gemma.otherPrefixes = []string{"language_model.model.", "language_model.", gemma.savedPrefix}
	gemma.vision = []string{"vision_tower", "multi_modal_projector"}
	gemma.naming = naming{prefixes: []string{gemma.savedPrefix}, carried: gemma.vision}
	return gemma
}

func buildGemma3(m *Model, f *fields) {
	f.allow("vision_config mm_tokens_per_image initializer_range",
		"boi_token_index eoi_token_index image_token_index boi_token_id eoi_token_id image_token_id")
	text := textPart(f)
	// transformers does not apply this cap in the multimodal model, but it would in the saved one.
	if text.get("final_logit_softcapping") != nil {
		delete(text.values, "final_logit_softcapping")
	}
	buildGemma3Text(m, text)
	text.allow("model_type architectures")
	text.values["model_type"], text.values["architectures"] = gemma3TextType, []any{gemma3TextClass}
	screenCommonFields(text, len(m.decoder.layers))
	text.known = slices.AppendSeq(text.known, maps.Keys(f.stored))
	text.refuseTypos()
	m.config, m.architecture.Type = text, gemma3TextType
}

// textPart returns text_config, with the fields that the outer object decides. An override is for text_config whether
// or not it is nested in it, unless it drops an outer field.
func textPart(outer *fields) *fields {
	const name = "text_config"
	stored, overrides := map[string]any{}, map[string]any{}
	nested := outer.object(name)
	if nested == nil {
		nested = &fields{}
	}
	maps.Copy(stored, nested.stored)
	for _, field := range []string{"bos_token_id", "eos_token_id", "tie_word_embeddings", "dtype", "torch_dtype"} {
		if value := outer.get(field); value != nil {
			stored[field] = value
		}
	}
	for field, value := range outer.overrides {
		if _, isOuter := outer.stored[field]; field != name && (value != nil || !isOuter) {
			overrides[field] = value
		}
	}
	outer.known = slices.AppendSeq(outer.known, maps.Keys(overrides))
	maps.Copy(overrides, nested.overrides)
	return newFields(outer.reading, name+".", stored, overrides)
}
