package vocab

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/format/pyjson"
)

// reference/lora_check.py compares the ids with those of transformers.

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// folder returns a tokenizer of a, b, <s> and <pad>, the last of which only its settings name.
func folder(t *testing.T) string {
	dir := t.TempDir()
	for name, text := range map[string]string{
		tokenizerFile: "\ufeff" + `{"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []},
			"added_tokens": [{"id": 2, "content": "<s>", "special": true}],
			"post_processor": {"type": "Sequence", "processors": [{"type": "TemplateProcessing",
				"single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
				"special_tokens": {"<s>": {"id": "<s>", "ids": [2], "tokens": ["<s>"]}}}]}}`,
		settingsFile: `{"bos_token": "<s>", "pad_token": "<pad>", "model_max_length": 1000000000000000019884624838656}`,
		rolesFile:    `{"bos_token": "<s>", "eos_token": "<s>"}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestNewTokensFollowAllOthers(t *testing.T) {
	v := must(Edit(folder(t), []string{"<x>", "a", "<x>"}, config.SpecialTokens{
		BOS: "<go>", EOS: "<end>", Additional: []string{"<y>", "<s>"},
	}))
	tok := must(v.Tokenizer())
	ids, _, err := tok.AppendInput(nil, "a<pad><x><y><end>", 10)
	eos, _ := tok.EOS()
	if fmt.Sprint(ids, err, eos) != "[4 0 3 6 7 5] <nil> 5" || v.Added != (graph.Range{Start: 4, End: 8}) {
		t.Errorf("got %v, %v, EOS %d and new ids %v", ids, err, eos, v.Added)
	}
	if text := tok.Decode([]int32{6, 7}, true); text != "<x>" {
		t.Errorf("without special tokens: %q", text)
	}
	if settings := must(v.Files())[settingsFile]; !bytes.Contains(settings, []byte("1000000000000000019884624838656")) {
		t.Errorf("a number has changed in %s", settings)
	}
}

func TestKnownTokensAddNothingButTakeTheirRoles(t *testing.T) {
	v := must(Edit(folder(t), []string{"b", "<pad>"}, config.SpecialTokens{EOS: "<pad>", Pad: "<s>"}))
	if size := must(v.Tokenizer()).Size(); size != 4 || v.Added != (graph.Range{}) {
		t.Errorf("%d tokens, with new ids %v", size, v.Added)
	}
	for text, want := range map[string]string{
		`{"eos_token_id": 2}`:      `{"eos_token_id":3,"pad_token_id":2}`,
		`{"eos_token_id": [1, 2]}`: `{"eos_token_id":[3,1,2],"pad_token_id":2}`,
		`{"eos_token_id": [1, 3]}`: `{"eos_token_id":[1,3],"pad_token_id":2}`,
	} {
		file := must(pyjson.Parse([]byte(text)))
		v.SetRoles(file)
		got := jsontext.Value(file.Text())
		if err := got.Compact(); err != nil || string(got) != want {
			t.Errorf("%s becomes %s, want %s", text, got, want)
		}
	}
}
