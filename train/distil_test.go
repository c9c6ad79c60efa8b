package train

import (
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/tensor"
)

const gemmaTeacher = "testdata/distil/gemma"

// A distilRun is a case of reference/distil_golden.py.
type distilRun struct {
	Settings settings
	Log      []map[string]float64
}

func distilRuns(t *testing.T) map[string]distilRun {
	return readJSON[map[string]distilRun](t, "testdata/distil/golden.json")
}

// distilling returns the settings of the Llama that learns from the Gemma.
func distilling(t *testing.T, changes settings) settings {
	return distilRuns(t)["teacher"].Settings.with(settings{"micro_batch_size": 4}).with(changes)
}

// copyOf returns a copy of a model's folder, in one of whose files a text is replaced.
func copyOf(t *testing.T, model, file, old, replacement string) string {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(model)))
	path := filepath.Join(dir, file)
	check(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(must(os.ReadFile(path))), old, replacement)), 0o666))
	return dir
}

func TestDistillationFollowsPyTorch(t *testing.T) {
	for name, golden := range distilRuns(t) {
		t.Run(name, func(t *testing.T) {
			compareLog(t, entries(t, succeed(t, golden.Settings.with(settings{"micro_batch_size": 2})).dir), golden.Log)
		})
	}
}

func TestDistillationIsTheSameUnderAnyLayout(t *testing.T) {
	sharded := settings{"fsdp": "full_shard", "micro_batch_size": 1, "batch_size": nil, "gradient_accumulation_steps": 2}
	ways := map[string]struct {
		ranks int
		settings
	}{
		"not compiled":       {1, settings{"compile": false, "micro_batch_size": 4}},
		"sharded":            {2, sharded.with(settings{"gradient_checkpointing": true})},
		"tensor and sharded": {4, sharded.with(settings{"tensor_parallel_size": 2})},
	}
	runs := distilRuns(t)
	for _, run := range []string{"teacher", "teacher with fewer rows", "Jensen-Shannon"} {
		for name, way := range ways {
			t.Run(run+"/"+name, func(t *testing.T) {
				compareLog(t, entries(t, succeedOn(t, way.ranks, runs[run].Settings.with(way.settings)).dir), runs[run].Log)
			})
		}
	}
}

// trainingOnly leaves a run with one graph.
var trainingOnly = settings{"micro_batch_size": 4, "eval_strategy": "no", "eval_steps": nil}

func TestDistillationOnADevice(t *testing.T) {
	changes := distilling(t, trainingOnly).with(settings{"device": tooltest.Device()})
	if _, err := plan.OpenDevice(site.Alone(1), configure(t, changes).settings, ""); err != nil {
		tooltest.Missing(t, err.Error())
	}
	log := distilRuns(t)["teacher"].Log
	compareLog(t, entries(t, succeed(t, changes).dir), log[1:len(log)-1])
}

func TestDistillationMakesTheStudentsLogitsOnce(t *testing.T) {
	for _, name := range []string{"teacher", "top tokens"} {
		program := planned(t, 1, distilRuns(t)[name].Settings.with(trainingOnly)).Program.Explain()
		if strings.Count(program, "DistilGrad(") != 1 || strings.Contains(program, "Distil(") || strings.Contains(program, "Softmax") {
			t.Errorf("the program of %q is:\n%s", name, program)
		}
	}
}

