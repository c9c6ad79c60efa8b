package train

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/text/chat"
)

func preprocessed(t *testing.T, changes settings) *Data {
	t.Helper()
	d, err := Preprocess(t.Context(), configure(t, changes), Options{})
	check(t, err)
	return d
}

// lengthsOf returns those of a split's rows, in order.
func lengthsOf(s Split) (lengths []int) {
	for i := range s.Rows {
		ids, _ := s.Row(i)
		lengths = append(lengths, len(ids))
	}
	return lengths
}

func TestRowsMayBeAsLongAsTheModelAllows(t *testing.T) {
	run := settings{"datasets": dataOf(t, row(700, 2), row(2048, 2), row(2049, 2), row(5, 2))} // It has 2048 positions.
	d := preprocessed(t, run)
	if got := lengthsOf(d.Splits[0]); !slices.Equal(got, []int{700, 2048, 5}) {
		t.Errorf("got rows of %v tokens", got)
	}
	wantWords(t, d.DataSets[0].String(), "dropped 1 longer than the model's limit of 2048 (2049 tokens)")
	if f := planFor(t, run.with(settings{"sample_packing": true})); f.Steps != 2 {
		t.Errorf("the rows fill %d packs, want 2", f.Steps)
	}

	run["sequence_len"] = 512
	_, err := Preprocess(t.Context(), configure(t, run), Options{})
	wantError(t, err, "3 of its 4 rows", "sequence_len 512", "excess_length_strategy")
	if d := preprocessed(t, run.with(settings{"excess_length_strategy": "drop"})); d.Dropped != 3 {
		t.Errorf("%d rows were dropped", d.Dropped)
	}
}

func TestALongTextIsTrainedWhole(t *testing.T) {
	fits, book := strings.Repeat("a", 999), strings.Repeat("b", 100*512+6) // Each byte is a token.
	d := preprocessed(t, withText(settings{
		"overrides_of_model_config": settings{"max_position_embeddings": 1000},
		"datasets": []settings{
			{"path": writeJSON(t, "texts.jsonl", settings{"text": fits}, settings{"text": book}), "type": "completion"},
		},
	}))
	want := slices.Concat([]int{1000}, slices.Repeat([]int{512}, 100), []int{7})
	if got, set := lengthsOf(d.Splits[0]), d.DataSets[0]; !slices.Equal(got, want) || set.Read.Tokens != set.Kept.Tokens {
		t.Errorf("got rows of %v tokens: %v", got, set)
	}
}

func TestCurriculumAloneMeansFileOrder(t *testing.T) {
	var rows []settings
	for n := range 20 {
		rows = append(rows, row(3+n, 2))
	}
	one, two := dataOf(t, rows...), append(dataOf(t, rows[:10]...), dataOf(t, rows[10:]...)...)
	for _, c := range []struct {
		datasets []settings
		shuffle  any
		inOrder  bool
	}{{one, nil, true}, {one, true, true}, {two, nil, true}, {two, true, false}} {
		d := preprocessed(t, settings{"datasets": c.datasets, "shuffle_merged_datasets": c.shuffle, "val_set_size": 5})
		trained, held := lengthsOf(d.Splits[0]), lengthsOf(d.Splits[1])
		if slices.IsSorted(trained) != c.inOrder || slices.Min(held) > slices.Max(trained) {
			t.Errorf("%d data sets with shuffle_merged_datasets %v give %v and %v", len(c.datasets), c.shuffle, trained, held)
		}
	}
}

