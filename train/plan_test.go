package train

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/run/plan"
)

func planFor(t *testing.T, changes settings) Forecast {
	t.Helper()
	return planOn(t, 1, changes)
}

func planOn(t *testing.T, ranks int, changes settings) Forecast {
	t.Helper()
	forecast, err := Plan(t.Context(), configure(t, changes), Options{Ranks: ranks})
	check(t, err)
	return forecast
}

func TestPlanMatchesTheRun(t *testing.T) {
	run := settings{"micro_batch_size": 3, "num_epochs": 2.5, "val_set_size": 2, "curriculum_sampling": false}
	f, o := planFor(t, run), succeed(t, run)
	var parameters int64
	for _, w := range readWeights(t, o.dir) {
		parameters += int64(w.Shape().Len())
	}
	if f.Steps != o.summary.Steps || f.Tokens != o.summary.Tokens || f.Parameters != parameters ||
		f.Rows != 15 || f.ValidationRows != 2 || f.Epochs != o.logs[len(o.logs)-1].Epoch {
		t.Errorf("planned %+v, but ran %+v with %d parameters", f, o.summary, parameters)
	}
}

func TestPlanTouchesNeitherWeightsNorOutput(t *testing.T) {
	base, out := t.TempDir(), filepath.Join(t.TempDir(), "out")
	check(t, copyFile(base, "testdata/llama/base", "config.json"))
	check(t, os.WriteFile(filepath.Join(base, "model.safetensors"), []byte("damaged"), 0o666))
	planFor(t, settings{"base_model": base, "output_dir": out})
	if _, err := os.Stat(out); err == nil {
		t.Error("output_dir was made")
	}
}

