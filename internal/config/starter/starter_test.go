package starter

import (
	"encoding/json/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/config"
)

func TestEveryExampleLoadsWithoutRemark(t *testing.T) {
	columns := map[string][]string{
		"finetune": {"instruction", "output"}, "from-scratch": {"text"}, "dpo": {"messages", "chosen", "rejected"},
		"grpo": {"prompt", "answer"},
	}
	for name := range Examples {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			paths, err := Write(name, ".")
			if err != nil {
				t.Fatal(err)
			}
			cfg, err := config.Load(name+".yml", nil)
			if err != nil {
				t.Fatal(err)
			}
			if len(cfg.Notices)+len(cfg.Warnings) > 0 {
				t.Errorf("notices %q, warnings %q", cfg.Notices, cfg.Warnings)
			}
			for _, dataset := range cfg.Datasets {
				if !slices.Contains(paths, dataset.Path) {
					t.Errorf("%s is not among %q", dataset.Path, paths)
				}
				checkRows(t, dataset.Path, columns[name])
			}
		})
	}
}

// checkRows checks that the rows are distinct, so that none is both trained on and held out, and fill columns.
func checkRows(t *testing.T, path string, columns []string) {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	seen := map[string]bool{}
	for line := range strings.Lines(string(data)) {
		var row map[string]any
		err := json.Unmarshal([]byte(line), &row)
		if err != nil || seen[line] || slices.ContainsFunc(columns, func(c string) bool { return row[c] == nil || row[c] == "" }) {
			t.Errorf("%s: a bad or repeated row (%v): %s", path, err, line)
		}
		seen[line] = true
	}
}

func TestEveryFolderIsListed(t *testing.T) {
	folders, err := files.ReadDir("files")
	if err != nil || len(folders) != len(Examples) {
		t.Errorf("folders %v (%v), examples %v", folders, err, Examples)
	}
}

func TestWriteFillsInWhatIsMissing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	first, err := Write("from-scratch", dir)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Remove(first[0]); err != nil {
		t.Fatal(err)
	}
	if again, err := Write("from-scratch", dir); err != nil || !slices.Equal(again, first) {
		t.Errorf("got %q, %v; want %q", again, err, first)
	}
	if _, err := os.Stat(first[0]); err != nil {
		t.Error(err)
	}
}

func TestWriteKeepsAnEditedFileAndWritesNothing(t *testing.T) {
	dir := t.TempDir()
	wanted, err := contents("finetune", dir)
	if err != nil {
		t.Fatal(err)
	}
	last := wanted[len(wanted)-1]
	edited := string(last.data) + "seed: 1\n"
	if err := os.WriteFile(last.path, []byte(edited), 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := Write("finetune", dir); err == nil || !strings.Contains(err.Error(), last.path) {
		t.Errorf("got %v", err)
	}
	kept, _ := os.ReadFile(last.path)
	if entries, _ := os.ReadDir(dir); len(entries) != 1 || string(kept) != edited {
		t.Errorf("the folder holds %v, and the edited file %q", entries, kept)
	}
}

func TestUnknownNameListsTheExamples(t *testing.T) {
	const want = `unknown example "fine-tune" (the examples are dpo, finetune, from-scratch, grpo); did you mean finetune?`
	if _, err := Write("fine-tune", t.TempDir()); err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}
