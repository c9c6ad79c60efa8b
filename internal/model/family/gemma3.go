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
	f.refuse("attn_logit_softcapping", unapplied)
	f.ignore("_sliding_window_pattern") // only ever written beside layer_types

	var full, sliding *fields
	if byType := f.object("rope_parameters"); byType != nil {
		full, sliding = byType.object(fullAttention), byType.object(slidingAttention)
		byType.refuseUnread()
	}
	c.rope = c.ropeConfig().reconcile(f, "rope_theta", 1e6, full, f.object("rope_scaling"))
	c.localRope = c.ropeConfig().reconcile(f, "rope_local_base_freq", 1e4, sliding, nil)
	c.build(m, f)
}

const unapplied = "transformers does not apply it in this architecture, so set it to null in " + overridesKey

// gemma3Family is the text part of a multimodal model. Its parameters keep the names that they have in the whole, which
// adapters and patterns go by, but it is saved as a gemma3_text model, since the rest is gone.
func gemma3Family() description {
	gemma := gemmaFamily("gemma3", "Gemma3ForConditionalGeneration", buildGemma3)
	gemma.prefix, gemma.savedPrefix = "model.language_model.", "model."
	gemma.otherPrefixes = []string{"language_model.model.", "language_model.", gemma.savedPrefix}
	gemma.vision = []string{"vision_tower.", "multi_modal_projector."}
	return gemma
}

func buildGemma3(m *Model, f *fields) {
	f.ignore("vision_config mm_tokens_per_image initializer_range",
		"boi_token_index eoi_token_index image_token_index boi_token_id eoi_token_id image_token_id")
	text := textPart(f)
	text.refuse("final_logit_softcapping", unapplied)
	buildGemma3Text(m, text)
	text.ignore("model_type architectures")
	text.values["model_type"], text.values["architectures"] = gemma3TextType, []any{gemma3TextClass}
	screenCommonFields(text)
	text.refuseUnread()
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
