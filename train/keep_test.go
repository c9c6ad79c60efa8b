package train

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/run/outdir"
)

const plantedText = "someone's work"

// plant writes a file that shoal did not, and returns its path.
func plant(t *testing.T, path ...string) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(filepath.Join(path...)), 0o777))
	check(t, os.WriteFile(filepath.Join(path...), []byte(plantedText), 0o666))
	return filepath.Join(path...)
}

// wantPlanted checks the names of the files under dir that plant wrote.
func wantPlanted(t *testing.T, dir string, want ...string) {
	t.Helper()
	var got []string
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && string(must(os.ReadFile(filepath.Join(dir, name)))) == plantedText {
			got = append(got, name)
		}
		return err
	}))
	if !slices.Equal(got, want) {
		t.Errorf("the user's files are at %q, want %q", got, want)
	}
}

func TestOthersFilesAreRefusedOrSetAside(t *testing.T) {
	for _, name := range []string{
		"model.safetensors", "model-00001-of-00002.safetensors", "adapter_model.safetensors", "config.json", "tokenizer.json",
		"additional_chat_templates/rag.jinja", "report.html", "run.json", "metrics.jsonl", "trainer_state.json", "shoal.json",
		"checkpoint-7/optimizer.pt",
	} {
		run := withLoRA(settings{"max_steps": 1, "output_dir": t.TempDir()})
		dir := run["output_dir"].(string)
		plant(t, dir, name)
		wantError(t, attempt(t, 1, run).err, "output_dir", "--overwrite-output-dir")
		wantPlanted(t, dir, name)

		wantWords(t, succeed(t, run.with(settings{"overwrite_output_dir": true})).remarks, "set-aside")
		wantPlanted(t, dir, "set-aside/"+name)
	}
}

func TestFilesChangedOrAddedSinceARunSurviveTheNext(t *testing.T) {
	run := settings{"max_steps": 1, "output_dir": t.TempDir(), "overwrite_output_dir": true}
	dir := succeed(t, run).dir
	if remarks := succeed(t, run).remarks; durable.Exists(dir, outdir.AsideFolder) {
		t.Fatalf("shoal took its own files for the user's: %s", remarks)
	}
	for _, name := range []string{"checkpoint-1/notes.txt", "generation_config.json", "notes.txt", "report.html", "trace.json"} {
		plant(t, dir, name)
	}
	check(t, attemptWith(t, Options{Threads: 1, Profile: true}, run).err)
	plant(t, dir, "report.html")
	succeed(t, run)
	wantPlanted(t, dir, "notes.txt", "set-aside/2/report.html", "set-aside/checkpoint-1/notes.txt",
		"set-aside/generation_config.json", "set-aside/report.html", "set-aside/trace.json")
}

func TestAFileThatAppearsDuringTheRunCostsNeitherItNorTheModel(t *testing.T) {
	dir := t.TempDir()
	options := Options{Threads: 1, Callbacks: Callbacks{Step: func(Metrics) { plant(t, dir, "model.safetensors") }}}
	check(t, attemptWith(t, options, settings{"max_steps": 1, "output_dir": dir}).err)
	wantPlanted(t, dir, "set-aside/model.safetensors")
	if len(readWeights(t, dir)) == 0 {
		t.Error("no model was saved")
	}
}

func TestAnInputIsNeverReplaced(t *testing.T) {
	run := withLoRA(settings{"max_steps": 1, "output_dir": t.TempDir(), "overwrite_output_dir": true})
	dir, merged := succeed(t, run).dir, merge(t, run)
	rows, linked := filepath.Join(checkpointIn(dir, 1), "rows.jsonl"), filepath.Join(t.TempDir(), "link.jsonl")
	check(t, copyFile(filepath.Dir(rows), "testdata", "rows.jsonl"))
	check(t, os.Rename(writeJSON(t, "rows.jsonl", row(5, 2)), filepath.Join(dir, "metrics.jsonl")))
	inputs := []settings{
		{"datasets": []settings{{"path": rows}}},
		{"test_datasets": []settings{{"path": filepath.Join(dir, "m*.jsonl")}}},
		{"base_model": merged},
	}
	if os.Symlink(rows, linked) == nil {
		inputs = append(inputs, settings{"datasets": []settings{{"path": linked}}})
	}
	for _, input := range inputs {
		wantError(t, attempt(t, 1, run.with(input)).err, "would be lost, but it is read as", "another folder")
	}
}

