package train

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/cluster/mpitest"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/tensor"
)

func withLoRA(changes settings) settings {
	return settings{"adapter": "lora", "lora_r": 2, "lora_dropout": 0.1, "lora_target_linear": true}.with(changes)
}

// untrained saves what a run starts from.
func untrained(t *testing.T, changes settings) string {
	t.Helper()
	return succeed(t, changes.with(settings{"learning_rate": 0, "max_steps": 1})).dir
}

func TestAnAdaptersCheckpointHoldsOnlyTheAdapter(t *testing.T) {
	dir := checkpointIn(succeed(t, withLoRA(settings{"max_steps": 1})).dir, 1)
	manifest := readJSON[struct{ Shapes map[string][]int }](t, dir, checkpoint.ManifestFile)
	for name := range manifest.Shapes {
		if !strings.Contains(name, ".lora_") && name != checkpoint.StepsName {
			t.Errorf("it holds %s", name)
		}
	}
	if got, want := len(manifest.Shapes), 2*7*2*3+1; got != want { // layers, modules, factors, and weight with moments
		t.Errorf("it holds %d tensors, want %d", got, want)
	}
}

func TestACheckpointServesAsABaseModel(t *testing.T) {
	rows := []string{"^lm_head.weight$[3:9]", "model.layers.0.mlp"}
	for name, run := range map[string]settings{
		"whole": {}, "rows": {"unfrozen_parameters": rows},
		"random rows": {"unfrozen_parameters": rows, "reinit_weights": true, "seed": 7,
			"overrides_of_model_config": settings{"intermediate_size": 10}},
	} {
		t.Run(name, func(t *testing.T) {
			trained := succeedOn(t, 4, run.with(fsdpByTP()).with(settings{"max_steps": 2})).dir
			if !sameBits(readWeights(t, untrained(t, settings{"base_model": checkpointIn(trained, 2)})), readWeights(t, trained)) {
				t.Error("the checkpoint is not the model that was saved with it")
			}
		})
	}
}

func TestACheckpointIsNotLaidOverAnotherBase(t *testing.T) {
	base := alterModel(t, tensor.Float32, func(map[string]*tensor.Tensor) {})
	dir := succeed(t, settings{"base_model": base, "max_steps": 1, "unfrozen_parameters": []string{"lm_head"}}).dir
	from := settings{"base_model": checkpointIn(dir, 1)}
	wantError(t, attempt(t, 1, from.with(settings{"output_dir": dir, "overwrite_output_dir": true})).err, "would be lost")
	check(t, copyFile(base, dir, "model.safetensors"))
	wantError(t, attempt(t, 1, from).err, "checkpoint-1 needs the frozen weights of "+base, "changed")
}

func TestACheckpointServesAsAnAdapter(t *testing.T) {
	tied := settings{"reinit_weights": true, "overrides_of_model_config": settings{"tie_word_embeddings": true}}
	for _, run := range []settings{
		withLoRA(settings{"unfrozen_parameters": []string{"^lm_head.weight$[3:9]"}}),
		withLoRA(tied.with(settings{"lora_modules_to_save": []string{"embed_tokens"}})),
	} {
		trained := succeedOn(t, 2, run.with(zero(3)).with(settings{"max_steps": 2})).dir
		from := run.with(settings{"lora_model_dir": checkpointIn(trained, 2)})
		if !sameBits(savedWeights(t, untrained(t, from)), savedWeights(t, trained)) {
			t.Errorf("%v: the checkpoint is not the adapter that was saved with it", run)
		}
		merge := func(run settings) map[string]*tensor.Tensor {
			return readWeights(t, must(MergeLoRA(t.Context(), configure(t, run), Options{})))
		}
		if !sameBits(merge(from), merge(run.with(settings{"lora_model_dir": trained}))) {
			t.Errorf("%v: the checkpoint merges to another model", run)
		}
		wantError(t, attempt(t, 1, settings{"base_model": checkpointIn(trained, 2)}).err, "give it as lora_model_dir")
	}
}

// The plan has no room for a copy of any tensor: weights and state go between the disk and the runner directly.
func TestSavingAndResumingStayWithinThePlan(t *testing.T) {
	dir := t.TempDir()
	run := settings{"output_dir": dir, "max_steps": 1, "reinit_weights": true, "tensor_parallel_size": 2,
		"overrides_of_model_config": settings{"intermediate_size": 1 << 15, "num_hidden_layers": 1}}
	var before, after runtime.MemStats
	onEachRank(t, 2, run, nil, func(w *worker, rank *comm.Rank) error {
		if rank.ID() == 0 {
			w.log = must(record.New(w.plan, plan.Memory{}, nil))
			defer func() { _ = w.log.Close(1, false) }() // the test is not about the logs
			runtime.ReadMemStats(&before)
		}
		w.progress.Step = 1
		if err := w.checkpointIfDue(); err != nil {
			return err
		}
		c, err := checkpoint.Open(t.Context(), checkpointIn(dir, 1), rank)
		if err != nil {
			return err
		}
		return cmp.Or(w.restore(t.Context(), c), c.Close())
	})
	runtime.ReadMemStats(&after)
	saved := must(os.Stat(filepath.Join(checkpointIn(dir, 1), "part-00001.safetensors"))).Size()
	if allocated := int64(after.TotalAlloc - before.TotalAlloc); allocated > saved/3 || allocated > plan.GrowthBytes {
		t.Errorf("%d bytes were allocated for parts of %d", allocated, saved)
	}
}

func TestRanksThatShareNoFolderAreRefusedAtTheStart(t *testing.T) {
	for _, saving := range []settings{{"save_strategy": "epoch"}, {"save_strategy": "no", "save_first_step": true}} {
		run := replica{changes: saving, rows: []settings{row(5, 2)}, dtype: tensor.Float32}
		program := slices.Concat(run.command(t), []string{":", "-n", "1"}, run.command(t))
		output, _ := execute(t, mpitest.MPICH.Command(t, 1, program...))
		wantWords(t, output, "rank 1", "a folder that all hosts share")
	}
}
