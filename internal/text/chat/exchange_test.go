package chat

import (
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/text/tokenizer"
)

func TestEveryTemplateAsksAsItPrompts(t *testing.T) {
	messages := []Message{{user, "When?"}, {assistant, "Soon."}, {user, "Sure?"}}
	files, _ := fs.ReadDir(builtIn, "templates")
	for _, file := range files {
		name := strings.TrimSuffix(file.Name(), ".jinja")
		e := mustNew(t, "testdata", Options{ChatTemplate: name, TrainOnInputs: true})
		whole, err := e.Encode([]byte(talk("When?", "Soon.", "Sure?", "Noon.")))
		if err != nil {
			t.Fatal(name, err)
		}
		got, err := e.LastExchange(whole)
		prompt, _ := e.Prompt(messages)
		want, _ := e.tokenizer.Append(nil, prompt)
		if want = want[tokenizer.SpareBOS(e.tokenizer, want):]; err != nil || !slices.Equal(got.IDs, want) {
			t.Errorf("%s asks %q, want %q: %v", name, e.tokenizer.Decode(got.IDs, false), prompt, err)
		}
		// Where the prompt leaves it to the model, an answer starts with empty reasoning.
		said := strings.NewReplacer("<think>", "", "</think>", "").Replace(got.Answer)
		if strings.TrimSpace(said) != "Noon." {
			t.Errorf("%s expects %q", name, got.Answer)
		}
	}
}