func TestATeacherIsPlannedForAndMayBeQuantized(t *testing.T) {
	forecastOf := func(changes settings) Forecast {
		return must(Plan(t.Context(), configure(t, distilling(t, changes)), Options{}))
	}
	alone, taught := forecastOf(settings{"kd_trainer": false, "kd_teacher_model": nil}), forecastOf(nil)
	if added := taught.Memory.Weights - alone.Memory.Weights; added != 4*taught.TeacherParameters || added == 0 {
		t.Errorf("a teacher of %d parameters adds %d bytes", taught.TeacherParameters, added)
	}
	large := copyOf(t, gemmaTeacher, "config.json", `"intermediate_size": 16`, `"intermediate_size": 1000000`)
	refusal := attemptWith(t, Options{MaxMemory: 1 << 20}, distilling(t, settings{"kd_teacher_model": large})).err
	wantError(t, refusal, "kd_teacher_load_in_4bit: true")
	want := distilRuns(t)["teacher"].Log[1]["kl"]
	for key, tolerance := range map[string]float64{"kd_teacher_load_in_8bit": 0.01, "kd_teacher_load_in_4bit": 0.1} {
		o := succeed(t, distilling(t, settings{key: true}))
		got := entries(t, o.dir)[1]["kl"].(float64)
		wantNear(t, "the divergence with "+key, got, want, tolerance)
		if got == want || o.forecast.Memory.Weights >= taught.Memory.Weights {
			t.Errorf("%s gives %v from %d bytes of weights", key, got, o.forecast.Memory.Weights)
		}
	}
}

// A model does not diverge from itself, whatever it does to its logits and however its weights ship.
func TestAModelOfAnyKindCanTeach(t *testing.T) {
	const families = "../internal/model/family/testdata/"
	for _, model := range []string{families + "cohere2", families + "qwen3_next", "../internal/format/packed/testdata/mxfp4"} {
		changes := settings{"base_model": model, "kd_trainer": true, "kd_teacher_model": model, "max_steps": 2}
		log := entries(t, succeed(t, changes.with(settings{"kd_ce_alpha": 1})).dir)
		if first, second := log[0]["kl"].(float64), log[1]["kl"].(float64); math.Abs(first) > 1e-6 || !(second > 1e-5) {
			t.Errorf("%s diverges from itself by %v, and by %v after a step", model, first, second)
		}
	}
}

func TestATeachersPaddingTokenMayBeCutOff(t *testing.T) {
	teacher := copyOf(t, gemmaTeacher, "config.json", `"pad_token_id": null`, `"pad_token_id": 33`)
	compareLog(t, entries(t, succeed(t, distilling(t, settings{"kd_teacher_model": teacher})).dir), distilRuns(t)["teacher"].Log)
}

func TestLayoutsMustSuitTheTeacherToo(t *testing.T) {
	teacher := copyOf(t, gemmaTeacher, "config.json", `"num_key_value_heads": 2`, `"num_key_value_heads": 1`)
	changes := distilling(t, settings{"kd_teacher_model": teacher, "micro_batch_size": 2})
	choices := must(planned(t, 2, changes).Search(t.Context(), plan.Footprint{}, 1<<40))
	for _, choice := range choices {
		if choice.Tensor > 1 {
			t.Errorf("%+v splits the teacher's one head", choice)
		}
	}
	if len(choices) == 0 {
		t.Error("no layout is found")
	}
	wantError(t, attemptOn(t, 2, 1, changes.with(settings{"tensor_parallel_size": 2})).err,
		"tensor_parallel_size: for the teacher, 2 does not divide")
}

func TestAnUnfitTeacherIsRefused(t *testing.T) {
	weightless := t.TempDir()
	check(t, copyFile(weightless, gemmaTeacher, "config.json"))
	own := copyOf(t, gemmaTeacher, "config.json", "", "")
	for want, changes := range map[string]settings{
		`kd_teacher_model: token 4 is "b" for base_model, but it is "B" for the teacher`: {
			"kd_teacher_model": copyOf(t, gemmaTeacher, "tokenizer.json", `"b"`, `"B"`),
		},
		`the run adds the token "<new>" as id 28, which the teacher does not have`: {"tokens": []string{"<new>"}},
		"the run adds tokens, and the teacher has no tokenizer": {
			"tokens": []string{"<new>"}, "kd_teacher_model": "testdata/llama/base",
		},
		"the teacher has 20 tokens, but the model that trains has 28": {
			"kd_teacher_model": copyOf(t, gemmaTeacher, "config.json", `"vocab_size": 34`, `"vocab_size": 20`),
		},
		"sequence_len: for the teacher, a row has 11 tokens, but the model has only 8 positions": {
			"kd_teacher_model": copyOf(t, "testdata/gpt2/base", "config.json", `"n_positions": 16`, `"n_positions": 8`),
		},
		"has no weights, so it has nothing to teach": {"kd_teacher_model": weightless},
		"is the folder of kd_teacher_model":          {"kd_teacher_model": own, "output_dir": own},
	} {
		wantError(t, attempt(t, 1, distilling(t, changes)).err, want)
	}
}

