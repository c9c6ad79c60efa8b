package train

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/model/peft"
)

func TestAdaptersThatOnlyTrainDifferentlyLoadAsInPEFT(t *testing.T) {
	for _, name := range []string{"velora", "monteclora", "mica", "biases", "tied"} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join("testdata/lora", name)
			run, loss := peftGolden(t, dir)
			o := succeed(t, run)
			wantNear(t, "the loss", o.evaluations[0].Loss, loss, 1e-5)
			merged := merge(t, run.with(settings{"lora_model_dir": o.dir}))
			wantNear(t, "the merged model's loss", evaluate(t, settings{"base_model": merged}), loss, 1e-5)
			if ties := readJSON[settings](t, o.dir, peft.ConfigFile)["ensure_weight_tying"] == true; ties != (name == "tied") {
				t.Errorf("ensure_weight_tying is %v", ties)
			}
		})
	}
}

// shoal and early versions of PEFT take "norm" for every norm, and PEFT 0.22 only for the last.
func TestModulesToSaveMeanTheSameToEveryVersionOfPEFT(t *testing.T) {
	run := settings{"adapter": "lora", "lora_modules_to_save": "norm", "max_steps": 1}
	listed := func(dir string) []string {
		return readJSON[struct {
			Modules []string `json:"modules_to_save"`
		}](t, dir, peft.ConfigFile).Modules
	}
	all := succeed(t, run).dir
	if got := listed(all); !slices.Contains(got, "model.layers.1.input_layernorm") {
		t.Errorf("a new adapter lists %q", got)
	}
	if got := listed(succeed(t, run.with(settings{"lora_model_dir": all})).dir); !slices.Equal(got, listed(all)) {
		t.Errorf("trained further, it lists %q", got)
	}
	last := succeed(t, run.with(settings{"lora_model_dir": "testdata/lora/rslora"})).dir
	if got := listed(last); !slices.Equal(got, []string{"model.norm"}) {
		t.Errorf("PEFT's adapter is saved with %q", got)
	}
}
