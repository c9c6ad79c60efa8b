package train

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/run/outdir"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/provenance"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/tensor"
)

// distinctRows returns that many rows, no two of which are alike.
func distinctRows(n int) (rows []settings) {
	for i := range n {
		rows = append(rows, row(4+i, 3))
	}
	return rows
}

func scored(t *testing.T, run settings, flags map[string]string) (sets []Comparison, remarks string, err error) {
	t.Helper()
	remark := func(message string) { remarks += message + "\n" }
	options := Options{Threads: 1, Callbacks: Callbacks{Notice: remark, Warning: remark}}
	sets, err = Evaluate(t.Context(), must(LoadConfig(writeConfig(t, run), flags)), options, EvaluateOptions{})
	return sets, remarks, err
}

// wantValidationLoss checks that evaluate finds the loss that training last did.
func wantValidationLoss(t *testing.T, want float64, run settings, flags map[string]string) (remarks string) {
	t.Helper()
	sets, remarks, err := scored(t, run, flags)
	check(t, err)
	if sets[0].Name != "validation" {
		t.Fatalf("the sets are %+v: %s", sets, remarks)
	}
	wantNear(t, "the validation loss", sets[0].Tuned.Loss, want, 1e-5)
	return remarks
}

func (o *outcome) lastEvaluation() float64 { return o.evaluations[len(o.evaluations)-1].Loss }

func TestEvaluateScoresOnlyTheRowsThatTheRunHeldOut(t *testing.T) {
	rows := distinctRows(12)
	data := dataOf(t, rows...)
	run := settings{
		"datasets": data, "val_set_size": 4, "shuffle_merged_datasets": true, "curriculum_sampling": false, "output_dir": t.TempDir(),
	}
	want := succeed(t, run).lastEvaluation()
	rewrite := func(rows ...settings) {
		check(t, os.Rename(writeJSON(t, "rows.jsonl", rows...), data[0]["path"].(string)))
	}

	edited := run.with(settings{"seed": 1, "val_set_size": 6, "datasets": dataOf(t, row(5, 2))})
	wantWords(t, wantValidationLoss(t, want, edited, nil), "datasets, val_set_size, seed")
	wantValidationLoss(t, want, run, map[string]string{"seed": "1", "val_set_size": "7"})
	slices.Reverse(rows)
	rewrite(append(rows, row(30, 2))...)
	wantValidationLoss(t, want, run, nil)

	rewrite(append(rows[:3:3], row(31, 2), row(32, 2))...)
	_, _, err := scored(t, run, nil)
	wantError(t, err, "the data has changed", "of the 4 rows that training held out", "--val-set-size 0")
	if sets, _, err := scored(t, run, map[string]string{"val_set_size": "0"}); err != nil || sets[0].Name != "train" {
		t.Errorf("got %+v, %v", sets, err)
	}

	check(t, os.Remove(data[0]["path"].(string)))
	wantValidationLoss(t, want, run.with(settings{"datasets": dataOf(t, rows...)}), nil)
}

func TestTrainedRowsAreNeverCalledValidation(t *testing.T) {
	run := settings{"max_steps": 1, "output_dir": t.TempDir()}
	succeed(t, run)
	sets, remarks, err := scored(t, run, map[string]string{"val_set_size": "2"})
	wantWords(t, remarks, "no row is known to have been held out")
	if err != nil || len(sets) != 1 || sets[0].Name != "train" || sets[0].Rows != 14+3 {
		t.Errorf("got %+v, %v", sets, err)
	}
}

func TestEvaluateReadsAsMuchOfACorpusAsTheRunDid(t *testing.T) {
	var rows []settings
	for i := range 40 {
		rows = append(rows, settings{"text": strings.Repeat("ab", i+1)})
	}
	run := adapterOnText(t).with(settings{
		"datasets": nil, "pretraining_dataset": writeJSON(t, "rows.jsonl", rows...), "val_set_size": 2, "micro_batch_size": 2,
	})
	wantValidationLoss(t, succeedOn(t, 3, run).lastEvaluation(), run, nil)
}

