package train

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// withText returns the settings of a small random model that has a tokenizer.
func withText(changes settings) settings {
	return settings{
		"base_model":                "../internal/config/starter/files/from-scratch/tiny-llama",
		"overrides_of_model_config": settings{"num_hidden_layers": 1, "intermediate_size": 16},
	}.with(changes)
}

// variedRows returns rows of 3 to 13 tokens.
func variedRows(count int) (rows []settings) {
	for i := range count {
		rows = append(rows, row(3+i*5%11, 2))
	}
	return rows
}

func TestPackedDocumentsDoNotSeeEachOther(t *testing.T) {
	b := row(6, 5)
	evaluate := func(rows ...settings) float64 {
		return succeed(t, settings{
			"test_datasets": dataOf(t, rows...), "sample_packing": true, "sequence_len": 32, "max_steps": 1,
		}).evaluations[0].Loss
	}
	for _, a := range []settings{row(9, 1), row(13, 1)} {
		wantNear(t, "the loss of B after A", (6*evaluate(a, b)-evaluate(a))/5, evaluate(b), 1e-5)
	}

	run := settings{"datasets": dataOf(t, row(9, 4), b, row(5, 5)), "sequence_len": 32, "max_steps": 2}
	packed := succeed(t, steady(run.with(settings{"sample_packing": true})))
	apart := succeed(t, steady(run.with(settings{"gradient_accumulation_steps": 3})))
	wantSameTraining(t, packed.dir, apart.dir)
}

func TestFiftyPackingsRunOnOneProgram(t *testing.T) {
	runPlanned(t, 50, planned(t, 1, settings{
		"datasets": dataOf(t, variedRows(200)...), "sample_packing": true, "sequence_len": 24, "max_steps": 50,
		"curriculum_sampling": false, "val_set_size": 9,
	}))
}

func TestPackedEpochsTakeEveryRowOnAnyLayout(t *testing.T) {
	// Three rows fill a pack, so an epoch is five packs: a step of four and a short one.
	run := steady(settings{
		"datasets": dataOf(t, slices.Repeat([]settings{row(5, 2), row(6, 3)}, 7)...), "sample_packing": true,
		"sequence_len": 9, "micro_batch_size": 2, "num_epochs": 4, "max_steps": 0, "gradient_accumulation_steps": 4,
	})
	one := succeed(t, run)
	f := one.forecast
	if f.Steps != 8 || f.Epochs != 4 || !f.Packed || f.BatchSize != 11 || f.Tokens != one.summary.Tokens {
		t.Errorf("forecast %+v, summary %+v", f, one.summary)
	}
	wantSameTraining(t, succeedOn(t, 2, run.with(settings{"gradient_accumulation_steps": 2})).dir, one.dir)
}

func TestOtherPacksCannotResume(t *testing.T) {
	run := resumable(t, settings{
		"datasets": dataOf(t, variedRows(20)...), "sample_packing": true, "sequence_len": 16, "micro_batch_size": 2,
	})
	dir := stopAfter(t, 3, 1, run)
	halved := run.with(settings{"micro_batch_size": 1, "gradient_accumulation_steps": 2})
	wantError(t, attempt(t, 1, halved).err, "sample_packing was micro_batch_size 2 times sequence_len 16")
	succeed(t, run)
	wantSameBits(t, dir, succeed(t, elsewhere(t, run)).dir)
}

func TestEachTestSetHasItsLoss(t *testing.T) {
	sets := []settings{
		{"path": writeJSON(t, "few.jsonl", row(4, 1))}, {"path": writeJSON(t, "more.jsonl", row(7, 6), row(9, 3))},
	}
	alone := succeed(t, settings{"test_datasets": sets[1:], "max_steps": 1}).evaluations[0]
	o := succeedOn(t, 2, settings{"test_datasets": sets, "max_steps": 1})
	first := entries(t, o.dir)[0]
	few, more := first["eval_few_loss"].(float64), first["eval_more_loss"].(float64)
	wantNear(t, "eval_more_loss", more, alone.Loss, 1e-6)
	wantNear(t, "eval_loss", first["eval_loss"].(float64), (few+9*more)/10, 1e-9)

	heldOut := settings{"val_set_size": 2, "max_steps": 1}
	both := succeed(t, heldOut.with(settings{"test_datasets": sets})).evaluations[0]
	wantNear(t, "eval_loss beside test sets", both.Loss, succeed(t, heldOut).evaluations[0].Loss, 1e-6)
}

func TestPretrainingReadsWhatItsStepsNeed(t *testing.T) {
	var texts []any
	for i := range 40 {
		texts = append(texts, settings{"text": fmt.Sprint("the heron ", i)})
	}
	path := writeJSON(t, "texts.jsonl", append(texts, "a row that is never reached")...)
	run := withText(settings{"datasets": nil, "pretraining_dataset": path, "max_steps": 3, "micro_batch_size": 2})
	f := succeedOn(t, 2, run).forecast
	if f.Rows != 12 || f.Steps != 3 || f.Epochs != 1 {
		t.Errorf("got %+v", f)
	}
	if d := must(Preprocess(t.Context(), configure(t, run), Options{Ranks: 2})); d.Splits[0].Rows != f.Rows {
		t.Errorf("preprocessing made %d rows", d.Splits[0].Rows)
	}
}

func TestTheModelIsSavedWithTheTemplateInUse(t *testing.T) {
	const template = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
	base := t.TempDir()
	check(t, os.CopyFS(base, os.DirFS(withText(nil)["base_model"].(string))))
	own := readJSON[settings](t, base, "tokenizer_config.json").with(settings{"chat_template": "{{ messages }}"})
	check(t, os.Rename(writeJSON(t, "edited", own), filepath.Join(base, "tokenizer_config.json")))

	talk := settings{"messages": []settings{{"role": "user", "content": "hi"}, {"role": "assistant", "content": "ho"}}}
	run := withText(settings{
		"base_model": base, "chat_template_jinja": template, "max_steps": 1,
		"datasets": []settings{{"path": writeJSON(t, "talks.jsonl", talk), "type": "chat_template"}},
	})
	dir := succeed(t, run).dir
	saved := string(must(os.ReadFile(filepath.Join(dir, "chat_template.jinja"))))
	inConfig := readJSON[settings](t, dir, "tokenizer_config.json")["chat_template"]
	if !strings.HasSuffix(saved, template) || inConfig != saved {
		t.Errorf("the saved template is %q", saved)
	}
	firstRow := func(run settings) []int32 {
		ids, labels := must(Preprocess(t.Context(), configure(t, run), Options{})).Splits[0].Row(0)
		return append(ids, labels...)
	}
	served := run.with(settings{"base_model": dir, "chat_template_jinja": nil})
	if got, want := firstRow(served), firstRow(run); !slices.Equal(got, want) {
		t.Errorf("the saved model makes the row %v, want %v", got, want)
	}
}
