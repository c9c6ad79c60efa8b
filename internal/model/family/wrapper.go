package family

import (
	"bytes"
	"maps"
	"slices"
	"strings"
)

const (
	textField = "text_config"
	tiedField = "tie_word_embeddings"
)

// A wrapper is a multimodal model, whose text model trains and whose other modules are carried.
type wrapper struct {
	modelType, class string
	// texts are the families that its text model may be of. The first is the default.
	texts []string
	// prefix is that of the text model's parameters in what AutoModelForCausalLM gives, which adapters go by. That is
	// the text model alone in some families, and the whole in others.
	prefix string
	// stored are its prefixes in the files that transformers loads. It saves with the first.
	stored  []string
	modules []string
	// textTies says that only text_config decides whether the head is tied.
	textTies bool
	// ignored are fields of text_config that have no effect inside the wrapper.
	ignored []string
}

func wrappers() []wrapper {
	qwen := func(modelType, class string) wrapper {
		return wrapper{
			modelType: modelType, class: class, texts: []string{modelType + "_text"},
			prefix: plainPrefix, stored: []string{wrappedPrefix}, modules: []string{"visual"},
		}
	}
	gemma4 := func(modelType, class string) wrapper {
		return wrapper{
			modelType: modelType, class: class, texts: []string{modelType + "_text"},
			prefix: wrappedPrefix, stored: []string{wrappedPrefix},
			modules: []string{"vision_tower", "vision_embedder", "embed_vision", "audio_tower", "embed_audio"},
		}
	}
	return []wrapper{
		{
			modelType: "gemma3", class: "Gemma3ForConditionalGeneration", texts: []string{gemma3TextType},
			prefix: wrappedPrefix, stored: []string{nestedPrefix, wrappedPrefix},
			modules: []string{"vision_tower", "multi_modal_projector"}, ignored: []string{"final_logit_softcapping"},
		},
		gemma4("gemma4", "Gemma4ForConditionalGeneration"),
		gemma4("gemma4_unified", "Gemma4UnifiedForConditionalGeneration"),
		{
			modelType: "llama4", class: "Llama4ForConditionalGeneration", texts: []string{"llama4_text"},
			prefix: plainPrefix, stored: []string{nestedPrefix},
			modules: []string{"vision_model", "multi_modal_projector"}, textTies: true,
		},
		{
			modelType: "mistral3", class: "Mistral3ForConditionalGeneration",
			texts:  []string{"mistral", "ministral", "ministral3"},
			prefix: wrappedPrefix, stored: []string{nestedPrefix, wrappedPrefix},
			modules: []string{"vision_tower", "multi_modal_projector"},
		},
		qwen("qwen3_5", "Qwen3_5ForConditionalGeneration"),
		qwen("qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration"),
		qwen("qwen4", "Qwen4ForConditionalGeneration"),
	}
}

// describe returns the family of the text model in outer, with the names that it has inside the wrapper.
func (w wrapper) describe(outer *fields) description {
	text := w.textPart(outer)
	modelType := w.texts[0]
	if len(w.texts) > 1 {
		modelType = text.text("model_type", modelType)
		if outer.values[textField] == nil { // the wrapper then has defaults of its own
			outer.failf(textField, "is missing; restore the file")
		}
	}
	d, found := lookUpFamily(modelType)
	if !found || !slices.Contains(w.texts, modelType) {
		text.failf("model_type", "%s is not supported; the text model of %s must be one of %s",
			show(modelType), w.modelType, strings.Join(w.texts, ", "))
		return description{}
	}
	text.stored["model_type"], text.stored["architectures"] = modelType, []any{d.class}
	text.values["model_type"], text.values["architectures"] = modelType, []any{d.class}
	buildText := d.build
	d.build = func(m *Model, _ *fields) {
		for _, field := range w.ignored {
			if text.get(field) != nil {
				delete(text.values, field)
			}
		}
		m.config = text
		buildText(m, text)
		text.allow("model_type architectures")
		screenCommonFields(text, len(m.decoder.layers))
		text.known = slices.AppendSeq(text.known, maps.Keys(outer.stored))
		text.refuseTypos()
	}
	d.class, d.outer, d.vision = w.class, outer, w.modules
	d.prefix, d.savedPrefix, d.prefixes = w.prefix, d.prefix, w.stored
	d.otherPrefixes = []string{plainPrefix, wrappedPrefix, outerPrefix, nestedPrefix}
	return d
}

// textPart returns text_config, with the fields that the outer object decides. An override is for text_config whether
// or not it is nested in it, unless it drops an outer field.
func (w wrapper) textPart(outer *fields) *fields {
	stored, overrides := map[string]any{}, map[string]any{}
	nested := outer.object(textField)
	if nested == nil {
		nested = &fields{}
	}
	maps.Copy(stored, nested.stored)
	for _, field := range []string{
		"bos_token_id", "eos_token_id", tiedField, "dtype", "torch_dtype", headDropoutField, hiddenDropoutField, headBiasField,
	} {
		if outer.get(field) != nil && outer.stored[field] != nil && (field != tiedField || !w.textTies) {
			stored[field] = outer.stored[field]
		}
	}
	for field, value := range outer.overrides {
		if _, isOuter := outer.stored[field]; field != textField && (value != nil || !isOuter) {
			overrides[field] = value
		}
	}
	outer.known = slices.AppendSeq(outer.known, maps.Keys(overrides))
	maps.Copy(overrides, nested.overrides)
	return newFields(outer.reading, textField+".", stored, overrides)
}

// IsWrapped reports whether the model is the text part of a multimodal one. Config is then that of the text part.
func (m *Model) IsWrapped() bool { return m.family.outer != nil }

// Wrap returns the config.json of the whole published model, given what has become of Config. Each field that has
// changed goes where the source has it.
func (m *Model) Wrap(config []byte) []byte {
	outer := m.family.outer
	if outer == nil {
		return config
	}
	saved, _ := decodeObject(config) // it has just been encoded
	whole := maps.Clone(outer.values)
	maps.DeleteFunc(whole, func(field string, _ any) bool { _, isOuter := outer.stored[field]; return !isOuter })
	nested, _ := outer.stored[textField].(map[string]any)
	text := merge(nested, nil)
	for field := range m.config.stored {
		if _, kept := saved[field]; !kept {
			delete(text, field)
		}
	}
	for field, value := range saved {
		before, existed := m.config.stored[field]
		isType := field == "dtype" || field == "torch_dtype"
		if existed && !isType && bytes.Equal(encode(value), encode(before)) || field == "model_type" {
			continue
		}
		_, isOuter := whole[field]
		isReadInside := field == tiedField || field == PadField && m.Head.IsClassifier()
		if _, isInner := nested[field]; isInner || isReadInside || !isOuter && !isType {
			text[field] = value
		}
		if isOuter || isType || field == tiedField {
			whole[field] = value
		}
	}
	whole[textField] = text
	return formatConfig(whole)
}
