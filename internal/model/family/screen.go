package family

import (
	"bytes"
	"maps"
	"slices"
	"strings"
)

// screenCommonFields deals with the fields that transformers reads in the config of any family, once that has read
// its own.
func screenCommonFields(f *fields, layers int) {
	const (
		provenance = `_name_or_path name_or_path transformers_version dtype torch_dtype`
		runtime    = `use_cache return_dict output_attentions output_hidden_states output_past torchscript use_bfloat16
			tf_legacy_loss chunk_size_feed_forward gradient_checkpointing attn_implementation _attn_implementation
			_attn_implementation_autoset _flash_attn_2_enabled tie_encoder_decoder is_decoder cache_implementation`
		otherTasks = `id2label label2id num_labels _num_labels problem_type finetuning_task task_specific_params`
		tokenizer  = `tokenizer_class prefix pad_token_id sep_token_id unk_token_id decoder_start_token_id`
		generation = `max_length min_length max_new_tokens do_sample early_stopping num_beams num_beam_groups
			diversity_penalty temperature top_k top_p typical_p repetition_penalty length_penalty no_repeat_ngram_size
			encoder_no_repeat_ngram_size bad_words_ids num_return_sequences output_scores return_dict_in_generate
			forced_bos_token_id forced_eos_token_id remove_invalid_values exponential_decay_length_penalty
			suppress_tokens begin_suppress_tokens`
	)
	f.allow(provenance, runtime, otherTasks, tokenizer, generation)

	f.allow(schemeField)
	delete(f.values, schemeField) // the weights are saved as floats
	f.refuse("is_encoder_decoder", "use a decoder-only model")
	f.refuse("configuration_files", "put the one that you want in place of "+ConfigFile)
	// transformers takes null for false here.
	if f.get("is_causal") != true && f.has("is_causal") {
		f.failf("is_causal", "is %s, which lets each token attend to later ones; use a causal language model",
			show(f.values["is_causal"]))
	}
	if f.stored[layerTypesField] != nil {
		listForEachLayer(f, layers) // transformers checks its length even if the family does not use it
	}
	checkLayersAlike(f)
	checkWeightsName(f)
	dropOwnCode(f)
}

// checkLayersAlike refuses per_layer_config if it gives some layer a setting that the model as a whole does not have.
func checkLayersAlike(f *fields) {
	const name = "per_layer_config"
	layers := typed[map[string]any](f, name, nil, "an object")
	for _, index := range slices.Sorted(maps.Keys(layers)) {
		own, _ := layers[index].(map[string]any)
		for _, field := range slices.Sorted(maps.Keys(own)) {
			skips := field == "skip" && !isOff(own[field])
			matters := slices.Contains(f.known, field) && !slices.Contains(f.perLayer, field)
			if skips || matters && !bytes.Equal(encode(own[field]), encode(f.values[field])) {
				f.failf(name, "gives layer %s its own %s, which is not supported; use a model whose layers are alike",
					printable(index), field)
			}
		}
	}
}

// checkWeightsName refuses a config that sends transformers to other weights than those that shoal reads. The field is
// not saved, because the saved weights may be split into files differently.
func checkWeightsName(f *fields) {
	const name, single = "transformers_weights", "model.safetensors"
	switch file := f.text(name, ""); file {
	case "":
	case single, single + ".index.json":
		delete(f.values, name)
	default:
		f.failf(name, "%s is not supported; give that file the usual name, such as %s, and set the field to null in %s",
			show(file), single, overridesKey)
	}
}

// dropOwnCode removes auto_map. Unless it is told to trust the code that this names, transformers builds the standard
// architecture too. The code is not saved with the model.
func dropOwnCode(f *fields) {
	const name = "auto_map"
	classes, _ := f.get(name).(map[string]any)
	if len(classes) == 0 {
		return
	}
	delete(f.values, name)
	// The published Phi-3 models name a copy of transformers' own code.
	class, _ := classes["AutoModelForCausalLM"].(string)
	if class != "" && !strings.HasSuffix(class, "modeling_phi3.Phi3ForCausalLM") {
		f.noticef(name, "names the model's own code, %s, which shoal does not run; it uses the standard architecture, "+
			"as transformers does without trust_remote_code", show(class))
	}
}
