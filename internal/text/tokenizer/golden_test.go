package tokenizer

import (
	"encoding/json/v2"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

type object = map[string]any

// golden is the output of reference/tokenizer_golden.py.
type golden struct {
	Limit         int
	Texts         []string
	Base          object
	SentencePiece object // a model to replace that of Base
	Cases         []goldenCase
}

type goldenCase struct {
	Name             string
	SentencePiece    bool
	Parts, Files     object
	IDs, Inputs      [][]int32
	Decoded, Skipped []string
	Named            []*int32 // BOS, EOS and padding
}

func readGolden(t testing.TB) *golden {
	t.Helper()
	text, err := os.ReadFile("testdata/golden.json")
	if err != nil {
		t.Fatal(err)
	}
	var g golden
	if err := json.Unmarshal(text, &g, json.MatchCaseInsensitiveNames(true)); err != nil {
		t.Fatal(err)
	}
	return &g
}

// file returns the base tokenizer.json with some parts, or fields of its model, replaced.
func (g *golden) file(parts object) object {
	f, model := maps.Clone(g.Base), maps.Clone(g.Base["model"].(object))
	maps.Copy(f, parts)
	if fields, ok := parts["model"].(object); ok {
		maps.Copy(model, fields)
	}
	f["model"] = model
	return f
}

func (g *golden) load(t testing.TB, name string) *Tokenizer {
	t.Helper()
	c := g.Cases[slices.IndexFunc(g.Cases, func(c goldenCase) bool { return c.Name == name })]
	start := golden{Base: maps.Clone(g.Base)}
	if c.SentencePiece {
		start.Base["model"] = g.SentencePiece
	}
	return mustLoad(t, object{"tokenizer.json": start.file(c.Parts)}, c.Files)
}

// folder writes files to a new folder. A string is written as it is, and anything else as JSON.
func folder(t testing.TB, groups ...object) string {
	t.Helper()
	dir := t.TempDir()
	for _, files := range groups {
		for name, content := range files {
			text, err := json.Marshal(content, json.Deterministic(true))
			if err != nil {
				t.Fatal(err)
			}
			if s, ok := content.(string); ok {
				text = []byte(s)
			}
			if err := os.WriteFile(filepath.Join(dir, name), text, 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
	return dir
}

func mustLoad(t testing.TB, groups ...object) *Tokenizer {
	t.Helper()
	tok, err := Load(folder(t, groups...))
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func TestMatchesHuggingFace(t *testing.T) {
	g := readGolden(t)
	for _, c := range g.Cases {
		t.Run(c.Name, func(t *testing.T) {
			tok := g.load(t, c.Name)
			for i, text := range g.Texts {
				if ids, err := tok.Append(nil, text); err != nil || !slices.Equal(ids, c.IDs[i]) {
					t.Errorf("Append(%+q) = %v, %v; want %v", text, ids, err, c.IDs[i])
				}
				ids, _, err := tok.AppendInput([]int32{7}, text, g.Limit)
				if err != nil || !slices.Equal(ids[1:], c.Inputs[i]) {
					t.Errorf("AppendInput(%+q) = %v, %v; want 7 and %v", text, ids, err, c.Inputs[i])
				}
				for skip, want := range map[bool]string{false: c.Decoded[i], true: c.Skipped[i]} {
					if got := tok.Decode(c.Inputs[i], skip); got != want {
						t.Errorf("Decode(%v, %v) = %+q, want %+q", c.Inputs[i], skip, got, want)
					}
				}
			}
			for i, want := range c.Named {
				got, ok := [...]func() (int32, bool){tok.BOS, tok.EOS, tok.Pad}[i]()
				if ok != (want != nil) || ok && got != *want {
					t.Errorf("%s = %d, %v", [...]string{"BOS", "EOS", "Pad"}[i], got, ok)
				}
			}
		})
	}
}
