// Package examples_test builds the examples as a user would, in a module of their own, and runs them.
package examples_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoal/shoal/train"
)

const module = "github.com/shoal/shoal"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run returns what a command prints. Nothing may go to standard error, since the library prints nothing.
func run(t *testing.T, dir string, line ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), line[0], line[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	stdout, err := cmd.Output()
	if err != nil || stderr.Len() > 0 {
		t.Fatalf("%s: %v\n%s%s", line, err, stdout, &stderr)
	}
	return string(stdout)
}

// build copies an example into a new module, which cannot import shoal's internal packages, and returns its binary.
func build(t *testing.T, example string) string {
	t.Helper()
	dir, root := t.TempDir(), must(filepath.Abs(".."))
	check(t, os.CopyFS(dir, os.DirFS(example)))
	for _, name := range []string{"go.mod", "go.sum"} {
		check(t, os.WriteFile(filepath.Join(dir, name), must(os.ReadFile(filepath.Join(root, name))), 0o666))
	}
	run(t, dir, "go", "mod", "edit", "-module=example.com/user", "-require="+module+"@v0.0.0", "-replace="+module+"="+root)
	if imported := strings.Fields(run(t, dir, "go", "list", "-deps")); slices.Contains(imported, "os/signal") {
		t.Error("the library imports os/signal, but signals are its caller's")
	}
	run(t, dir, "go", "build", "-buildvcs=false", "-o", "example.exe")
	return filepath.Join(dir, "example.exe")
}

func numbers(text, pattern string) (list []float64) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		list = append(list, must(strconv.ParseFloat(match[1], 64)))
	}
	return list
}

// serveTinyModel has a Hub on loopback answer for every model with a tiny one.
func serveTinyModel(t *testing.T) {
	t.Helper()
	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_HUB_CACHE", "")
	t.Setenv("HF_HUB_OFFLINE", "")
	cfg := must(train.ParseConfig(`{base_model: ../internal/config/starter/files/from-scratch/tiny-llama, max_steps: 1,
  learning_rate: 1e-9, datasets: [{path: one.jsonl, type: completion}], save_strategy: "no",
  overrides_of_model_config: {num_hidden_layers: 1, initializer_range: 0.2}}`, map[string]string{"output_dir": t.TempDir()}))
	cfg = must(cfg.WithRows("one.jsonl", []map[string]string{{"text": "water"}}))
	dir := must(train.Run(t.Context(), cfg, train.Options{})).OutputDir

	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Repo-Commit", strings.Repeat("1", 40))
		content, err := os.ReadFile(filepath.Join(dir, path.Base(r.URL.Path)))
		if err != nil {
			w.Header().Set("X-Error-Code", "EntryNotFound")
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Etag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}))
	t.Cleanup(hub.Close)
	t.Setenv("HF_ENDPOINT", hub.URL)
}

func TestFinetune(t *testing.T) {
	binary, dir := build(t, "finetune"), t.TempDir()
	serveTinyModel(t)
	output := run(t, dir, binary)
	losses := numbers(output, `loss (\S+)`)
	if len(losses) < 2 || losses[len(losses)-1] > losses[0]/2 || strings.Count(output, "\n") != len(losses)+1 {
		t.Errorf("want a falling loss, and only the example's own lines:\n%s", output)
	}
	must(os.Stat(filepath.Join(dir, "out", "facts", "merged", "model.safetensors")))
}

func TestObjective(t *testing.T) {
	binary := build(t, "objective")
	serveTinyModel(t)
	output := run(t, t.TempDir(), binary)
	if chances := numbers(output, `token (\S+)`); len(chances) < 2 || chances[len(chances)-1] < 2*chances[0] {
		t.Errorf("want a rising chance:\n%s", output)
	}
}

func TestSharded(t *testing.T) {
	binary := build(t, "sharded")
	one, three := run(t, ".", binary), run(t, ".", binary, "-ranks", "3")
	want, got := numbers(one, `loss (\S+)`), numbers(three, `loss (\S+)`)
	near := func(a, b float64) bool { return math.Abs(a-b) <= 1e-4 }
	if !slices.EqualFunc(got, want, near) || len(got) < 2 || got[len(got)-1] > got[0]/20 {
		t.Errorf("want the same falling loss on one rank and three:\n%s%s", one, three)
	}
	if share := numbers(three, `holds (\d+)`)[0] / numbers(one, `holds (\d+)`)[0]; share > 0.4 {
		t.Errorf("one of three ranks holds %.2f of the state", share)
	}
}