func TestLaterVerbsUseTheAdapterThatWasJustTrained(t *testing.T) {
	run := withLoRA(settings{"max_steps": 2, "val_set_size": 2, "save_steps": 1, "eval_steps": 1})
	first := succeed(t, run)
	run["output_dir"] = t.TempDir()
	second := succeed(t, run.with(settings{"lora_model_dir": first.dir}))
	wantValidationLoss(t, second.lastEvaluation(), run.with(settings{"lora_model_dir": first.dir}), nil)
	wantValidationLoss(t, second.lastEvaluation(), run, map[string]string{"lora_model_dir": first.dir})
	merged := merge(t, run.with(settings{"lora_model_dir": first.dir}))
	wantValidationLoss(t, second.lastEvaluation(), run.with(settings{"output_dir": merged}), nil)

	// The key is left over even if the first adapter has moved, but one of the run's checkpoints is meant.
	moved := filepath.Join(t.TempDir(), "moved")
	check(t, os.CopyFS(moved, os.DirFS(first.dir)))
	wantWords(t, wantValidationLoss(t, second.lastEvaluation(), run.with(settings{"lora_model_dir": moved}), nil), "and not "+moved)
	wantValidationLoss(t, second.evaluations[1].Loss, run.with(settings{"lora_model_dir": checkpointIn(second.dir, 1)}), nil)

	// An adapter that the run did not start from is one that the user asks for.
	run["output_dir"] = first.dir
	wantValidationLoss(t, second.lastEvaluation(), run, map[string]string{"lora_model_dir": second.dir})
}

func TestLaterVerbsUseTheRunsOwnBase(t *testing.T) {
	double := func(w map[string]*tensor.Tensor) { w["model.norm.weight"].Float32s()[0] *= 2 }
	base := alterModel(t, tensor.Float32, double)
	run := settings{"max_steps": 2, "val_set_size": 2, "output_dir": t.TempDir()}
	want := succeed(t, withLoRA(run).with(settings{"base_model": base})).lastEvaluation()
	wantWords(t, wantValidationLoss(t, want, run, nil), "base_model, adapter")

	config := filepath.Join(base, "config.json")
	edited := readJSON[settings](t, config).with(settings{"rms_norm_eps": 0.5})
	check(t, os.Rename(writeJSON(t, "config.json", edited), config))
	_, err := MergeLoRA(t.Context(), configure(t, run), Options{})
	wantError(t, err, base+" is not the base model as it was", "rms_norm_eps", "--base-model")

	check(t, os.RemoveAll(base))
	_, _, err = scored(t, run, nil)
	wantError(t, err, tinyLlama+" is not the base model as it was", "the content of base_model")
	copied := alterModel(t, tensor.Float32, double)
	wantValidationLoss(t, want, run, map[string]string{"base_model": copied})
	wantValidationLoss(t, want, run.with(settings{"base_model": copied}), nil)
}

func TestAProjectMayMoveAndBeUsedFromAnyFolder(t *testing.T) {
	project, moved := t.TempDir(), filepath.Join(t.TempDir(), "moved")
	check(t, os.CopyFS(filepath.Join(project, "base"), os.DirFS(tinyLlama)))
	check(t, copyFile(project, "testdata", "rows.jsonl"))
	t.Chdir(project)
	run := withLoRA(settings{
		"base_model": "base", "datasets": []settings{{"path": "rows.jsonl"}}, "output_dir": "out", "max_steps": 1, "val_set_size": 2,
	})
	want := succeed(t, run).lastEvaluation()
	t.Chdir(t.TempDir())
	check(t, os.Rename(project, moved))
	wantValidationLoss(t, want, run.with(settings{"output_dir": filepath.Join(moved, "out")}), nil)
}

// link makes a symbolic link, where the system allows it.
func link(t *testing.T, target, name string) string {
	t.Helper()
	if err := os.Symlink(target, name); err != nil {
		t.Skip(err)
	}
	return name
}

func TestAFolderIsTheSameThroughALink(t *testing.T) {
	project, far := t.TempDir(), filepath.Join(t.TempDir(), "far", "away")
	check(t, os.MkdirAll(far, 0o777))
	check(t, os.CopyFS(filepath.Join(project, "base"), os.DirFS(tinyLlama)))
	check(t, copyFile(project, "testdata", "rows.jsonl"))
	t.Chdir(project)
	run := withLoRA(settings{
		"base_model": "base", "datasets": []settings{{"path": "rows.jsonl"}}, "max_steps": 1, "val_set_size": 2,
		"output_dir": link(t, far, "out"),
	})
	want := succeed(t, run).lastEvaluation()
	t.Chdir(t.TempDir())
	run["output_dir"] = far
	wantValidationLoss(t, want, run, nil)

	// A folder that has gone is not looked for on the Hub.
	t.Setenv("HF_HUB_OFFLINE", "1")
	check(t, os.RemoveAll(filepath.Join(project, "base")))
	_, _, err := scored(t, run, nil)
	wantError(t, err, filepath.Join(filepath.Base(project), "base"))
}

