package train

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/run/outdir"
	"github.com/shoal/shoal/tensor"
)

func merge(t *testing.T, run settings) string {
	t.Helper()
	dir, err := MergeLoRA(t.Context(), configure(t, run), Options{})
	check(t, err)
	return dir
}

// evaluate returns the loss of a run's model on three rows, before it trains.
func evaluate(t *testing.T, run settings) float64 {
	t.Helper()
	return succeed(t, run.with(settings{"val_set_size": 3, "max_steps": 1})).evaluations[0].Loss
}

// peftGolden returns a run that evaluates the adapter in dir without changing it, and the loss that PEFT gets. The files
// come from reference/lora_golden.py.
func peftGolden(t *testing.T, dir string) (run settings, loss float64) {
	t.Helper()
	golden := readJSON[struct {
		Family string
		Loss   float64
	}](t, dir, "golden.json")
	return settings{
		"base_model": filepath.Join("testdata", golden.Family, "base"), "adapter": "lora", "lora_model_dir": dir,
		"learning_rate": 0, "val_set_size": 3, "max_steps": 1,
	}, golden.Loss
}

func TestLoadsSavesAndMergesAsPEFT(t *testing.T) {
	for name, tied := range map[string]bool{"rslora": false, "grown": true, "untied": false} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join("testdata/lora", name)
			run, loss := peftGolden(t, dir)
			run["tokenizer_config"] = t.TempDir()
			o := succeed(t, run)
			wantNear(t, "the loss", o.evaluations[0].Loss, loss, 1e-5)
			theirs := readWeights(t, dir)
			maps.DeleteFunc(theirs, func(name string, _ *tensor.Tensor) bool { return strings.Contains(name, "module") })
			if !sameBits(readWeights(t, o.dir), theirs) {
				t.Errorf("saved %v, but PEFT %v", readWeights(t, o.dir), theirs)
			}

			merged := merge(t, run.with(settings{"lora_model_dir": o.dir}))
			got, want := readWeights(t, merged), readWeights(t, filepath.Join(dir, "merged.safetensors"))
			if !maps.EqualFunc(got, want, func(a, b *tensor.Tensor) bool {
				return slices.Equal(a.Shape(), b.Shape()) && distance(a.Float32s(), b.Float32s()) < 1e-5
			}) {
				t.Errorf("the merged weights %v differ from PEFT's %v", got, want)
			}
			if flag := readJSON[settings](t, merged, "config.json")["tie_word_embeddings"]; flag != tied {
				t.Errorf("tie_word_embeddings is %v", flag)
			}
			wantNear(t, "the merged model's loss", evaluate(t, settings{"base_model": merged}), loss, 1e-5)
		})
	}
}

func TestTiedAndGrownModelSurvivesAMerge(t *testing.T) {
	for _, tables := range []settings{{"lora_modules_to_save": []string{"lm_head"}}, unfreezing("lm_head[new]"), {}} {
		run, _ := withNewTokens(t, 257, true)
		run = run.with(tables).with(settings{"adapter": "lora", "val_set_size": 1, "eval_steps": 2})
		o := succeedOn(t, 3, run.with(zero(3)))
		trained := o.evaluations[1].Loss

		again := succeed(t, run.with(settings{"lora_model_dir": o.dir}))
		wantNear(t, "the reloaded adapter's loss", again.evaluations[0].Loss, trained, 1e-5)
		merged := merge(t, run.with(settings{"output_dir": o.dir}))
		reloaded := succeed(t, settings{"base_model": merged, "datasets": run["datasets"], "val_set_size": 1})
		wantNear(t, "the merged model's loss", reloaded.evaluations[0].Loss, trained, 1e-5)
		if config := readJSON[settings](t, merged, "config.json"); config["tie_word_embeddings"] != true ||
			config["vocab_size"] != 259.0 || readWeights(t, merged)["lm_head.weight"] != nil {
			t.Errorf("the merged model is not tied and grown: %v", config)
		}
	}
}

