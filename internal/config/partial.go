package config

import (
	"errors"
	"slices"
	"strings"
)

// maxRank is far above the rank of any published adapter.
const maxRank = 1 << 14

// Adapter is the kind of adapter that a run trains. The zero value trains the model itself.
type Adapter string

// The adapters. QLoRA is LoRA on a model that is loaded in 4 bits.
const (
	LoRA  Adapter = "lora"
	QLoRA Adapter = "qlora"
)

// LoRAOptions holds the settings of an adapter.
type LoRAOptions struct {
	Rank           int
	Alpha, Dropout float64
	RankStabilized bool
	Targets        Targets
	TargetLinear   bool
	Parameters     []string // endings of the names of stacked experts' parameters
	Layers         []int    // empty for all
	ModulesToSave  []string
	FanInFanOut    bool
	ModelDir       string // the folder of an adapter to start from
}

// Targets selects modules by their names or by a regex, never both.
type Targets struct {
	Names []string
	Regex string
	// AllLinear says that PEFT's all-linear was named, which in some mixtures adapts more than TargetLinear alone does.
	AllLinear bool
}

// SpecialTokens holds the text of the tokens that get a role. An empty one leaves its role as it is.
type SpecialTokens struct {
	BOS, EOS, Pad, Unknown string
	Additional             []string
}

func (d *decoder) partialKeys() table {
	special := block("special_tokens", specialTokenKeys(&d.SpecialTokens))
	special.Doc = "Set the tokenizer's special tokens, such as eos_token. A token that the vocabulary lacks is added."
	return table{
		honourList("unfrozen_parameters", &d.UnfrozenParameters, text,
			"Train only the parameters that these patterns match, and freeze the rest. A pattern may name a range of rows."),
		honourList("tokens", &d.Tokens, tokenText, "Tokens to add to the vocabulary."),
		special,
	}
}

func (d *decoder) adapterKeys() table {
	adapters := choice([]spelling[Adapter]{{LoRA, "lora"}, {QLoRA, "qlora"}, {"", "none false"}},
		"llama-adapter mixlora mora ia3 adalora loha lokr vera prefix_tuning")
	return table{
		honour("adapter", &d.Adapter, adapters, "", "Train an adapter, lora or qlora, instead of the whole model."),
		honour("load_in_4bit", &d.LoadIn4Bit, boolean, "false",
			"Quantize the frozen linear layers to 4 bits (NF4). It needs an adapter, and adapter: qlora turns it on."),
		honour("load_in_8bit", &d.LoadIn8Bit, boolean, "false",
			"Quantize the frozen linear layers to 8-bit integers. It needs adapter: lora."),
		honour("quantize_moe_experts", &d.QuantizeExperts, boolean, "false",
			"Quantize the routed experts of a mixture too. It needs load_in_4bit or load_in_8bit."),
	}
}

func (d *decoder) loraKeys() table {
	l := &d.LoRA
	return table{
		honour("lora_r", &l.Rank, integer(1, maxRank), "8", "The adapter's rank."),
		honour("lora_alpha", &l.Alpha, positiveUpTo(maxSize), "8", "The adapter's output is scaled by lora_alpha / lora_r."),
		honour("lora_dropout", &l.Dropout, belowOne, "0", "The dropout rate on the adapter's input."),
		honour("peft_use_rslora", &l.RankStabilized, boolean, "false",
			"Use rank-stabilized LoRA, which scales the adapter's output by lora_alpha / sqrt(lora_r)."),
		{Name: "lora_target_modules", Type: "list or string", read: (*decoder).readTargets,
			Doc: "The layers to adapt: a list of name endings such as q_proj, one regex that matches whole names, or all-linear."},
		honour("lora_target_linear", &l.TargetLinear, boolean, "false", "Adapt every linear layer except the output head."),
		honourList("lora_target_parameters", &l.Parameters, text,
			"The stacked experts to adapt, by name endings such as experts.down_proj. Each expert gets its own pair of matrices."),
		honourList("peft_layers_to_transform", &l.Layers, integer(0, maxSize),
			"Adapt only the transformer blocks with these indices, counted from 0."),
		honourList("lora_modules_to_save", &l.ModulesToSave, text,
			"Modules to train in full and save with the adapter, such as embed_tokens."),
		honour("lora_fan_in_fan_out", &l.FanInFanOut, boolean, "false",
			"Declares that weights are stored transposed, as in GPT-2. shoal detects that itself, whatever the value."),
		honour("lora_model_dir", &l.ModelDir, path, "",
			"The folder of an existing PEFT adapter to train further, use or merge."),
	}
}

// specialTokenKeys returns the table for special_tokens.
func specialTokenKeys(s *SpecialTokens) table {
	return table{
		honour("bos_token", &s.BOS, tokenText, "", "The token that begins a text."),
		honour("eos_token", &s.EOS, tokenText, "", "The token that ends a text."),
		honour("pad_token", &s.Pad, tokenText, "",
			"The padding token of the saved tokenizer. shoal itself never pads a batch."),
		honour("unk_token", &s.Unknown, tokenText, "", "The token for unknown text."),
		honourList("additional_special_tokens", &s.Additional, tokenText, "More tokens to mark as special in the tokenizer."),
	}
}

func (d *decoder) readTargets(key string, n *node) (err error) {
	if n.shape == list {
		d.LoRA.Targets.Names = decodeList(d, key, text, n)
	} else {
		d.LoRA.Targets.Regex, err = text.parse(n)
	}
	return err
}

func (d *decoder) validateAdapter() {
	if d.problems.concern("adapter") {
		return
	}
	if d.Adapter == "" {
		d.validateWithoutAdapter()
		return
	}
	if l := &d.LoRA; strings.EqualFold(l.Targets.Regex, allLinear) || slices.Equal(l.Targets.Names, []string{allLinear}) {
		l.Targets, l.TargetLinear = Targets{AllLinear: true}, true
	}
	if d.LoRA.Targets.Regex != "" && len(d.LoRA.Layers) > 0 {
		d.fail("peft_layers_to_transform", errors.New(
			"cannot be combined with a regex in lora_target_modules; remove it, and name the layers in the regex"))
	}
	if len(d.LoRA.Parameters) > 0 && d.LoRA.Dropout > 0 {
		d.fail("lora_dropout", errors.New("cannot be combined with lora_target_parameters, as in PEFT; set it to 0"))
	}
	switch {
	case d.Adapter == QLoRA && d.IsSet("load_in_4bit") && !d.LoadIn4Bit:
		d.fail("load_in_4bit", d.errConflict(false, "adapter", QLoRA))
	case d.Adapter == QLoRA && d.LoadIn8Bit:
		d.fail("load_in_8bit", errors.New("qlora is 4-bit; remove this key, or set adapter: lora"))
	case d.LoadIn4Bit && d.LoadIn8Bit:
		d.fail("load_in_8bit", d.errConflict(true, "load_in_4bit", true))
	}
	d.LoadIn4Bit = d.LoadIn4Bit || d.Adapter == QLoRA
}

// allLinear is PEFT's word for lora_target_linear.
const allLinear = "all-linear"

func (d *decoder) validateWithoutAdapter() {
	needsAdapter := func(key string, on bool) {
		if on {
			d.fail(key, errors.New("needs an adapter; add adapter: lora, or remove this key"))
		}
	}
	needsAdapter("load_in_4bit", d.LoadIn4Bit)
	needsAdapter("load_in_8bit", d.LoadIn8Bit)
	needsAdapter("lora_model_dir", d.LoRA.ModelDir != "")
	d.idleIfSet(d.loraKeys().names()...)
}
