package train

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/step"
	"github.com/shoal/shoal/tensor"
)

const (
	tinyLlama     = "testdata/llama/base"
	tinyGPT2      = "testdata/gpt2/base"
	byteTokenizer = "../internal/config/starter/files/from-scratch/tiny-llama" // 256 bytes, and one special token
	llamaTable    = "model.embed_tokens.weight"
)

func unfreezing(patterns ...string) settings { return settings{"unfrozen_parameters": patterns} }

func rowOf(w *tensor.Tensor, i int) []float32 {
	width := w.Shape()[1:].Len()
	return w.Float32s()[i*width:][:width]
}

// movedRows returns the rows that differ between two sets of weights, for each tensor that has some.
func movedRows(before, after map[string]*tensor.Tensor) map[string][]int {
	moved := map[string][]int{}
	for name, w := range before {
		for i := range w.Shape()[0] {
			if !slices.Equal(rowOf(w, i), rowOf(after[name], i)) {
				moved[name] = append(moved[name], i)
			}
		}
	}
	return moved
}

func TestOnlyChosenRowsMove(t *testing.T) {
	run := unfreezing("lm_head[27:]", `^model\.embed_tokens.weight$[2]`).with(settings{
		"weight_decay": 0.1, "max_steps": 100, "logging_steps": 100,
	})
	for name, way := range map[string]settings{
		"ZeRO-3": zero(3), "bf16": {"bf16": true}, "pure bf16": {"bf16": true, "master_weights": false},
	} {
		t.Run(name, func(t *testing.T) {
			moved := movedRows(readWeights(t, tinyLlama), readWeights(t, succeedOn(t, 3, run.with(way)).dir))
			if got := fmt.Sprint(moved); got != "map[lm_head.weight:[27 28 29 30] model.embed_tokens.weight:[2]]" {
				t.Errorf("these rows moved: %s", got)
			}
		})
	}
}

func TestBadPatternsAreRefusedBeforeAnyWeightIsRead(t *testing.T) {
	base := t.TempDir()
	check(t, copyFile(base, tinyLlama, "config.json"))
	check(t, os.WriteFile(filepath.Join(base, "model.safetensors"), []byte("damaged"), 0o666))
	run := unfreezing("lm_head[33:]", "transformer.blocks.0").with(zero(3)).with(settings{"base_model": base})
	wantError(t, attemptOn(t, 3, 1, run).err,
		"`lm_head[33:]`", "lm_head.weight, which has 31 rows", "`transformer.blocks.0`: it matches no parameter")
}

func TestFrozenRowsHaveNoStateAndNoGradient(t *testing.T) {
	p := planned(t, 1, unfreezing("lm_head[:4]").with(settings{
		"overrides_of_model_config": settings{"vocab_size": 1000, "hidden_size": 8}, "gradient_accumulation_steps": 2,
	}))
	moments := -1 // for the count of steps
	for _, state := range p.Graphs.Variables[step.Optimizer] {
		moments += state.Shape().Len()
	}
	f := forecast(p, plan.Footprint{})
	if moments != 64 || f.TrainableParameters != 32 || f.Memory.Gradients > 256 {
		t.Errorf("%d moments and %d bytes of gradients for %d parameters",
			moments, f.Memory.Gradients, f.TrainableParameters)
	}
	if want := []Match{{Tensor: "lm_head.weight", End: 4, Rows: 1000, Elements: 32}}; !slices.Equal(f.Patterns[0].Matches, want) {
		t.Errorf("the plan has %+v", f.Patterns)
	}
}

func TestBackwardStopsAtTheLowestLayerThatTrains(t *testing.T) {
	// Of eight layers' three passes each, eight forward ones and the top layer's other two remain.
	share := planFor(t, large(t).with(unfreezing("model.layers.7."))).FLOPs / planFor(t, large(t)).FLOPs
	wantNear(t, "the share of the FLOPs", share, 10.0/24, 0.05)
}