// datedRun returns the settings of a run whose template, in a file, shows the date.
func datedRun(t *testing.T) settings {
	template := filepath.Join(t.TempDir(), "dated.jinja")
	check(t, os.WriteFile(template, []byte(`{{ strftime_now("%d %b %Y") }}`+
		`{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}`+
		`{% if add_generation_prompt %}[assistant]{% endif %}`), 0o666))
	var rows []settings
	for _, answer := range []string{"High.", "Low.", "Rising."} {
		turns := []settings{{"role": "user", "content": "Tide?"}, {"role": "assistant", "content": answer}}
		rows = append(rows, settings{"messages": turns})
	}
	return adapterOnText(t).with(settings{
		"datasets":            []settings{{"path": writeJSON(t, "rows.jsonl", rows...), "type": "chat_template"}},
		"chat_template_jinja": template, "val_set_size": 1,
	})
}

func TestARunKeepsItsTemplateAndItsFirstDate(t *testing.T) {
	run := datedRun(t)
	then := time.Date(2021, time.March, 4, 23, 59, 0, 0, time.Local)
	p := admitted(t, must(plan.New(t.Context(), site.Alone(1), configure(t, run).settings.WithDate(then), "")))
	must(p.run(t.Context(), comm.Alone()))
	check(t, p.close())
	p.closers = nil

	run["auto_resume_from_checkpoints"] = true
	wantWords(t, succeed(t, run).remarks, "already finished")
	longer := succeed(t, run.with(settings{"max_steps": 3}))
	wantWords(t, longer.remarks, "after step 2", "max_steps was 2 and is now 3")

	check(t, os.WriteFile(run["chat_template_jinja"].(string), []byte("{{ messages }}"), 0o666))
	for _, today := range []settings{run, run.with(settings{"chat_template_jinja": nil, "chat_template": "chatml"})} {
		wantValidationLoss(t, longer.lastEvaluation(), today, nil)
		g := must(NewGenerator(t.Context(), configure(t, today), Options{}, GeneratorOptions{ContextLength: 8}))
		wantWords(t, must(g.Prompt([]Message{{"user", "Tide?"}})), "04 Mar 2021[user]Tide?")
		check(t, g.Close())
	}
}

func TestTheRecordHasNoSecrets(t *testing.T) {
	const secret = "hf_abcdefghijklmnopqrstuvwxyz"
	run := datedRun(t).with(settings{
		"chat_template_kwargs": settings{"api_key": secret[3:], "note": secret}, "wandb_project": "p",
		"mlflow_tracking_uri": "https://me:" + secret[3:] + "@tracker.invalid",
	})
	o := succeed(t, run)
	for _, dir := range []string{o.dir, checkpointIn(o.dir, 2)} {
		text := string(must(os.ReadFile(filepath.Join(dir, provenance.File))))
		wantWords(t, text, `"learning_rate": "0.01"`, `"weight_decay": "0"`, "strftime_now")
		if strings.Contains(text, secret[3:]) {
			t.Errorf("the secret is in %s", text)
		}
	}
	wantValidationLoss(t, o.lastEvaluation(), run.with(settings{"output_dir": o.dir}), nil)

	// Neither the masked value nor another one is the run's.
	for _, kwargs := range []any{nil, settings{"note": "other"}} {
		_, _, err := scored(t, run.with(settings{"output_dir": o.dir, "chat_template_kwargs": kwargs}), nil)
		wantError(t, err, "looked like a credential", "--chat-template-kwargs")
	}
}

func TestAnAdapterIsSavedWithABaseThatExistsNowhereElse(t *testing.T) {
	for name, c := range map[string]struct {
		changes settings
		hasBase bool
	}{
		"random":   {settings{"reinit_weights": true, "seed": 3}, true},
		"override": {settings{"overrides_of_model_config": settings{"rms_norm_eps": 0.5}}, true},
		"dropout":  {settings{"overrides_of_model_config": settings{"attention_dropout": 0.1, "num_hidden_layers": 2}}, false},
	} {
		plain := withLoRA(settings{"max_steps": 2, "val_set_size": 2})
		o := succeed(t, plain.with(c.changes))
		named := readJSON[settings](t, o.dir, peft.ConfigFile)["base_model_name_or_path"]
		if (named == filepath.Join(o.dir, weights.BaseFolder)) != c.hasBase {
			t.Errorf("%s: the adapter names %v", name, named)
		}
		reloaded := succeed(t, plain.with(settings{"base_model": named, "lora_model_dir": o.dir}))
		wantNear(t, name+": the loss on the base that the adapter names", reloaded.evaluations[0].Loss, o.lastEvaluation(), 1e-5)
		wantValidationLoss(t, o.lastEvaluation(), plain.with(settings{"output_dir": o.dir}), map[string]string{"seed": "9"})

		succeed(t, plain.with(settings{"output_dir": o.dir, "overwrite_output_dir": true}))
		if durable.Exists(o.dir, weights.BaseFolder) {
			t.Errorf("%s: the base outlived its adapter", name)
		}
	}
}

