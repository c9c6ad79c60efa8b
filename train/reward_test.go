package train

import (
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/objective"
)

// The files come from reference/reward_golden.py.
const (
	pairsGolden = "testdata/reward/pairs"
	stepsGolden = "testdata/reward/steps"
)

// rating returns the run that the golden files in dir record.
func rating(dir string) settings {
	run := settings{
		"base_model": filepath.Join(dir, "base"), "tokenizer_config": byteTokenizer, "sequence_len": 64,
		"datasets":  []settings{{"path": filepath.Join(dir, "rows.jsonl")}},
		"optimizer": "sgd", "learning_rate": 0.1, "max_grad_norm": 1, "warmup_steps": 0, "max_steps": 3, "micro_batch_size": 4,
	}
	if dir == stepsGolden {
		return run.with(settings{"process_reward_model": true})
	}
	return run.with(settings{"reward_model": true, "center_rewards_coefficient": 0.05})
}

func goldenAdapter(dir string) settings {
	return settings{"adapter": "lora", "lora_model_dir": filepath.Join(dir, "adapter")}
}

// languageBase returns the settings that start from a small untied Llama with weights of its own.
func languageBase(t *testing.T) settings {
	text := writeJSON(t, "text.jsonl", settings{"text": "tide"})
	dir := succeed(t, settings{
		"reinit_weights": true, "max_steps": 1, "tokenizer_config": byteTokenizer,
		"overrides_of_model_config": settings{"vocab_size": 257, "initializer_range": 0.2},
		"datasets":                  []settings{{"path": text, "type": "completion"}},
	}).dir
	return settings{"base_model": dir}
}

func TestRewardModelsFollowPyTorch(t *testing.T) {
	layouts := map[string]struct {
		ranks int
		settings
	}{
		"whole steps": {1, nil},
		"ZeRO-3":      {2, zero(3).with(settings{"micro_batch_size": 1, "gradient_accumulation_steps": 2})},
		"split":       {2, settings{"tensor_parallel_size": 2, "gradient_checkpointing": true}},
	}
	for _, dir := range []string{pairsGolden, stepsGolden} {
		logs := readJSON[map[string][]map[string]float64](t, dir, "golden.json")
		for part, changes := range map[string]settings{"full": nil, "lora": goldenAdapter(dir)} {
			for name, layout := range layouts {
				t.Run(filepath.Base(dir)+"/"+part+"/"+name, func(t *testing.T) {
					o := succeedOn(t, layout.ranks, rating(dir).with(changes).with(layout.settings))
					compareLog(t, entries(t, o.dir), logs[part])
					wantCloseWeights(t, o.dir, filepath.Join(dir, part+".safetensors"))
				})
			}
		}
	}
}

func TestANewHeadIsTheSameOnAnyLayout(t *testing.T) {
	base := languageBase(t)
	for dir, head := range map[string][]string{pairsGolden: {"score.weight"}, stepsGolden: {"score.bias", "score.weight"}} {
		run := rating(dir).with(base).with(unfreezing("model.layers.1"))
		alone := succeed(t, run).dir
		wantSameTraining(t, succeedOn(t, 4, run.with(fsdpByTP()).with(settings{"micro_batch_size": 2})).dir, alone)

		saved, before := readWeights(t, alone), readWeights(t, base["base_model"].(string))
		added := slices.DeleteFunc(slices.Sorted(maps.Keys(saved)), func(name string) bool { return before[name] != nil })
		if !slices.Equal(added, head) || saved["lm_head.weight"] != nil || durable.Exists(alone, assemble.GenerationFile) {
			t.Errorf("the saved model has %v, or a part of a language model", added)
		}
		untrained := readWeights(t, succeed(t, run.with(settings{"learning_rate": 0})).dir)
		if slices.Equal(untrained["score.weight"].Float32s(), saved["score.weight"].Float32s()) {
			t.Error("unfrozen_parameters froze the new head")
		}
	}
}