func TestFrozenRowsDoNotCountInTheNorm(t *testing.T) {
	square := func(pattern string) float64 {
		norm := succeed(t, unfreezing(pattern).with(settings{"max_steps": 1})).logs[0].GradNorm
		return norm * norm
	}
	wantNear(t, "the halves' squared norms", square("lm_head[:15]")+square("lm_head[15:]"), square("lm_head"), 1e-5)
}

// withNewTokens returns a run that adds two tokens to a model with that many rows, and the model's weights.
func withNewTokens(t *testing.T, rows int, tied bool) (settings, map[string]*tensor.Tensor) {
	base := succeed(t, settings{
		"reinit_weights": true, "max_steps": 1,
		"overrides_of_model_config": settings{"vocab_size": rows, "tie_word_embeddings": tied},
	}).dir
	text := writeJSON(t, "text.jsonl", settings{"text": "a<tide>b"}, settings{"text": "<tide><tide>"})
	return settings{
		"base_model": base, "tokenizer_config": byteTokenizer, "max_steps": 2,
		"tokens": []string{"<tide>", "a"}, "special_tokens": settings{"eos_token": "<end>"},
		"datasets": []settings{{"path": text, "type": "completion"}},
	}, readWeights(t, base)
}

func TestNewRowsStartAtTheMeanOfTheRealOnes(t *testing.T) {
	for rows, wantRows := range map[int]int{257: 259, 258: 259, 264: 264} {
		run, before := withNewTokens(t, rows, false)
		run = run.with(settings{"learning_rate": 0})
		o := succeed(t, run)
		after := readWeights(t, o.dir)
		for _, name := range []string{llamaTable, "lm_head.weight"} {
			mean := make([]float32, 16)
			for i, value := range before[name].Float32s()[:257*16] {
				mean[i%16] += value / 257
			}
			for i := range wantRows {
				if isNew := i == 257 || i == 258; isNew && distance(rowOf(after[name], i), mean) > 1e-7 ||
					!isNew && !slices.Equal(rowOf(after[name], i), rowOf(before[name], i)) {
					t.Errorf("from %d rows, row %d of %s is %v", rows, i, name, rowOf(after[name], i))
				}
			}
		}
		config := readJSON[settings](t, o.dir, "config.json")
		generation := readJSON[settings](t, o.dir, assemble.GenerationFile)
		if config["vocab_size"] != float64(wantRows) || config["eos_token_id"] != 257.0 ||
			!strings.Contains(fmt.Sprint(generation["eos_token_id"]), "257") || o.summary.Tokens != 7 {
			t.Errorf("from %d rows: %d tokens, %v and %v", rows, o.summary.Tokens, config, generation)
		}
		if !sameBits(readWeights(t, succeedOn(t, 4, run.with(fsdpByTP())).dir), after) {
			t.Errorf("from %d rows, the weights depend on the layout", rows)
		}
	}
}

func TestNewSelectsTheAddedRows(t *testing.T) {
	run, before := withNewTokens(t, 264, false)
	o := succeed(t, run.with(unfreezing("lm_head[new]")).with(settings{"weight_decay": 0.1}))
	after := readWeights(t, o.dir)
	if got := fmt.Sprint(movedRows(before, after)["lm_head.weight"]); got != "[257 258]" ||
		slices.Equal(rowOf(after["lm_head.weight"], 257), rowOf(after["lm_head.weight"], 258)) {
		t.Errorf("rows %s of the head moved, want 257 and 258 to part", got)
	}
	wantWords(t, o.remarks, "frozen in "+llamaTable)
	if strings.Contains(o.remarks, "frozen in lm_head") {
		t.Errorf("the head trains, but: %s", o.remarks)
	}
	wantWords(t, succeed(t, run.with(unfreezing(llamaTable+"[new]"))).remarks, "frozen in lm_head.weight")
}