func TestADumpReplacesOnlyAnEarlierDump(t *testing.T) {
	path := filepath.Join(t.TempDir(), "dump.jsonl")
	dump := func(cfg *Config, path string) error {
		return Dump(t.Context(), cfg, Options{}, must(Preprocess(t.Context(), cfg, Options{})), path)
	}
	rows := dataOf(t, row(3, 1))
	file := writeConfig(t, settings{"datasets": rows})
	cfg := must(LoadConfig(file, nil))
	check(t, dump(configure(t, nil), path))
	check(t, dump(cfg, path))
	if got, want := string(must(os.ReadFile(path))), `{"input_ids":[3,10,17],"labels":[-100,-100,17]}`+"\n"; got != want {
		t.Errorf("the dump is %s, want %s", got, want)
	}
	wantError(t, dump(cfg, rows[0]["path"].(string)), "read as a data set")
	wantError(t, dump(cfg, file), "read as the config")
	wantError(t, dump(configure(t, settings{"datasets": []settings{{"path": path}}}), path), "read as a data set")
	wantError(t, dump(cfg, plant(t, path)), "not an earlier dump")
	wantPlanted(t, filepath.Dir(path), "dump.jsonl")

	target := filepath.Join(t.TempDir(), "target.jsonl")
	for _, path := range []string{link(t, target, target+".link"), target + ".link", target} {
		check(t, dump(cfg, path))
	}
}

func TestAMergeReplacesOnlyAnEarlierMerge(t *testing.T) {
	run := withLoRA(settings{"max_steps": 1, "output_dir": t.TempDir()})
	dir := succeed(t, run).dir
	other := succeed(t, settings{"max_steps": 1, "output_dir": filepath.Join(dir, outdir.MergedFolder)}).dir
	want := readWeights(t, other)
	_, err := MergeLoRA(t.Context(), configure(t, run), Options{})
	wantError(t, err, "shoal did not write", "--overwrite-output-dir")

	merge(t, run.with(settings{"overwrite_output_dir": true}))
	merge(t, run)
	if !sameBits(readWeights(t, filepath.Join(dir, outdir.AsideFolder, outdir.MergedFolder)), want) {
		t.Error("the other model was not kept")
	}
}

// adapterOnText returns the settings of an adapter on a model that can be exported.
func adapterOnText(t *testing.T) settings {
	rows := writeJSON(t, "rows.jsonl", settings{"text": "The tide is high."}, settings{"text": "The wind is low."})
	return withLoRA(settings{
		"base_model": textModel, "datasets": []settings{{"path": rows, "type": "completion"}},
		"max_steps": 2, "save_steps": 1, "output_dir": t.TempDir(),
	})
}

func TestExportsKeepApartAndGoWithTheirModel(t *testing.T) {
	run := adapterOnText(t)
	dir := succeed(t, run).dir
	write := func(which ExportOptions) (Exported, error) {
		return Export(t.Context(), configure(t, run), Options{}, which)
	}
	first := ModelChoice{Checkpoint: checkpointIn(dir, 1)}
	var files []string
	for _, which := range []ExportOptions{
		{}, {Model: first}, {Model: ModelChoice{Base: true}}, {Model: first, Path: filepath.Join(dir, "early.gguf")}, {},
	} {
		e := must(write(which))
		files = append(files, filepath.Base(e.GGUF), filepath.Base(e.Modelfile))
	}
	if want := []string{
		"model-f16.gguf", "Modelfile", "checkpoint-1-f16.gguf", "checkpoint-1-f16.gguf.Modelfile",
		"base-f16.gguf", "base-f16.gguf.Modelfile", "early.gguf", "early.gguf.Modelfile", "model-f16.gguf", "Modelfile",
	}; !slices.Equal(files, want) {
		t.Errorf("the files are %q, want %q", files, want)
	}

	copied := t.TempDir()
	check(t, copyFile(copied, dir, "early.gguf"))
	for _, path := range []string{filepath.Join(copied, "early.gguf"), filepath.Join(dir, peft.WeightsFile)} {
		_, err := write(ExportOptions{Path: path})
		wantError(t, err, path+" would be lost")
	}

	merge(t, run)
	plant(t, dir, "early.gguf")
	longer := succeed(t, run.with(settings{"max_steps": 3, "auto_resume_from_checkpoints": true}))
	wantWords(t, longer.remarks, "is newer than", "export it again")
	succeed(t, run.with(settings{"overwrite_output_dir": true}))
	for _, name := range append(files, outdir.MergedFolder) {
		if name != "early.gguf" && durable.Exists(dir, name) {
			t.Errorf("%s outlived its model", name)
		}
	}
	wantPlanted(t, dir, "early.gguf")
}

func TestAnExportIsKnownThroughALink(t *testing.T) {
	run := adapterOnText(t)
	dir := succeed(t, run).dir
	for _, folder := range []string{link(t, dir, filepath.Join(t.TempDir(), "link")), dir} {
		_, err := Export(t.Context(), configure(t, run), Options{}, ExportOptions{Path: filepath.Join(folder, "tide.gguf")})
		check(t, err)
	}
}