func TestRewardModelsResumeToTheSameBits(t *testing.T) {
	base := languageBase(t)
	for dir, part := range map[string]settings{pairsGolden: {"adapter": "lora", "lora_r": 2}, stepsGolden: nil} {
		run := resumable(t, rating(dir).with(base).with(part).with(settings{"optimizer": "adamw_torch", "learning_rate": 0.01}))
		stopAfter(t, 1, 1, run)
		wantSameBits(t, succeed(t, run).dir, succeed(t, elsewhere(t, run)).dir)
	}
}

// heldOutLoss returns the loss of the model that a choice picks.
func heldOutLoss(t *testing.T, run settings, choice ModelChoice) float64 {
	t.Helper()
	comparisons, err := Evaluate(t.Context(), configure(t, run), Options{}, EvaluateOptions{Model: choice})
	check(t, err)
	if choice.Base {
		return comparisons[0].Base.Loss
	}
	return comparisons[0].Tuned.Loss
}

func TestEveryFormOfARewardModelGivesTheLossOfItsRun(t *testing.T) {
	base := languageBase(t).with(settings{"val_set_size": 4, "save_steps": 3})
	withTokens := settings{
		"adapter": "lora", "lora_r": 2, "tokens": []string{"ab"}, "lora_modules_to_save": []string{"embed_tokens", "lm_head"},
	}
	for _, dir := range []string{pairsGolden, stepsGolden} {
		for name, part := range map[string]settings{"frozen": unfreezing("model.norm"), "adapter": withTokens} {
			t.Run(filepath.Base(dir)+"/"+name, func(t *testing.T) {
				run := elsewhere(t, rating(dir).with(base).with(part))
				o := succeed(t, run)
				first, last := o.evaluations[0].Loss, o.evaluations[len(o.evaluations)-1].Loss
				wantNear(t, "the base's loss", heldOutLoss(t, run, ModelChoice{Base: true}), first, 1e-5)
				folders := []string{o.dir, checkpointIn(o.dir, 3)}
				if part["adapter"] != nil {
					folders = append(folders, merge(t, run))
				}
				for _, folder := range folders {
					wantNear(t, "the loss of "+folder, heldOutLoss(t, run, ModelChoice{Checkpoint: folder}), last, 1e-5)
				}
			})
		}
	}
}

func TestAClassifierIsSavedAsTransformersAndPEFTLoadIt(t *testing.T) {
	run := elsewhere(t, rating(pairsGolden).with(languageBase(t)).with(settings{
		"adapter": "qlora", "load_in_4bit": true, "lora_r": 2, "lora_target_linear": true, "max_steps": 1,
		"special_tokens": settings{"pad_token": "<|endoftext|>"}, "tokens": []string{"<spare>"},
	}))
	o := succeed(t, run)
	wantWords(t, o.remarks, `pads with "<spare>"`, "num_labels=1 and pad_token_id=257")
	merged := merge(t, run)
	for file, want := range map[string]settings{
		filepath.Join(o.dir, peft.ConfigFile):          {"task_type": "SEQ_CLS", "modules_to_save": []any{"score"}},
		filepath.Join(o.dir, "tokenizer_config.json"):  {"pad_token": "<spare>"},
		filepath.Join(merged, "tokenizer_config.json"): {"pad_token": "<spare>"},
		filepath.Join(merged, "config.json"): {
			"architectures": []any{"LlamaForSequenceClassification"}, "id2label": map[string]any{"0": "LABEL_0"}, "pad_token_id": 257.0,
		},
	} {
		if got := readJSON[settings](t, file); !reflect.DeepEqual(got.with(want), got) {
			t.Errorf("%s holds %v, want %v", file, got, want)
		}
	}
}

func TestAPaddingTokenThatEndsNoRowIsKept(t *testing.T) {
	o := succeed(t, rating(pairsGolden).with(settings{
		"max_steps": 1, "special_tokens": settings{"pad_token": "<fill>"}, "tokens": []string{"<pad>"},
	}))
	if pad := readJSON[settings](t, o.dir, "config.json")["pad_token_id"]; pad != 257.0 {
		t.Errorf("pad_token_id is %v", pad)
	}
}

