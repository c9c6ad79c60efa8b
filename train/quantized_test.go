package train

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/format/packed"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/tensor"
)

// shipped returns the folder of a model from reference/quantized_golden.py.
func shipped(name string) string { return filepath.Join("../internal/format/packed/testdata", name) }

// withConfig returns a folder that has a model's config with an edit, and no weights.
func withConfig(t *testing.T, from string, edit func(settings)) string {
	config := readJSON[settings](t, from, "config.json")
	edit(config)
	return filepath.Dir(writeJSON(t, "config.json", config))
}

// widened returns a copy of a quantized model in float32. Package packed checks those values against Python's.
func widened(t *testing.T, name string) string {
	dir := withConfig(t, shipped(name), func(config settings) { delete(config, "quantization_config") })
	r := must(safetensors.Open(shipped(name)))
	view := must(packed.Open(r, packed.Options{Tile: [2]int{32, 32}, InputsFirst: name == "nf4-gpt2"}))
	infos := view.Tensors()
	for i := range infos {
		infos[i].DType = tensor.Float32
	}
	out := must(safetensors.CreateModel(durable.OS{}, dir, infos, 0))
	for _, info := range infos {
		values := make([]byte, info.Bytes())
		check(t, view.Read(values, info.Name, info.DType, safetensors.Box{}))
		check(t, out.Write(info.Name, info.DType, values))
	}
	check(t, out.Commit())
	check(t, r.Close())
	return dir
}

func adapting(base string) settings {
	return steady(settings{"base_model": base, "adapter": "lora", "lora_target_linear": true, "max_steps": 2})
}

// formatsOf counts the weights of a run that are held in each format.
func formatsOf(t *testing.T, run settings) map[string]int {
	t.Helper()
	counts := map[string]int{}
	for _, p := range planned(t, 1, run).Model.Params.All() {
		if format := p.Quantization(); format != 0 {
			counts[format.String()]++
		}
	}
	return counts
}

func wantFormats(t *testing.T, run settings, want map[string]int) {
	t.Helper()
	if got := formatsOf(t, run); !maps.Equal(got, want) {
		t.Errorf("the formats are %v, want %v", got, want)
	}
}

func wantSameModel(t *testing.T, gotDir, wantDir string) {
	t.Helper()
	if !sameBits(readWeights(t, gotDir), readWeights(t, wantDir)) {
		t.Error("the saved model is not that of the widened one")
	}
	if config := readJSON[settings](t, gotDir, "config.json"); config["quantization_config"] != nil {
		t.Errorf("the saved config is %v", config)
	}
}

func TestShippedWeightsTrainAsTheirValuesDo(t *testing.T) {
	for name, formats := range map[string]map[string]int{
		"nf4": {"nf4": 4, "nf4/32": 1, "nf4/16": 1}, "nf4-double": {"nf4": 5, "nf4/32": 2}, "nf4-gpt2": {},
		"fp8-tiles": {"fp8/32": 5}, "fp8-tensor": {"fp8": 6}, "fp8-rows": {"fp8": 6},
		"nvfp4": {"fp4/16": 6}, "modelopt": {"fp8": 3, "fp4/16": 2}, "mxfp4": {"fp4/32": 2}, "mxfp4-layers": {"fp4/32": 6},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run, plain := adapting(shipped(name)), adapting(widened(t, name))
			wantFormats(t, adapting(withConfig(t, shipped(name), func(settings) {})), formats)
			run["output_dir"], plain["output_dir"] = succeed(t, run).dir, succeed(t, plain).dir
			wantSameTraining(t, run["output_dir"].(string), plain["output_dir"].(string))
			if name == "nf4" || name == "mxfp4" {
				wantSameModel(t, merge(t, run), merge(t, plain.with(settings{"lora_model_dir": run["output_dir"]})))
			}

			full := succeed(t, settings{"base_model": shipped(name), "max_steps": 1})
			wantWords(t, full.remarks, "its weights are widened")
			wantSameModel(t, full.dir, succeed(t, settings{"base_model": plain["base_model"], "max_steps": 1}).dir)
		})
	}
}

func TestShippedWeightsOnAnyLayout(t *testing.T) {
	for name, layout := range map[string]settings{
		"nf4": fsdpByTP(), "nvfp4": zero(3), "mxfp4": fsdpByTP(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run, ranks := adapting(shipped(name)), 4
			if name == "mxfp4" {
				run["lora_target_parameters"] = []string{"experts.gate_up_proj", "experts.down_proj"}
			}
			spread := run.with(layout).with(settings{"micro_batch_size": 2})
			if layout["deepspeed"] != nil {
				ranks = 2
			}
			wantSameTraining(t, succeedOn(t, ranks, spread).dir, succeed(t, run.with(settings{"micro_batch_size": 4})).dir)
		})
	}
}

