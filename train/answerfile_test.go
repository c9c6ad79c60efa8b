package train

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// fileOf returns a request for the answers to a file with that name and text.
func fileOf(t *testing.T, name, text string) FileRequest {
	dir := t.TempDir()
	f := FileRequest{Request: Request{MaxTokens: 4}, Prompts: filepath.Join(dir, name), Answers: filepath.Join(dir, "answers.jsonl")}
	check(t, os.WriteFile(f.Prompts, []byte(text), 0o666))
	return f
}

func answerLines(t *testing.T, g *Generator, f FileRequest) []string {
	t.Helper()
	_, err := g.AnswerFile(t.Context(), f)
	check(t, err)
	return slices.Collect(strings.Lines(string(must(os.ReadFile(f.Answers)))))
}

func TestARowsAnswerDependsOnlyOnTheSeedAndItsNumber(t *testing.T) {
	var rows strings.Builder
	for i := range 40 { // more than one sequence may run ahead
		fmt.Fprintf(&rows, `{"id": %d.0, "prompt": "a"}`+"\n", i)
	}
	f := fileOf(t, "rows.jsonl", rows.String())
	f.Temperature = 2
	alone := baseGenerator(t, GeneratorOptions{ContextLength: 16})
	batch := baseGenerator(t, GeneratorOptions{ContextLength: 16, Sequences: 7, Queue: 1})
	lines, texts := answerLines(t, alone, f), map[string]bool{}
	for i, line := range lines {
		answer, inOrder := strings.CutPrefix(line, fmt.Sprintf(`{"id":%d.0,"prompt":"a","generated_text":`, i))
		if !inOrder {
			t.Fatalf("line %d is %s", i+1, line)
		}
		texts[answer] = true
	}
	if len(texts) != 40 || !slices.Equal(answerLines(t, batch, f), lines) {
		t.Errorf("%d of the answers differ, or they are not the same in a batch", len(texts))
	}
	f.Seed = 1
	if slices.Equal(answerLines(t, batch, f), lines) {
		t.Error("another seed gives the same answers")
	}
}

func TestARowIsAskedAsInTraining(t *testing.T) {
	input := append(ask("Hi"), Message{Role: "input", Content: "you"})
	briefed := append([]Message{{Role: "system", Content: "Be brief"}}, ask("Hi")...)
	for kind, cases := range map[string][]struct {
		name, text, system string
		want               []Message
	}{
		"alpaca": {
			{"a.csv", "instruction,input\nHi,you\n", "", input},
			{"a.jsonl", `{"instruction": "Hi", "output": "Yo"}`, "", ask("Hi")},
			{"a.txt", "Hi\n\n", "", ask("Hi")},
		},
		"chat_template": {
			{"a.json", `[{"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]}]`, "", ask("Hi")},
			{"a.jsonl", `{"prompt": [{"role": "user", "content": "Hi"}], "system": "Be brief"}`, "", briefed},
			{"a.txt", "Hi", "Be brief", briefed},
		},
	} {
		data := []settings{{"path": "a", "type": kind}}
		cfg := configure(t, settings{"base_model": textModel, "chat_template": "chatml", "datasets": data})
		g := generator(t, cfg, GeneratorOptions{Model: ModelChoice{Base: true}, ContextLength: 256})
		for _, c := range cases {
			f := fileOf(t, c.name, c.text)
			f.System = c.system
			s, want := must(g.AnswerFile(t.Context(), f)), must(g.Generate(t.Context(), Request{Messages: c.want, MaxTokens: 4}))
			var got generated
			check(t, json.Unmarshal(must(os.ReadFile(f.Answers)), &got))
			if got.Text != want.Text || s.PromptTokens != want.PromptTokens || s.Tokens != len(want.Tokens) {
				t.Errorf("%s gives %+v and %+v, want %+v", c.text, got, s, want)
			}
		}
	}
}

func TestAFileOfAnswersIsWholeOrAbsent(t *testing.T) {
	const good = `{"prompt": "a"}` + "\n"
	g := baseGenerator(t, GeneratorOptions{ContextLength: 16})
	wantNoAnswers := func(f FileRequest) {
		if left := must(filepath.Glob(f.Answers + "*")); len(left) > 0 {
			t.Errorf("%q is left", left)
		}
	}
	for bad, words := range map[string]string{
		`{"answer": 1}`: "no question", `{"prompt": 1}`: "neither a text nor", `{"prompt": "a", "generated_text": ""}`: "rename",
		`{"prompt": "` + strings.Repeat("é", 20) + `"}`: "too long",
	} {
		f := fileOf(t, "rows.jsonl", good+good+bad)
		f.Progress = func(Progress) { t.Error("a row was answered before all were checked") }
		_, err := g.AnswerFile(t.Context(), f)
		wantError(t, err, "rows.jsonl: line 3", words)
		wantNoAnswers(f)
	}
	f := fileOf(t, "rows.jsonl", strings.Repeat(good, 100))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f.Progress = func(Progress) { cancel() }
	if _, err := g.AnswerFile(ctx, f); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantNoAnswers(f)
	f.Answers = f.Prompts
	_, err := g.AnswerFile(t.Context(), f)
	wantError(t, err, "would be lost")
}