func TestALanguageModelsAdapterGoesOnAsAClassifiers(t *testing.T) {
	base := languageBase(t).with(settings{"adapter": "lora", "lora_r": 2, "max_steps": 1})
	text := []settings{{"path": writeJSON(t, "text.jsonl", settings{"text": "ebb"}), "type": "completion"}}
	first := succeed(t, base.with(settings{"datasets": text, "lora_modules_to_save": []string{"lm_head"}})).dir
	saved := readWeights(t, succeed(t, rating(pairsGolden).with(base).with(settings{"lora_model_dir": first})).dir)
	if saved["base_model.model.score.weight"] == nil || len(saved) != len(readWeights(t, first)) {
		t.Errorf("the adapter has %v", slices.Sorted(maps.Keys(saved)))
	}
}

func TestAFamilyWithoutAClassTrainsWithANotice(t *testing.T) {
	o := succeed(t, rating(stepsGolden).with(settings{
		"base_model": newBase(t, tokenizerCase(t, "llama3"), settings{"model_type": "olmo2"}), "max_steps": 1,
	}))
	wantWords(t, o.remarks, "transformers has no AutoModelForTokenClassification")
}

func TestAProgramsObjectiveReadsTheScores(t *testing.T) {
	of := func(rows objective.Rows, terms func(objective.Batch) graph.Value) objective.Objective {
		return objective.Objective{Name: "own", Rows: rows, Means: func(b objective.Batch) objective.Means {
			return objective.Means{objective.Loss: {Of: terms(b)}}
		}}
	}
	pairs := rating(pairsGolden)
	logs := must(runWith(t, of(objective.RatedPairs, objective.Batch.Scores), 1, pairs))
	golden := readJSON[map[string][]map[string]float64](t, pairsGolden, "golden.json")
	wantNear(t, "the sum of a pair's scores", logs[0].Loss, 2*golden["full"][0]["mean_reward"], 1e-5)

	for want, c := range map[string]struct {
		objective.Objective
		settings
	}{
		"predicts no token; use Scores": {of(objective.RatedPairs, objective.Batch.LogProbs), pairs},
		"needs rows that are Steps":     {of(objective.RatedPairs, objective.Batch.Classes), pairs},
		"the model is no classifier":    {of(objective.Texts, objective.Batch.Scores), nil},
		"the config's reward_model":     {of(objective.RatedPairs, objective.Batch.Scores), nil},
	} {
		_, err := runWith(t, c.Objective, 1, c.settings)
		wantError(t, err, want)
	}
}

func TestRefusalsOfClassifiers(t *testing.T) {
	pairs, steps, base := rating(pairsGolden), rating(stepsGolden), languageBase(t)
	for want, run := range map[string]settings{
		"train this one further, set reward_model: true": {"base_model": pairs["base_model"]},
		"set process_reward_model instead":               pairs.with(settings{"base_model": steps["base_model"]}),
		"num_labels: it is 3, but the head of":           steps.with(settings{"num_labels": 3}),
		"SEQ_CLS; set reward_model: true":                base.with(goldenAdapter(pairsGolden)),
		"the head has 2 labels, but num_labels is 3":     steps.with(goldenAdapter(stepsGolden)).with(settings{"num_labels": 3}),
	} {
		wantError(t, attempt(t, 1, run).err, want)
	}
	run := elsewhere(t, pairs.with(settings{"max_steps": 1}))
	succeed(t, run)
	_, err := NewGenerator(t.Context(), configure(t, run), Options{}, GeneratorOptions{})
	wantError(t, err, "so inference cannot use it", "shoal evaluate")
	_, err = Export(t.Context(), configure(t, run), Options{}, ExportOptions{})
	wantError(t, err, "so export cannot use it", "AutoModelForSequenceClassification")
}