func TestShippedWeightsResume(t *testing.T) {
	run := adapting(shipped("modelopt")).with(settings{"auto_resume_from_checkpoints": true, "bf16": true, "max_steps": 3})
	resumed := run.with(settings{"output_dir": stopAfter(t, 1, 1, run)})
	wantSameBits(t, succeed(t, resumed).dir, succeed(t, run).dir)
}

func TestResumingKeepsWhatIsQuantizedOnLoading(t *testing.T) {
	run := adapting(tinyLlama).with(settings{"auto_resume_from_checkpoints": true})
	run["output_dir"] = stopAfter(t, 1, 1, run.with(settings{"model_quantization_config": "FineGrainedFP8Config"}))
	wantError(t, attempt(t, 1, run).err, "quantized on loading")
}

func TestShippedWeightsStayPackedInTheBaseModel(t *testing.T) {
	run := adapting(shipped("nvfp4")).with(settings{"val_set_size": 3, "max_steps": 1})
	o, m := succeed(t, run), planned(t, 1, run).Model
	if base := must(m.Build(m.Spec.Base())); !slices.ContainsFunc(base.Params.All(), base.IsPacked) {
		t.Error("the base model is widened")
	}
	sets, _, err := scored(t, run.with(settings{"output_dir": o.dir}), nil)
	check(t, err)
	wantNear(t, "the base model's loss", sets[0].Base.Loss, o.evaluations[0].Loss, 1e-5)
	wantNear(t, "the adapter's loss", sets[0].Tuned.Loss, o.lastEvaluation(), 1e-5)
}

func TestKeysThatMeetShippedWeights(t *testing.T) {
	fp8 := settings{"model_quantization_config": "FineGrainedFP8Config"}
	widen := fp8.with(settings{"model_quantization_config_kwargs": settings{"dequantize": true}})
	skip := fp8.with(settings{"model_quantization_config_kwargs": settings{"modules_to_not_convert": []string{"mlp"}}})
	mxfp4, qlora := settings{"model_quantization_config": "Mxfp4Config"}, settings{"adapter": "qlora"}
	floats := func(name string) string {
		return withConfig(t, shipped(name), func(config settings) { delete(config, "quantization_config") })
	}
	wantFormats(t, adapting(shipped("fp8-tensor")).with(fp8), map[string]int{"fp8": 6})
	wantFormats(t, adapting(shipped("fp8-tensor")).with(widen), nil)
	wantFormats(t, adapting(shipped("fp8-tensor")).with(widen).with(qlora), map[string]int{"nf4": 7})
	wantFormats(t, adapting(shipped("fp8-tensor")).with(unfreezing(".*up_proj.weight")), map[string]int{"fp8": 5})
	wantFormats(t, adapting(floats("fp8-tensor")).with(skip), map[string]int{"fp8": 4})
	wantFormats(t, adapting(floats("mxfp4")).with(mxfp4), map[string]int{"fp4/32": 2})
	experts := qlora.with(settings{"quantize_moe_experts": true})
	wantFormats(t, adapting(shipped("mxfp4")).with(experts), map[string]int{"fp4/32": 2})
	wantFormats(t, adapting(floats("mxfp4")).with(experts), map[string]int{"nf4": 6})

	o := succeed(t, adapting(shipped("nvfp4")).with(qlora))
	wantWords(t, o.remarks, "load_in_4bit: base_model ships quantized, as compressed-tensors")
	wantSameBits(t, o.dir, succeed(t, adapting(shipped("nvfp4"))).dir)

	wantError(t, attempt(t, 1, adapting(shipped("nf4")).with(fp8)).err, "it asks for fp8, but base_model ships as bitsandbytes")
	wantError(t, attempt(t, 1, adapting(tinyLlama).with(fp8).with(qlora)).err, "and so would load_in_4bit")
	wantError(t, attempt(t, 1, adapting(tinyLlama).with(mxfp4)).err, "no weight to quantize as mxfp4")
}

func TestAConfigThatMisdescribesTheFiles(t *testing.T) {
	dir := withConfig(t, shipped("nf4"), func(config settings) {
		delete(config["quantization_config"].(map[string]any), "llm_int8_skip_modules")
	})
	check(t, copyFile(dir, shipped("nf4"), safetensors.ModelFile))
	wantError(t, attempt(t, 1, adapting(dir)).err, "k_proj.weight is not stored as nf4", "set quantization_config to null")

	o := succeed(t, adapting(dir).with(settings{"overrides_of_model_config": settings{"quantization_config": nil}}))
	wantWords(t, o.remarks, "6 stored tensors are quantized")
	wantSameTraining(t, o.dir, succeed(t, adapting(shipped("nf4"))).dir)
	if slices.ContainsFunc(must(os.ReadDir(o.dir)), func(e os.DirEntry) bool { return strings.HasPrefix(e.Name(), "base") }) {
		t.Error("the adapter was saved with a copy of its base model")
	}
}
