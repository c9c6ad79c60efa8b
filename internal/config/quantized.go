package config

import (
	"errors"
	"slices"
)

// Quantization holds model_quantization_config with its arguments.
type Quantization struct {
	Method     QuantMethod // empty if the key is not set
	Dequantize bool        // widen the weights, even where they could stay packed
	Skip       []string    // the layers that stay floats, if the model is quantized as it loads
}

// QuantMethod is a format that a model's weights ship in, as quant_method in config.json names it.
type QuantMethod string

// The formats that model_quantization_config can name.
const (
	MXFP4 QuantMethod = "mxfp4"
	FP8   QuantMethod = "fp8"
)

const (
	quantizationKey     = "model_quantization_config"
	quantizationArgsKey = quantizationKey + "_kwargs"
)

func (d *decoder) quantizationKeys() table {
	methods := choice([]spelling[QuantMethod]{{MXFP4, "Mxfp4Config"}, {FP8, "FineGrainedFP8Config"}}, "")
	args := block(quantizationArgsKey, quantizationArgKeys(&d.Quantization))
	args.Doc = "With `dequantize: true`, the weights that ship quantized are widened, even under an adapter. " +
		"`modules_to_not_convert` lists the layers that stay floats if the model is quantized as it loads."
	return table{
		honour(quantizationKey, &d.Quantization.Method, methods, "",
			"Mxfp4Config or FineGrainedFP8Config. A model that ships in that format needs no key. "+
				"Under an adapter, any other is quantized to it as it loads."),
		args,
	}
}

// quantizationArgKeys returns the table for the arguments of transformers' two classes.
func quantizationArgKeys(q *Quantization) table {
	return slices.Concat(
		table{
			honour("dequantize", &q.Dequantize, boolean, "false", "Widen the weights that ship quantized."),
			honourList("modules_to_not_convert", &q.Skip, text, "Layers that stay floats if the model is quantized as it loads."),
		},
		group(NoEffect, "the model's files or shoal's defaults decide the blocks and their scales", `
			weight_block_size activation_scheme scale_fmt`))
}

func (d *decoder) validateQuantization() {
	if d.IsSet(quantizationArgsKey) && d.Quantization.Method == "" && !d.problems.concern(quantizationKey) {
		d.fail(quantizationArgsKey, errors.New(
			"needs "+quantizationKey+"; set that to Mxfp4Config or FineGrainedFP8Config, or remove this key"))
	}
	if d.QuantizeExperts && !d.LoadIn4Bit && !d.LoadIn8Bit && !d.problems.concern("adapter", "load_in_4bit", "load_in_8bit") {
		d.fail("quantize_moe_experts", errors.New("needs a quantized base; add adapter: qlora, or remove this key"))
	}
}
