package chat

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"os"
	"slices"
	"testing"
)

// golden is the output of reference/chat_golden.py.
type golden struct {
	Kwargs map[string]any
	Rows   []jsontext.Value
	Cases  []struct {
		Name, Jinja string
		IDs         [][]int32 // nil where the row is to be refused
	}
}

func readGolden(t testing.TB) (g golden) {
	t.Helper()
	text, err := os.ReadFile("testdata/golden.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text, &g, json.MatchCaseInsensitiveNames(true)); err != nil {
		t.Fatal(err)
	}
	return g
}

func TestIDsMatchTransformers(t *testing.T) {
	g := readGolden(t)
	missing := builtInNames()
	for _, c := range g.Cases {
		missing = slices.DeleteFunc(missing, func(name string) bool { return name == c.Name })
		options := Options{Jinja: c.Jinja, Kwargs: g.Kwargs}
		if c.Jinja == "" {
			options.ChatTemplate = c.Name
		}
		e := mustNew(t, "testdata", options)
		for i, row := range g.Rows {
			encoded, err := e.Encode(row)
			ids := encoded.IDs
			if (err == nil) != (c.IDs[i] != nil) || !slices.Equal(ids, c.IDs[i]) {
				t.Errorf("%s, row %d: %v\n got %q\nwant %q", c.Name, i, err,
					e.tokenizer.Decode(ids, false), e.tokenizer.Decode(c.IDs[i], false))
			}
		}
	}
	if len(missing) > 0 {
		t.Errorf("%q have no golden case; run reference/chat_golden.py", missing)
	}
}