func TestEachDataSetIsAccountedForEverywhere(t *testing.T) {
	secret := writeJSON(t, "hf_"+strings.Repeat("k", 34)+".jsonl", row(4, 2), row(20, 19), row(6, 0))
	whole := writeJSON(t, "whole.jsonl", row(5, 2), row(7, 2))
	tested := writeJSON(t, "tested.jsonl", row(4, 2), row(9, 2))
	run := settings{
		"datasets": []settings{{"path": secret}, {"path": whole}}, "test_datasets": []settings{{"path": tested}},
		"sequence_len": 10, "excess_length_strategy": "truncate", "val_set_size": 1, "max_steps": 1,
	}
	const limit = "sequence_len 10"
	want := []DataSet{
		{
			Name: secret, Limit: limit, Read: Amount{3, 30}, Kept: Amount{2, 14}, Truncated: Amount{1, 10}, NoLabel: Amount{1, 6},
			Longest: 20, Overlap: 1,
		},
		{Name: whole, Limit: limit, Read: Amount{2, 12}, Kept: Amount{2, 12}, Longest: 7, HeldOut: 1},
		{Name: tested, Test: true, Limit: limit, Read: Amount{2, 13}, Kept: Amount{2, 13}, Longest: 9, Overlap: 1},
	}
	made, o := preprocessed(t, run).DataSets, succeed(t, run)
	for _, got := range [][]DataSet{made, o.forecast.DataSets} {
		for i := range got {
			if len(got[i].LeftOut) == 0 {
				got[i].LeftOut = nil
			}
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got  %#v\nwant %#v", got, want)
		}
	}
	wantWords(t, o.remarks, want[0].String(), "the training data has 1 of its 2 rows too")
	if strings.Contains(o.remarks, "whole.jsonl") {
		t.Errorf("a data set that lost nothing is in %q", o.remarks)
	}
	report := string(must(os.ReadFile(filepath.Join(o.dir, "report.html"))))
	wantWords(t, report, "kept 2 of 3 rows and 14 of 30 tokens", "truncated 1 to sequence_len 10, losing 10 tokens",
		"held out 1 for validation", "shares 1 row with the training data")
	if strings.Contains(report, "kkkk") {
		t.Error("the report has what looks like a token")
	}
}

func TestPromptsShowTheSystemPromptAndHistoryAsTrainingDid(t *testing.T) {
	rows := writeJSON(t, "rows.jsonl", settings{
		"system": "Be brief.", "history": [][]string{{"A?", "a"}, {"B?", "b"}}, "instruction": "C?", "input": "x", "output": "c",
	})
	messages := []chat.Message{
		{Role: "system", Content: "Be brief."}, {Role: "user", Content: "A?"}, {Role: "assistant", Content: "a"},
		{Role: "user", Content: "B?"}, {Role: "assistant", Content: "b"}, {Role: "user", Content: "C?"}, {Role: "input", Content: "x"},
	}
	for _, rowType := range []any{"alpaca", settings{"system_format": "<{system}>", "no_input_format": "[{instruction}]"}} {
		cfg := configure(t, withText(settings{"datasets": []settings{{"path": rows, "type": rowType}}}))
		ids, labels := must(Preprocess(t.Context(), cfg, Options{})).Splits[0].Row(0)
		want := ids[:slices.IndexFunc(labels, func(label int32) bool { return label != IgnoreLabel })]
		must(Run(t.Context(), cfg, Options{}))
		f := generator(t, cfg, GeneratorOptions{}).format
		if got := must(f.Encode(messages)); !slices.Equal(got, want) {
			t.Errorf("the prompt is %q, want %q", f.Decode(got), f.Decode(want))
		}
		wantWords(t, f.Decode(want), "Be brief.", "A?", "b<|endoftext|>")
	}
}

func TestAModelThatSawNoHistoryOrSystemPromptIsShownNone(t *testing.T) {
	rows := writeJSON(t, "rows.jsonl", settings{"instruction": "A?", "output": "a"})
	cfg := configure(t, withText(settings{"datasets": []settings{{"path": rows, "type": "alpaca"}}}))
	must(Run(t.Context(), cfg, Options{}))
	g, talk := generator(t, cfg, GeneratorOptions{}), []Message{{"user", "A?"}, {"assistant", "a"}, {"user", "B?"}}
	if got, want := must(g.Prompt(talk)), must(g.Prompt(talk[2:])); got != want || g.Converses() {
		t.Errorf("the prompt is %q, want %q", got, want)
	}
	_, err := g.Prompt([]Message{{"system", "Be brief."}, talk[0]})
	wantError(t, err, "no system prompt")
}
