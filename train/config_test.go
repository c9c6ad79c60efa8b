package train

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

type tokenRow struct {
	IDs    []int32 `json:"input_ids"`
	Labels []int32 `json:"labels"`
}

func TestRowsInMemoryTrainAsTheirFileDoes(t *testing.T) {
	var rows []tokenRow
	for line := range bytes.Lines(must(os.ReadFile("testdata/rows.jsonl"))) {
		rows = append(rows, tokenRow{})
		check(t, json.Unmarshal(line, &rows[len(rows)-1]))
	}
	sets := func(path string) settings {
		return settings{
			"datasets": []settings{{"path": path, "split": "train[:50%]", "skip": 1}}, "micro_batch_size": 2,
			"test_datasets": []settings{{"path": path, "split": "test[-3:]"}},
		}
	}
	want, cache := succeed(t, sets("testdata/rows.jsonl")), t.TempDir()

	text := must(os.ReadFile(writeConfig(t, sets("mine"))))
	plain := must(ParseConfig(string(text), map[string]string{"dataset_prepared_path": cache}))
	cfg := must(plain.WithRows("mine", rows))
	clear(rows[1].IDs)
	var last Evaluation
	summary, err := Run(t.Context(), cfg, Options{Callbacks: Callbacks{Evaluate: func(e Evaluation) { last = e }}})
	check(t, err)
	if !sameBits(readWeights(t, summary.OutputDir), readWeights(t, want.dir)) ||
		!slices.Equal(last.Tests, []TestLoss{{"mine", want.evaluations[len(want.evaluations)-1].Loss}}) {
		t.Errorf("got %+v and %+v, want %+v", summary, last, want.summary)
	}
	if left := must(os.ReadDir(cache)); len(left) > 0 {
		t.Errorf("the cache has %v", left)
	}
	if plain.settings.Datasets[0].Rows != nil {
		t.Error("WithRows changed the config that it copied")
	}
	if facts := fmt.Sprint(launchFacts(cfg.settings)); strings.Contains(facts, "[123 34") {
		t.Errorf("the ranks would send each other the rows: %s", facts)
	}
}

func TestBadRowsAreNamed(t *testing.T) {
	cfg := configure(t, settings{"datasets": []settings{{"path": "mine"}, {"path": "other", "ds_type": "csv"}}})
	good := row(4, 2)
	for _, c := range []struct {
		path string
		rows []any
		want string
	}{
		{"mine", nil, "mine: there are no rows"},
		{"mien", []any{good}, "no data set has the path mien; the paths are mine, other"},
		{"mine", []any{good, "text"}, "mine: row 2 is a string"},
		{"mine", []any{good, nil}, "mine: row 2 is null"},
		{"mine", []any{settings{"text": "\xff"}}, "invalid UTF-8"},
		{"mine", []any{settings{"f": func() {}}}, "mine: row 1: "},
	} {
		_, err := cfg.WithRows(c.path, c.rows)
		wantError(t, err, c.want)
	}
	_, err := Plan(t.Context(), must(must(cfg.WithRows("mine", []any{good})).WithRows("other", []any{good})), Options{})
	wantError(t, err, "other", "ds_type")

	cfg = configure(t, settings{"datasets": []settings{{"path": "mine"}}})
	rows := []any{jsontext.Value("{\n\"input_ids\": [1, 2],\n\"labels\": [1, 2]}"), good, row(4, 2).with(settings{"labels": 1})}
	_, err = Plan(t.Context(), must(cfg.WithRows("mine", rows)), Options{})
	wantError(t, err, "mine: row 3: ", "labels")
}

func TestParseConfigNamesTheLine(t *testing.T) {
	_, err := ParseConfig("base_model: m\nlearning_rte: 1\n", nil)
	wantError(t, err, "config:2: ", "learning_rate")
	_, err = ParseConfig("\n\tbase_model: m\n\tlearning_rate: 1\n", nil)
	wantError(t, err, "config:", "tab")
}
