package dataset

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/data/corpus"
)

func queries(rows Rows) (list []Query) {
	for i := range rows.Queries {
		q, _ := rows.Query(i)
		list = append(list, q)
	}
	return list
}

const (
	twoTurns = `{"messages": [` + asking + `, ` + no + `, {"role": "user", "content": "Sure?"}, ` + yes + `]}`
	custom   = `{"instruction": "1+1=", "output": "2</s>"}`
	segments = `{"segments": [{"label": false, "text": "a"}, {"label": true, "text": "b"}, {"label": false, "text": "c"}, ` +
		`{"label": true, "text": " d"}, {"label": true, "text": "e</s>\n"}, {"label": false, "text": "f"}, {"label": true, "text": "</s>"}]}`
)

func TestRowsAreAskedUpToTheirLastAnswer(t *testing.T) {
	for _, c := range []struct {
		kind                        Kind
		typeName, row, want, answer string
	}{
		{Texts, ChatTemplate, twoTurns, "u:Why?$|a:N$|u:Sure?$|a:", "Y"},
		{Texts, ChatTemplate, `{"messages": [` + asking + `, ` + yes + `, ` + asking + `]}`, "u:Why?$|a:", "Y"},
		{Texts, ChatTemplate, `{"messages": [` + asking + `, ` + calling + `]}`, "u:Why?$|a:", "f{}"},
		{Texts, ChatTemplate, `{"messages": [` + asking + `, ` + yes + `, ` + asking + `, {"role": "assistant", "content": "N", "weight": 0}]}`,
			"u:Why?$|a:", "Y"},
		{Texts, Custom, custom, "1+1= ", "2"},
		{Texts, InputOutput, segments, "abc", " de"},
		{Texts, "", `{"prompt": "It is th", "completion": "e end"}`, "It is th", "e end"},
		{Texts, Completion, `{"text": "No question."}`, "", ""},
		{Pairs, "", `{` + wholes + `}`, "u:Why?$|a:", "Y"},
		{Pairs, "", `{"prompt": "Why?", ` + yesOrNo + `}`, "Why?", "Y"},
		{Verdicts, "", `{"prompt": "Why?", "completion": "N", "label": false}`, "", ""},
		{RatedPairs, "", `{` + wholes + `}`, "", ""},
		{Prompts, ChatTemplate, twoTurns, "u:Why?$|a:N$|u:Sure?$|a:", "Y"},
		{Prompts, ChatTemplate, `{"messages": [` + asking + `], "answer": "7"}`, "u:Why?$|a:", ""},
		{Prompts, ChatTemplate, `{"prompt": "Why?", "system": "Be brief."}`, "s:Be brief.$|u:Why?$|a:", ""},
		{Prompts, Custom, custom, "1+1= ", "2"},
		{Prompts, "", `{"prompt": [` + asking + `], "completion": [` + yes + `], "system": "Be brief."}`, "u:Why?$|a:", "Y"},
		{Prompts, "", `{"prompt": [` + asking + `, ` + yes + `]}`, "u:Why?$|a:Y$|a:", ""},
		{Prompts, "", `{"prompt": "Why?"}`, "Why?", ""},
	} {
		for _, onInputs := range []bool{false, true} {
			spec, tok := exampleSpec(t, c.kind, c.typeName, c.row)
			spec.Ask, spec.TrainOnInputs = AskAll, onInputs && c.kind == Texts
			var q Query
			if list := queries(mustLoad(t, spec).Train); len(list) > 0 {
				q = list[0]
			}
			text := tok.Decode(q.IDs, false)
			got := strings.NewReplacer("<s>", "", "</s>", "$", ":\n", ":").Replace(text)
			if got != c.want || q.Expected != c.answer {
				t.Errorf("%s as %q %s asks %q and expects %q, want %q and %q", c.row, c.kind, c.typeName, got, q.Expected, c.want, c.answer)
			}
			if alone, _ := tok.Append(nil, text); !slices.Equal(q.IDs, alone) {
				t.Errorf("%s asks %v, but its prompt alone is %v", c.row, q.IDs, alone)
			}
		}
	}
}

