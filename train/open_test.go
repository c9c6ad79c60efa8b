package train

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func opened(t *testing.T, name string, overrides map[string]string, options Options, which GeneratorOptions) *Generator {
	t.Helper()
	g, err := OpenGenerator(t.Context(), name, overrides, options, which)
	check(t, err)
	t.Cleanup(func() { check(t, g.Close()) })
	return g
}

const chatModel = "testdata/distil/gemma"

var (
	oneThread = Options{Threads: 1}
	exactly   = map[string]string{"bf16": "false", "device": "cpu"}
)

func TestAFolderNeedsNoConfig(t *testing.T) {
	rows := writeJSON(t, "rows.jsonl", settings{"messages": []settings{
		{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"},
	}})
	out := filepath.Join(t.TempDir(), "out")
	file := writeConfig(t, settings{
		"base_model": chatModel, "datasets": []settings{{"path": rows, "type": "chat_template"}}, "output_dir": out,
		"adapter": "lora", "lora_target_linear": true, "max_steps": 2, "save_steps": 2,
	})
	must(Run(t.Context(), must(LoadConfig(file, nil)), oneThread))
	check(t, os.Remove(rows))
	options := oneThread
	options.Notice = func(message string) { t.Error(message) }
	scores := func(name string, choice ModelChoice) []float32 {
		g := opened(t, name, exactly, options, GeneratorOptions{Model: choice, ContextLength: 32})
		return must(g.Generate(t.Context(), Request{Messages: ask("a"), MaxTokens: 3})).LogProbs
	}
	tuned, base := scores(file, ModelChoice{}), scores(file, ModelChoice{Base: true})
	want := func(what string, got, want []float32) {
		if !slices.Equal(got, want) || slices.Equal(tuned, base) {
			t.Errorf("%s gives %v; the tuned model gives %v, and its base %v", what, got, tuned, base)
		}
	}
	want("the output folder", scores(out, ModelChoice{}), tuned)
	want("its checkpoint", scores(filepath.Join(out, "checkpoint-2"), ModelChoice{}), tuned)
	want("its base", scores(out, ModelChoice{Base: true}), base)
	want("the base's folder", scores(chatModel, ModelChoice{}), base)
	check(t, errors.Join(os.Remove(filepath.Join(out, "shoal.json")), os.Remove(filepath.Join(out, "run.json"))))
	want("an adapter with no record", scores(out, ModelChoice{}), tuned)
}

func TestAModelWithNoTemplateLosesNothing(t *testing.T) {
	dir := t.TempDir()
	check(t, errors.Join(os.CopyFS(dir, os.DirFS(chatModel)), os.Remove(filepath.Join(dir, "chat_template.jinja"))))
	g := opened(t, dir, exactly, oneThread, GeneratorOptions{ContextLength: 32})
	const question = `{"role": "user", "content": [{"type": "text", "text": "a"}]}`
	got := must(g.EncodeChat([]byte(`{"messages": [`+question+`]}`), ToolChoice{}))
	if want := must(g.EncodeText("a")); !slices.Equal(got.Tokens, want.Tokens) {
		t.Errorf("got %v, want %v", got.Tokens, want.Tokens)
	}
	for words, members := range map[string]string{
		"would not see message 1": `"messages": [{"role": "user", "content": "Yo"}, ` + question + `]`,
		"cannot be given tools":   `"messages": [` + question + `], "tools": [{}]`,
		"no system prompt":        `"messages": [{"role": "developer", "content": "Yo"}, ` + question + `]`,
		"more than text":          `"messages": [{"role": "user", "content": [{"type": "image_url"}]}]`,
	} {
		_, err := g.EncodeChat([]byte("{"+members+"}"), ToolChoice{})
		wantError(t, err, words)
	}
}

func TestABatchShrinksToFit(t *testing.T) {
	options, which := Options{Threads: 1, MaxMemory: 4 << 20}, GeneratorOptions{Sequences: 1024, ContextLength: 64}
	if _, err := OpenGenerator(t.Context(), chatModel, exactly, options, which); !errors.Is(err, ErrDoesNotFit) {
		t.Fatalf("it has no need to shrink: %v", err)
	}
	which.Shrink = true
	if got := opened(t, chatModel, exactly, options, which).Limits(); got.Sequences >= 1024 || got.CacheTokens != 64*got.Sequences {
		t.Errorf("got %+v", got)
	}
}