func TestResumingWithChangedRowsTakesAFlag(t *testing.T) {
	rows := distinctRows(8)
	run := resumable(t, settings{"datasets": dataOf(t, rows...), "val_set_size": 2, "shuffle_merged_datasets": false})
	stopAfter(t, 3, 1, run)
	run["datasets"] = dataOf(t, append(rows[1:], rows[0])...)
	wantError(t, attempt(t, 1, run).err, "the training data was 6 rows", "--resume-with-changed-rows")

	run["resume_with_changed_rows"] = true
	wantError(t, attempt(t, 1, run.with(settings{"seed": 1})).err, "seed was 42")
	wantWords(t, succeed(t, run).remarks, "after step 3", "1 of the 2 validation rows may have been trained on")
	if sets, _, err := scored(t, run, nil); err != nil || sets[0].Rows != 1 {
		t.Errorf("got %+v, %v; want the one row that was never trained", sets, err)
	}
}

// testdata/outputs/v1 is what the first release left of this run. Never change it.
func firstReleaseRun(t *testing.T) settings {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/outputs/v1")))
	return settings{
		"output_dir": dir, "shuffle_merged_datasets": nil, "adapter": "lora", "lora_r": 1, "max_steps": 2, "val_set_size": 3, "seed": 5,
	}
}

func TestAFolderOfTheFirstReleaseIsEvaluated(t *testing.T) {
	run := firstReleaseRun(t)
	log := entries(t, run["output_dir"].(string))
	want := log[len(log)-1]["eval_loss"].(float64)
	wantValidationLoss(t, want, run, nil)
	wantValidationLoss(t, want, run.with(settings{"seed": 6}), nil)

	other := alterModel(t, tensor.Float32, func(w map[string]*tensor.Tensor) { w["model.norm.weight"].Float32s()[0]++ })
	_, _, err := scored(t, run.with(settings{"base_model": other}), nil)
	wantError(t, err, "not the base model as it was")

	data := dataOf(t, distinctRows(12)...)
	check(t, os.Chtimes(data[0]["path"].(string), time.Time{}, time.Now().Add(time.Hour)))
	_, _, err = scored(t, run.with(settings{"datasets": data}), nil)
	wantError(t, err, "the data has changed")

	check(t, os.Chtimes(data[0]["path"].(string), time.Time{}, time.Now().Add(-time.Hour)))
	if sets, remarks, err := scored(t, run.with(settings{"datasets": data}), nil); err != nil || sets[0].Name != "train" {
		t.Errorf("got %+v, %v: %s", sets, err, remarks)
	}
}

func TestAFolderOfTheFirstReleaseResumesAndMerges(t *testing.T) {
	run := firstReleaseRun(t).with(settings{"auto_resume_from_checkpoints": true, "max_steps": 4, "learning_rate": 0.02})
	dir := run["output_dir"].(string)
	plant(t, dir, outdir.MergedFolder, "model.safetensors")
	merge(t, run)
	wantPlanted(t, dir, "set-aside/merged/model.safetensors")

	// That release shuffled the rows in spite of curriculum_sampling.
	wantError(t, attempt(t, 1, run).err, "earlier release", "--resume-with-changed-rows")
	o := succeed(t, run.with(settings{"resume_with_changed_rows": true}))
	wantWords(t, o.remarks, "after step 2", "was 2 steps long and is now 4", "was 0.01 and would now be 0.02")
	wantValidationLoss(t, o.lastEvaluation(), run, nil)
}

func TestAFolderOfTheFirstReleaseKeepsItsTemplateAndDate(t *testing.T) {
	run := datedRun(t)
	dir := succeed(t, run).dir
	check(t, os.Remove(filepath.Join(dir, provenance.File)))
	check(t, os.Chtimes(filepath.Join(dir, checkpoint.RunFile), time.Time{}, time.Date(2021, time.March, 4, 9, 0, 0, 0, time.Local)))

	today := run.with(settings{"chat_template_jinja": nil, "chat_template": "chatml"})
	g := must(NewGenerator(t.Context(), configure(t, today), Options{}, GeneratorOptions{ContextLength: 8}))
	wantWords(t, must(g.Prompt([]Message{{"user", "Tide?"}})), "04 Mar 2021[user]Tide?")
	check(t, g.Close())
}

func TestOverwritingAFolderOfTheFirstReleaseSetsItsMergeAndExportAside(t *testing.T) {
	run := firstReleaseRun(t).with(settings{"overwrite_output_dir": true})
	dir := run["output_dir"].(string)
	for _, name := range []string{"merged/config.json", "mine.gguf", "model-q8_0.gguf"} {
		plant(t, dir, name)
	}
	succeed(t, run)
	wantPlanted(t, dir, "mine.gguf", "set-aside/merged/config.json", "set-aside/model-q8_0.gguf")
}