func TestTokenIDsAreAskedByTheirMasks(t *testing.T) {
	spec := specOf(t, "", `{"input_ids": [97, 98, 99, 100, 36], "completion_mask": [0, 0, 1, 1, 1]}
{"input_ids": [97, 98, 99], "labels": [-100, 98, 99]}
{"input_ids": [101, 102, 103, 104, 105, 106], "labels": [-100, -100, 103, -100, -100, 106], "seq_lengths": [3, 3]}`)
	spec.Ask, spec.TrainOnInputs = AskAll, true
	var got []string
	for _, q := range queries(mustLoad(t, spec).Train) {
		got = append(got, string(q.IDs)+"|"+q.Expected)
	}
	if want := []string{"ab|cd", "ef|g", "hi|j"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestQuestionsChangeNoSupervisedRow(t *testing.T) {
	var text strings.Builder
	for i := range 20 {
		fmt.Fprintf(&text, `{"instruction": "%d?", "output": "%d"}`+"\n", i, i*i)
	}
	spec := specOf(t, Alpaca, text.String())
	spec.ValSetSize, spec.ShuffleMerged, spec.CacheDir, spec.TokenizerDir = 5, true, t.TempDir(), t.TempDir()
	plain := mustLoad(t, spec)
	spec.Ask = AskHeldOut
	asked := mustLoad(t, spec)
	if plain.Train.Digest() != asked.Train.Digest() || plain.Validation.Hash(0) != asked.Validation.Hash(0) ||
		!slices.Equal(show(plain.Train), show(asked.Train)) {
		t.Error("the rows differ")
	}
	if again := mustLoad(t, spec); len(queries(plain.Validation)) != 0 || !again.Cached || len(queries(again.Validation)) != 5 {
		t.Error("the cache mixes up rows with questions and without")
	}
}

func promptSpec(t *testing.T, text string) Spec {
	spec := specOf(t, "", text)
	spec.Kind = Prompts
	return spec
}

func TestPromptsKeepTheirColumnsAndPlaces(t *testing.T) {
	const rows = `{"prompt": "a", "n": 1.50, "tests": [{"x": null}], "n": 2.50, "id": 1}` + "\n\n" + `{"prompt": "a", "n": "2"}`
	spec := promptSpec(t, rows+"\n"+`{"n":"2", "prompt":"a"}`)
	spec.Deduplicate, spec.Sources[0].IgnoreColumns = true, []string{"id"}
	set := mustLoad(t, spec)
	list := queries(set.Train)
	if len(list) != 2 || string(list[0].Columns) != `{"n":2.50,"tests":[{"x":null}]}` || string(list[1].Prompt) != `"a"` ||
		!strings.HasSuffix(list[1].Place, "rows.jsonl: line 3") || string(list[1].IDs) != "^a" {
		t.Fatalf("got %+v", list)
	}
	digest := func(text string) string { return mustLoad(t, promptSpec(t, text)).Train.Digest() }
	if digest(rows) != digest("\n"+rows) || digest(rows) == digest(strings.Replace(rows, `"2"`, `"3"`, 1)) ||
		set.Train.Hash(0) == set.Train.Hash(1) {
		t.Error("rows must be known by their prompts and columns, and by nothing else")
	}
}

func TestAPromptIsNeverCut(t *testing.T) {
	const short, long = `{"prompt": "abc"}` + "\n", `{"prompt": "abcd"}` + "\n"
	for _, c := range []struct {
		excess     Excess
		rows, want string
	}{
		{"", short + long, "kept 1 of 2 rows and 4 of 9 tokens; dropped 1 longer than sequence_len 4"},
		{Truncate, short + long + long, "dropped 2 longer"},
		{"", short + long + long, "2 of its 3 prompts would be dropped"},
		{Raise, short + long, "line 2: the prompt has 5 tokens"},
		{"", `{"prompt": ""}`, "line 1: the row has no prompt"},
		{"", `{"question": "a"}`, "field_messages: question"},
		{"", `{"prompt": "a", "image": {"path": "a.png"}}`, `column "image" would be lost`},
		{"", `{"prompt": "a", "system": "b"}`, `left out column "system" from the prompt`},
	} {
		spec := promptSpec(t, c.rows)
		spec.SequenceLen, spec.Excess = 4, c.excess
		set, err := Load(t.Context(), spec)
		got := fmt.Sprint(err)
		if err == nil {
			got = set.Accounts[0].String()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%q with %q gives %s, want %s", c.rows, c.excess, got, c.want)
		}
	}
}

func TestATemplateMustShowAllOfAPrompt(t *testing.T) {
	spec, _ := exampleSpec(t, Prompts, "", `{"prompt": [{"role": "system", "content": "Be brief."}, `+asking+`]}`)
	spec.Sources[0].Chat.Jinja = "{% for m in messages if m.role != 'system' %}{{ m.content }}{{ eos_token }}{% endfor %}"
	if _, err := Load(t.Context(), spec); err == nil || !strings.Contains(err.Error(), "leaves out this system message") {
		t.Errorf("got %v", err)
	}
}

func TestTheCacheNeverServesATransformsRows(t *testing.T) {
	spec := promptSpec(t, `{"prompt": "x"}`)
	spec.CacheDir, spec.TokenizerDir = t.TempDir(), t.TempDir()
	for _, letter := range []string{"a", "b", "x"} {
		spec.Sources[0].Transform = func(_ context.Context, records Records) Records {
			return func(yield func(corpus.Record, error) bool) {
				for r, err := range records {
					r.JSON = bytes.ReplaceAll(r.JSON, []byte("x"), []byte(letter))
					yield(r, err)
				}
			}
		}
		if letter == "x" {
			spec.Sources[0].Transform = nil
		}
		if got := queries(mustLoad(t, spec).Train); string(got[0].IDs) != "^"+letter {
			t.Errorf("got %q, want %q", string(got[0].IDs), letter)
		}
	}
}
