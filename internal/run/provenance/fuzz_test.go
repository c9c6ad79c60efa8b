package provenance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
)

// A downloaded folder may hold any record. It has a say in the model and the rows, but not in where shoal writes.
func FuzzRecord(f *testing.F) {
	for _, keys := range []string{
		`"base_model": "org/model", "datasets": "[{path: rows.jsonl, type: chat_template}]", "chat_template": "chatml"`,
		`"base_model": "base", "pretraining_dataset": "[{path: a}]", "max_steps": "9", "adapter": "qlora", "lora_r": "2"`,
		`"base_model": "base", "datasets": "[{path: a, data_files: [b]}]", "output_dir": "/", "dataset_prepared_path": "/"`,
		`"base_model": "&a [*a]", "datasets": "null", "tokens": "[\"<a>\"]", "overrides_of_model_config": "{a: 1}"`,
	} {
		f.Add(`{"version": 1, "settings": {}, "identity": {"seed": "7", "the global batch": "4 rows"}, "base_commit": "abc",
			"date": "2021-03-04T00:00:00Z", "held_out": "AAAAAAAAAAA=",
			"recipe": {"keys": {` + keys + `}, "paths": {"base": "../base"}, "template": "{{ messages }}"}}`)
	}
	f.Add(`{"version": 1, "identity": {}, "recipe": {"masked": ["datasets"], "template": "notes.txt"}}`)
	today, err := config.Parse("base_model: other\nlearning_rate: 1\ndatasets: [{path: other}]\noutput_dir: mine\n", nil)
	if err != nil {
		f.Fatal(err)
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(filepath.Join(dir, File), []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
		r, err := Read(dir)
		if err != nil {
			if !strings.Contains(err.Error(), File) {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		c, err := r.Config(site.Alone(1), today)
		if err != nil {
			return
		}
		if c.OutputDir != "mine" || c.OverwriteOutputDir || c.DatasetPreparedPath != today.DatasetPreparedPath {
			t.Errorf("the record changed where shoal writes: %+v", c)
		}
		if rows, err := r.RowsConfig(c); err == nil && (len(rows.Datasets) == 0 || rows.GradientAccumulationSteps < 1) {
			t.Errorf("there are no rows to read: %+v", rows)
		}
	})
}

func TestARecordMustBeARegularFile(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink(os.DevNull, filepath.Join(dir, File)); err != nil {
		t.Skip(err)
	}
	if _, err := Read(dir); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("got %v", err)
	}
}