// large returns a run on long rows, with a model of 34M parameters.
func large(t *testing.T) settings {
	return settings{
		"overrides_of_model_config": settings{"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 8},
		"datasets":                  dataOf(t, slices.Repeat([]settings{row(512, 511)}, 8)...),
		"micro_batch_size":          8,
	}
}

func TestPlanByKind(t *testing.T) {
	f := planFor(t, large(t).with(settings{"micro_batch_size": 4, "gradient_accumulation_steps": 2}))
	size := 4 * float64(f.Parameters)
	wantNear(t, "weights", float64(f.Memory.Weights), size, 1e-3)
	wantNear(t, "gradients", float64(f.Memory.Gradients), size, 1e-3)
	wantNear(t, "AdamW's state", float64(f.Memory.Optimizer), 2*size, 1e-3)
	// Six FLOPs for each parameter and token, and a little for attention.
	wantNear(t, "FLOPs", f.FLOPs, 6*float64(f.Parameters)*float64(f.Tokens), 0.15)
	if f.PeakBytes < f.Memory.Total() {
		t.Errorf("the peak of %d is below the sum of %+v", f.PeakBytes, f.Memory)
	}
	if whole := planFor(t, large(t)).Memory; whole.Gradients != 0 {
		t.Errorf("a step of one micro-batch has %d bytes of accumulators", whole.Gradients)
	}
}

// refusal returns what a run is told if it may take that share of what it needs.
func refusal(t *testing.T, run settings, share float64) error {
	t.Helper()
	p := planned(t, 1, run)
	p.Site.MaxMemory = int64(share * float64(capped(forecast(p, plan.Footprint{}).Memory)))
	return p.CheckFit(t.Context(), plan.Footprint{}, false)
}

// capped returns the memory that counts against MaxMemory.
func capped(m Memory) int64 { return m.Total() - m.Process }

func TestRefusalForecastsEachRemedy(t *testing.T) {
	run := large(t)
	check(t, refusal(t, run, 1))
	err := refusal(t, run, 0.8)
	wantError(t, err, "MaxMemory", "(fits)")
	for line, change := range map[string]settings{
		"gradient_checkpointing: true": {"gradient_checkpointing": true},
		"micro_batch_size: 4, gradient_accumulation_steps: 2": {
			"micro_batch_size": 4, "gradient_accumulation_steps": 2,
		},
		"bf16: true": {"bf16": true},
		"sequence_len: 256, excess_length_strategy: truncate": {
			"sequence_len": 256, "excess_length_strategy": "truncate",
		},
		"optimizer: sgd":                    {"optimizer": "sgd"},
		"optimizer: adamw_8bit":             {"optimizer": "adamw_8bit"},
		"master_weights: false, bf16: true": {"master_weights": false, "bf16": true},
		"adapter: lora":                     {"adapter": "lora"},
	} {
		wantError(t, err, line+" -> "+units.Bytes(capped(forecast(planned(t, 1, run.with(change)), plan.Footprint{}).Memory)))
	}
}

func TestRefusalShortensAnOutlierUntilItFits(t *testing.T) {
	run := large(t).with(settings{"datasets": dataOf(t, row(2048, 2047), row(9, 8), row(8, 7)), "micro_batch_size": 1})
	needs := func(run settings) int64 { return capped(forecast(planned(t, 1, run), plan.Footprint{}).Memory) }
	short := needs(run.with(settings{"sequence_len": 512, "excess_length_strategy": "truncate"}))
	wantError(t, refusal(t, run, 1.001*float64(short)/float64(needs(run))),
		"sequence_len: 512, excess_length_strategy: truncate -> "+units.Bytes(short)+" (fits)")
}

func TestRefusalListsOnlyWhatHelps(t *testing.T) {
	// With so few tokens, the memory is all weights, gradients and optimizer state.
	short := large(t).with(settings{"datasets": dataOf(t, row(4, 2), row(4, 2)), "micro_batch_size": 2, "bf16": true})
	err := refusal(t, short, 0.9)
	wantError(t, err, "optimizer: sgd")
	if idle := regexp.MustCompile("checkpointing|micro_batch|bf16|sequence_len").FindString(err.Error()); idle != "" {
		t.Errorf("%s saves nothing, but is in: %v", idle, err)
	}
	leanest := short.with(settings{"optimizer": "sgd", "adapter": "qlora", "gradient_checkpointing": true})
	wantError(t, refusal(t, leanest, 0.9), "no setting would help")

	lines := strings.Split(refusal(t, large(t), 0.25).Error(), "\n")
	wantWords(t, lines[len(lines)-1], "all of these together", "(fits)")
}

func TestEachStageShardsOneMoreKind(t *testing.T) {
	run := large(t).with(settings{"micro_batch_size": 1, "gradient_accumulation_steps": 2})
	whole := planFor(t, run)
	for stage, parts := range [][3]float64{{1, 1, 1}, {4, 1, 1}, {4, 4, 1}, {4, 4, 4}} {
		f := planOn(t, 4, run.with(zero(stage)))
		wantNear(t, "AdamW's state", float64(f.Memory.Optimizer), float64(whole.Memory.Optimizer)/parts[0], 1e-3)
		wantNear(t, "gradients", float64(f.Memory.Gradients), float64(whole.Memory.Gradients)/parts[1], 1e-3)
		wantNear(t, "weights", float64(f.Memory.Weights), float64(whole.Memory.Weights)/parts[2], 1e-3)
	}
	wantNear(t, "FLOPs", planOn(t, 4, run.with(fsdpByTP())).FLOPs, whole.FLOPs, 1e-3)

	persistent := planOn(t, 4, run.with(settings{"deepspeed": settings{
		"zero_optimization": settings{"stage": 3, "stage3_param_persistence_threshold": 512 * 2048},
	}}))
	wantNear(t, "weights at the threshold", float64(persistent.Memory.Weights), float64(whole.Memory.Weights), 0)
	if kept, freed := planOn(t, 4, run.with(settings{"fsdp": "shard_grad_op"})),
		planOn(t, 4, run.with(settings{"fsdp": "full_shard"})); kept.BytesSent >= freed.BytesSent {
		t.Errorf("keeping gathered weights sends %d bytes, and freeing them %d", kept.BytesSent, freed.BytesSent)
	}
}
