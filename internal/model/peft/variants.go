package peft

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"
)

// What a user can do with an adapter that shoal cannot load.
const (
	mergeIt     = "merge it with PEFT's merge_and_unload, and give the merged model as base_model"
	tryMerging  = "if PEFT can merge it, give the merged model as base_model"
	cannotMerge = "PEFT cannot merge it either, so use it in PEFT, or train a plain LoRA"
	convertIt   = "in the script that trains it, save the merged model, or pass " +
		"path_initial_model_for_weight_conversion to save_pretrained, which makes a plain LoRA of it"
)

// A variant is a field of ConfigFile that makes an adapter compute something else than W·x + scale·B·A·x.
type variant struct {
	field, name, remedy string
	isOn                func(value any) bool
}

// variants returns those of PEFT 0.22. VeLoRA, MonteCLoRA, MiCA and trained biases are not among them, since they
// change only how an adapter is trained. Nor is QA-LoRA, which acts only on GPTQ layers, and there changes A's shape.
func variants() []variant {
	isSet := func(value any) bool { return value != nil && value != false } // PEFT fills an empty object with defaults
	return []variant{
		{"use_dora", "DoRA", mergeIt, isSet},
		{"kasa_config", "KaSA", mergeIt, isSet},
		{"use_bdlora", "BD-LoRA", mergeIt, isSet},
		{"arrow_config", "Arrow's routing between adapters", cannotMerge, isSet},
		{"lora_bias", "a bias in the adapter", "if the adapted layers have biases of their own, " + mergeIt, isSet},
		{"alora_invocation_tokens", "aLoRA", cannotMerge, hasItems},
		{"layer_replication", "repeated layers", cannotMerge, hasItems},
		{"trainable_token_indices", "PEFT's trainable tokens", mergeIt, hasItems},
	}
}

func hasItems(value any) bool {
	list, _ := value.([]any)
	object, _ := value.(map[string]any)
	return len(list)+len(object) > 0
}

// refuseVariants returns an error for each thing that the config asks for beyond plain or rank-stabilised LoRA. As in
// PEFT, an unknown field is ignored.
func refuseVariants(fields map[string]any) error {
	switch kind := fields["peft_type"]; {
	case kind == nil:
		return errors.New("peft_type is missing; restore the file")
	case kind != "LORA":
		return fmt.Errorf("peft_type is %s, but this version supports only LoRA; %s", show(kind), tryMerging)
	}
	problems := []error{checkTask(fields["task_type"]), checkInit(fields["init_lora_weights"])}
	for _, v := range variants() {
		if v.isOn(fields[v.field]) {
			problems = append(problems, fmt.Errorf("this version does not support %q (%s); %s",
				v.field, v.name, v.remedy))
		}
	}
	return errors.Join(problems...)
}

// checkTask refuses the task whose head no model here has.
func checkTask(task any) error {
	if task == "QUESTION_ANS" {
		return fmt.Errorf("task_type is %s; use the adapter of a causal language model", show(task))
	}
	return nil
}

// checkInit refuses the ways to start an adapter that also change the base's weights, which the adapter does not store.
func checkInit(value any) error {
	method, _ := value.(string)
	remedy := convertIt
	switch strings.ToLower(method) {
	case "", "gaussian", "eva", "orthogonal", "mica", "nora":
		return nil
	case "pissa", "olora", "loftq": // PEFT makes the same change again when it loads one of these
		remedy = mergeIt
	}
	return fmt.Errorf("this version does not support init_lora_weights %s, which changes the base model's weights; %s",
		show(method), remedy)
}

// show spells a value for a message, on one short line.
func show(value any) string {
	text, _ := json.Marshal(value, json.Deterministic(true)) // it was decoded from JSON
	return fmt.Sprintf("%.60s", text)
}
