package python

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shoal/shoal/internal/base/tooltest"
)

// start runs a child that finds the source as the module user.
func start(t *testing.T, source string, o Options) *Process {
	t.Helper()
	tooltest.Need(t, "python3", "apt-get install python3")
	o.Folders, o.Timeout = []string{t.TempDir()}, time.Minute
	if err := os.WriteFile(filepath.Join(o.Folders[0], "user.py"), []byte(source), 0o666); err != nil {
		t.Fatal(err)
	}
	p, err := Start(context.Background(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

func scoreWith(p *Process, function string) (Rewarded, error) {
	return p.Score(context.Background(), RewardCall{
		Function: function, Arguments: map[string][]any{"completions": {"a"}}, State: map[string]any{}, Timeout: time.Minute,
	})
}

func TestUserCodeCannotReachTheProtocol(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("json.py", []byte("raise SystemExit"), 0o666); err != nil {
		t.Fatal(err)
	}
	var printed bytes.Buffer
	p := start(t, `
import os, sys
print("at import")
def noisy(completions):
    os.write(1, b'{"result": {"scores": ["9"]}}\n')
    return [len(sys.stdin.read())]
`, Options{Stderr: &printed})
	got, err := scoreWith(p, "user.noisy")
	p.Close()
	if fmt.Sprint(got.Scores, err) != "[0.0] <nil>" || !strings.Contains(printed.String(), "at import") ||
		!strings.Contains(printed.String(), `["9"]`) {
		t.Errorf("got %v and %v, and it printed %q", got, err, &printed)
	}
}

func TestAMissingPythonIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := Start(context.Background(), Options{}); !strings.Contains(fmt.Sprint(err), "python3 is not on the PATH") {
		t.Errorf("got %v", err)
	}
}

func TestTransformsActAsMap(t *testing.T) {
	p := start(t, `
def usual(cfg, *args, **kwargs):
    def row(example, tokenizer=None):
        return {"prompt": [cfg.trl.top_k, cfg.unset, cfg["seed"], kwargs["dataset_idx"]], "a": example["a"] + 1}
    return row, {"remove_columns": ["a", "b", "absent"], "desc": "x"}
def alone(cfg, **kwargs):
    return lambda row: {"c": float("nan")}
def batched(cfg, **kwargs):
    return (lambda rows, at, n: {"i": [i * n for i in at]}), dict(
        batched=True, with_indices=True, remove_columns="__all__", fn_kwargs={"n": 5})
def failing(cfg, **kwargs):
    return lambda row: {"c": row["b"]}
def unknown(cfg, **kwargs):
    return alone(cfg), {"with_rank": True}
`, Options{})
	rows := []jsontext.Value{[]byte(`{"a": 1, "b": 2}`), []byte(`{"a": 3, "c": 4}`)}
	for function, want := range map[string]string{
		"usual":   `[{"prompt": [3, null, 7, 2], "a": 2} {"c": 4, "prompt": [3, null, 7, 2], "a": 4}]`,
		"alone":   `[{"a": 1, "b": 2, "c": null} {"a": 3, "c": null}]`,
		"batched": `[{"i": 0} {"i": 5}]`,
		"failing": "row 1: it raised KeyError: 'b'\n  File ",
		"unknown": "does not support the argument with_rank of map",
		"absent":  "user.py has no function absent; it has usual, alone",
	} {
		var changed []jsontext.Value
		err := p.OpenTransform(context.Background(),
			Transform{Function: "user." + function, Config: []byte(`{"seed": 7, "trl": {"top_k": 3}}`), Index: 2})
		if err == nil {
			changed, err = p.Transform(context.Background(), rows)
		}
		got := fmt.Sprint(changed, err)
		if failure, ok := errors.AsType[*Error](err); ok && failure.Row != nil {
			got = fmt.Sprintf("row %d: %v", *failure.Row, err)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", function, got, want)
		}
	}
}
