package train

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/internal/run/task"
	"github.com/shoal/shoal/reward"
)

var slight = settings{"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64}

// quiz returns rows whose answers are a letter from the key, and then always the same words.
func quiz(t *testing.T, key string) []settings {
	var rows []settings
	for i, letter := range key {
		rows = append(rows, settings{"instruction": fmt.Sprint("?", i), "output": fmt.Sprintf("%c, <b>sir", letter), "number": i})
	}
	return []settings{{"path": writeJSON(t, key+".jsonl", rows...), "type": settings{"no_input_format": ">{instruction}"}}}
}

// quizzed trains on one key, and is tested on that and on another.
func quizzed(t *testing.T) settings {
	return settings{
		"base_model": textModel, "overrides_of_model_config": slight, "output_dir": t.TempDir(),
		"datasets": quiz(t, "xyz"), "test_datasets": slices.Concat(quiz(t, "xyz"), quiz(t, "yzx")),
		"micro_batch_size": 3, "max_steps": 80, "learning_rate": 0.005, "logging_steps": 1000, "eval_steps": 1000,
		"save_strategy": "no",
	}
}

func readSheet(t *testing.T, path ...string) (sheet task.Sheet) {
	t.Helper()
	for text := range bytes.Lines(must(os.ReadFile(filepath.Join(path...)))) {
		var line task.Line
		check(t, json.Unmarshal(text, &line))
		sheet = append(sheet, line)
	}
	return sheet
}

func TestAnswersShowWhatTokenAccuracyHides(t *testing.T) {
	changes := quizzed(t).with(settings{"eval_generate": true})
	o := succeed(t, changes)
	before, after := o.evaluations[0].Measures, o.evaluations[1].Measures
	if before["exact_match"] != 0 || after["xyz_exact_match"] != 1 || after["yzx_exact_match"] != 0 || after["exact_match"] != 0.5 {
		t.Errorf("the run measured %v, and then %v", before, after)
	}
	if log := history(t, o.dir); log[len(log)-2]["eval_xyz_exact_match"] != 1.0 {
		t.Errorf("the log is %v", log)
	}

	var left int64 = -1
	cfg, which := configure(t, changes), EvaluateOptions{Progress: func(done, total int64) { left = total - done }}
	sets := must(Evaluate(t.Context(), cfg, Options{}, which))
	right, wrong := sets[0].Tuned, sets[1].Tuned
	if right.Answers.Scores["exact_match"] != 1 || right.Answers.CutOff != 0 || sets[0].Base.Answers.Scores["exact_match"] != 0 {
		t.Errorf("the tuned model's answers are %+v, and the base's %+v", right.Answers, sets[0].Base.Answers)
	}
	if wrong.Accuracy < 0.8 || wrong.Answers.Scores["exact_match"] != 0 || left != 0 {
		t.Errorf("with another key, the accuracy is %v and the answers are %+v; %d tokens are left", wrong.Accuracy, wrong.Answers, left)
	}
	if durable.Exists(o.dir, "answers.jsonl") {
		t.Error("a file was written, although none was asked for")
	}

	t.Run("the files agree with inference", func(t *testing.T) {
		must(Evaluate(t.Context(), cfg, Options{}, EvaluateOptions{Save: true}))
		base := generator(t, cfg, GeneratorOptions{Model: ModelChoice{Base: true}})
		inRun := readSheet(t, o.dir, record.AnswersFile)
		for i, line := range readSheet(t, o.dir, "answers.jsonl") {
			want := must(base.Generate(t.Context(), Request{Messages: ask(fmt.Sprint("?", i%3)), MaxTokens: sets[0].MaxTokens}))
			if line.Base.Text != want.Text || inRun[i].Base.Text != want.Text || line.Base.CutOff == want.Ended ||
				line.Tuned.Text != inRun[i].Tuned.Text || (line.Tuned.Text == line.Expected) != (i < 3) {
				t.Errorf("line %d has %+v and %+v, but the base says %q", i+1, line.Base, line.Tuned, want.Text)
			}
		}
		report := string(must(os.ReadFile(filepath.Join(o.dir, record.ReportFile))))
		wantWords(t, report, "Tuned model", "x, &lt;b&gt;sir", "eval_xyz_exact_match")
	})
	t.Run("a user's file is kept", func(t *testing.T) {
		path, warnings := filepath.Join(o.dir, "answers.jsonl"), ""
		check(t, os.WriteFile(path, []byte("mine"), 0o666))
		options := Options{Callbacks: Callbacks{Warning: func(message string) { warnings += message }}}
		must(Evaluate(t.Context(), cfg, options, EvaluateOptions{Save: true}))
		_, err := Evaluate(t.Context(), cfg, Options{}, EvaluateOptions{AnswersFile: path})
		wantError(t, err, "would be lost")
		wantWords(t, warnings+string(must(os.ReadFile(path))), "the answers were not saved", "mine")
	})
	t.Run("some rows, cut off, with a reward", func(t *testing.T) {
		number := reward.Each("number", func(s reward.Sample) (float64, error) {
			text, _ := s.Column("number")
			return float64(text[0] - '0'), nil
		})
		cfg, notices := configure(t, changes.with(settings{"eval_generate_rows": 2, "eval_max_new_tokens": 3})), ""
		options := Options{Callbacks: Callbacks{Notice: func(message string) { notices += message }}}
		set := must(Evaluate(t.Context(), must(cfg.WithRewards(number)), options, EvaluateOptions{}))[0]
		if a := set.Tuned.Answers; set.Answered != 2 || a.CutOff != 2 || !maps.Equal(a.Scores, map[string]float64{"number": 1}) {
			t.Errorf("%d rows have the answers %+v", set.Answered, a)
		}
		wantWords(t, notices, "xyz: answers are generated for 2 of its 3 rows")
	})
}

func TestAnsweringChangesNoBitAndSurvivesAFailedReward(t *testing.T) {
	changes := quizzed(t).with(settings{
		"max_steps": 4, "eval_steps": 2, "eval_max_new_tokens": 4, "adapter": "lora", "lora_target_linear": true, "lora_dropout": 0.2,
	})
	want := readWeights(t, succeed(t, changes).dir)

	changes = changes.with(settings{"output_dir": t.TempDir(), "eval_generate": true, "auto_resume_from_checkpoints": true})
	dir, calls := changes["output_dir"].(string), 0
	run := func(failAfter int) error {
		flaky := reward.Func{Name: "flaky", Weight: 1, Score: func(_ context.Context, samples []reward.Sample) ([]float64, error) {
			if calls++; calls > failAfter {
				return nil, errors.New("broken")
			}
			return make([]float64, len(samples)), nil
		}}
		_, err := Run(t.Context(), must(configure(t, changes).WithRewards(flaky)), Options{Threads: 1})
		return err
	}
	wantError(t, run(1), "the evaluation at step 2", "flaky", "broken", "xyz.jsonl: line 1", "checkpoint-2")
	check(t, run(100))
	if !sameBits(readWeights(t, dir), want) {
		t.Error("the weights differ")
	}
	var steps []any
	for _, entry := range history(t, dir) {
		if _, scored := entry["eval_rewards/flaky/mean"]; scored {
			steps = append(steps, entry["step"])
		}
	}
	if line := readSheet(t, dir, record.AnswersFile)[0]; fmt.Sprint(steps) != "[0 2 4]" || *line.Base.Step != 0 || *line.Tuned.Step != 4 {
		t.Errorf("the steps %v were scored, and the first line is %+v", steps, line)
	}
}

func TestEveryLayoutGivesTheSameAnswers(t *testing.T) {
	answers := func(ranks int, layout settings) (texts []string) {
		changes := quizzed(t).with(settings{"max_steps": 1, "batch_size": 4, "micro_batch_size": 1, "eval_generate": true,
			"eval_max_new_tokens": 4, "test_datasets": quiz(t, "abcde")})
		for _, line := range readSheet(t, succeedOn(t, ranks, changes.with(layout)).dir, record.AnswersFile) {
			texts = append(texts, line.Base.Text+"|"+line.Tuned.Text)
		}
		return texts
	}
	want := answers(1, nil)
	got := answers(4, settings{"tensor_parallel_size": 2, "fsdp": "full_shard"})
	if !slices.Equal(got, want) || len(slices.Compact(slices.Clone(want))) < 2 {
		t.Errorf("got %s, want %s, which must differ", strings.Join(got, ", "), strings.Join(want, ", "))
	}
}

func TestHeldOutPromptsAreScoredByTheRunsRewards(t *testing.T) {
	var rows []settings
	for i := range 6 {
		rows = append(rows, settings{"prompt": fmt.Sprint(i, "?"), "number": i})
	}
	changes := settings{
		"base_model": textModel, "overrides_of_model_config": slight, "output_dir": t.TempDir(),
		"rl": "grpo", "datasets": dataOf(t, rows...), "val_set_size": 2, "micro_batch_size": 4, "max_steps": 2, "eval_steps": 2,
		"trl": settings{"num_generations": 4, "max_completion_length": 3},
	}
	sum := reward.Each("sum", func(s reward.Sample) (float64, error) {
		number, _ := s.Column("number")
		return float64(number[0]) + float64(slices.Max(s.CompletionIDs)), nil
	})
	cfg, last := must(configure(t, changes).WithRewards(sum)), Evaluation{}
	must(Run(t.Context(), cfg, Options{Threads: 1, Callbacks: Callbacks{Evaluate: func(e Evaluation) { last = e }}}))
	set := must(Evaluate(t.Context(), cfg, Options{Threads: 1}, EvaluateOptions{}))[0]
	if got := set.Tuned.Answers.Scores["sum"]; !last.NoLoss || got == 0 || got != last.Measures["reward"] || set.Answered != 2 {
		t.Errorf("the run measured %+v, and Evaluate %+v on %d rows", last, set.Tuned.Answers, set.Answered)
	}
	log := fmt.Sprint(history(t, cfg.settings.OutputDir), string(must(json.Marshal(set))))
	if !strings.Contains(log, "eval_rewards/sum/mean") || strings.Contains(log, "eval_loss") || strings.Contains(log, `"loss"`) {
		t.Errorf("there must be a reward and no loss in %s", log)
	}
}