func TestDistillationResumesOnlyWithTheSameTeacher(t *testing.T) {
	whole := succeed(t, distilling(t, settings{"save_steps": 2}))
	resuming := distilling(t, settings{"resume_from_checkpoint": filepath.Join(whole.dir, "checkpoint-2")})
	moved := resuming.with(settings{"kd_teacher_model": copyOf(t, gemmaTeacher, "config.json", "", "")})
	if !sameBits(readWeights(t, succeed(t, moved).dir), readWeights(t, whole.dir)) {
		t.Error("the resumed run ends with other weights")
	}
	recapped := copyOf(t, gemmaTeacher, "config.json", `"final_logit_softcapping": 3.0`, `"final_logit_softcapping": 4.0`)
	for want, changes := range map[string]settings{
		"the content of kd_teacher_model was":       {"kd_teacher_model": "testdata/llama/base"},
		"the teacher's final_logit_softcapping was": {"kd_teacher_model": recapped},
		"the teacher's quantized weights was":       {"kd_teacher_load_in_8bit": true},
		"temperature 2 and is now":                  {"kd_temperature": 3},
	} {
		wantError(t, attempt(t, 1, resuming.with(changes)).err, "cannot resume", want)
	}
}

func TestEvaluateGivesTheDivergence(t *testing.T) {
	golden, teacher := distilRuns(t)["teacher with fewer rows"], alterModel(t, tensor.Float32, func(map[string]*tensor.Tensor) {})
	changes := golden.Settings.with(settings{"kd_teacher_model": teacher, "micro_batch_size": 4})
	cfg := configure(t, changes.with(settings{"output_dir": succeed(t, changes).dir}))
	got := must(Evaluate(t.Context(), cfg, Options{}, EvaluateOptions{}))[0]
	wantNear(t, "the base's divergence", got.Base.Measures["kl"], golden.Log[0]["eval_kl"], 1e-4)
	wantNear(t, "the tuned model's divergence", got.Tuned.Measures["kl"], golden.Log[len(golden.Log)-1]["eval_kl"], 1e-4)

	check(t, copyFile(teacher, "testdata/llama/trained", "model.safetensors"))
	_, err := Evaluate(t.Context(), cfg, Options{}, EvaluateOptions{})
	wantError(t, err, "is not the teacher as it was")
}

func TestAProgramsOwnObjectiveMayReadTheTeacher(t *testing.T) {
	own := objective.Objective{Name: "only the divergence", Means: func(b objective.Batch) objective.Means {
		return objective.Means{objective.Loss: {Of: graph.Scale(b.Divergence(2), 3), Per: objective.Answer}}
	}}
	run := func(changes settings) (string, error) {
		cfg := must(configure(t, changes).WithObjective(own))
		_, err := runOn(t.Context(), cfg, Options{Threads: 1}, durable.OS{})
		return cfg.settings.OutputDir, err
	}
	changes := distilling(t, nil)
	dir, err := run(changes)
	check(t, err)
	wantNear(t, "the first loss", entries(t, dir)[1]["loss"].(float64), 3*distilRuns(t)["teacher"].Log[1]["kl"], 1e-4)

	maps.DeleteFunc(changes, func(key string, _ any) bool { return strings.HasPrefix(key, "kd_") })
	_, err = run(changes)
	wantError(t, err, "Divergence", "the run has no teacher")
}