func TestFrozenRowsOfAQuantizedModelKeepTheirBits(t *testing.T) {
	const up = "model.layers.0.mlp.up_proj.weight"
	run := unfreezing(up + "[1]").with(settings{"adapter": "qlora", "bf16": true, "max_steps": 2})
	run["output_dir"] = succeed(t, run).dir
	moved := movedRows(readWeights(t, tinyLlama), readWeights(t, merge(t, run)))
	maps.DeleteFunc(moved, func(name string, _ []int) bool {
		return strings.Contains(name, "q_proj") || strings.Contains(name, "v_proj")
	})
	if len(moved) != 1 || !slices.Equal(moved[up], []int{1}) {
		t.Errorf("these rows moved outside the adapted layers: %v", moved)
	}
}

func TestQuantizedModelsAreSmallAndClose(t *testing.T) {
	lora := settings{"adapter": "lora"}
	exact, size := evaluate(t, lora), float64(planFor(t, large(t).with(lora)).Memory.Weights)
	for key, bits := range map[string]float64{"load_in_4bit": 4.5, "load_in_8bit": 8.5} {
		run := lora.with(settings{key: true})
		wantNear(t, "the weights with "+key, float64(planFor(t, large(t).with(run)).Memory.Weights), size*bits/32, 0.05)
		loss := evaluate(t, run)
		wantNear(t, "the loss with "+key, loss, exact, 0.02)
		if loss == exact {
			t.Errorf("%s changes nothing", key)
		}
	}
}

func TestAnOutputOfTheOtherKindIsRemoved(t *testing.T) {
	full := settings{"max_steps": 1, "output_dir": t.TempDir(), "overwrite_output_dir": true}
	for _, adapter := range []string{"none", "lora", "none"} {
		dir := succeed(t, full.with(settings{"adapter": adapter})).dir
		for name, ofAdapter := range map[string]bool{
			peft.ConfigFile: true, peft.WeightsFile: true, "config.json": false, "model.safetensors": false,
		} {
			if durable.Exists(dir, name) != (ofAdapter == (adapter == "lora")) {
				t.Errorf("with adapter %q, the presence of %s is %v", adapter, name, durable.Exists(dir, name))
			}
		}
	}
}

func TestBadAdapters(t *testing.T) {
	const rslora = "testdata/lora/rslora"
	dora := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dora, peft.ConfigFile), []byte(`{"peft_type":"LORA","use_dora":true}`), 0o666))
	own := succeed(t, settings{"adapter": "lora", "max_steps": 1}).dir
	for want, run := range map[string]settings{
		"lora_r: 4 conflicts with r in " + filepath.Join(rslora, peft.ConfigFile) + ", which is 3": {
			"lora_model_dir": rslora, "lora_r": 4,
		},
		"false conflicts with use_rslora":          {"lora_model_dir": rslora, "peft_use_rslora": false},
		"[q_proj] conflicts with target_modules":   {"lora_model_dir": rslora, "lora_target_modules": []string{"q_proj"}},
		"[lm_head] conflicts with modules_to_save": {"lora_model_dir": rslora, "lora_modules_to_save": "lm_head"},
		"the model has no place for":               {"lora_model_dir": rslora, "base_model": tinyGPT2},
		"has 33 rows, but base_model":              {"lora_model_dir": "testdata/lora/grown", "base_model": tinyGPT2},
		`does not support "use_dora"`:              {"lora_model_dir": dora},
		"is not a local folder with an":            {"lora_model_dir": tinyLlama},
		"whose adapter would be lost":              {"lora_model_dir": own, "output_dir": own},
		"did you mean q_proj?":                     {"lora_target_modules": []string{"v_proj", "q_prj"}},
		"does not support LoRA on embeddings":      {"lora_target_modules": []string{"embed_tokens"}},
		"`q_proj`: as a regex it matches no whole": {"lora_target_modules": "q_proj"},
		"`(`: not a valid regex":                   {"lora_target_modules": "("},
		"the model has no layer 2":                 {"peft_layers_to_transform": []int{1, 2}},
		"`wte`: the model has no such module":      {"lora_modules_to_save": "wte"},
		"no layer is left to adapt":                {"lora_modules_to_save": "self_attn"},
	} {
		wantError(t, attempt(t, 1, run.with(settings{"adapter": "lora"})).err, want)
	}
}

func TestInterruptedMergeLeavesNoModel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	cfg := configure(t, settings{"adapter": "lora", "lora_model_dir": "testdata/lora/rslora"})
	if _, err := MergeLoRA(ctx, cfg, Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantNoModel(t, filepath.Join(cfg.settings.OutputDir, outdir.MergedFolder))
}
