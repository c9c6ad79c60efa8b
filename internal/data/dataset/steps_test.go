package dataset

import "testing"

func TestSteps(t *testing.T) {
	const row = `{"prompt": "^p", "completions": ["ab", "c"], "labels": [true, "false"]}`
	for _, c := range []struct {
		format StepFormat
		want   string
	}{
		{StepFormat{Separator: ";"}, "^pab;c;|____\x01_\x00"},
		{StepFormat{}, "^pabc|___\x01\x00"},
		{StepFormat{Separator: ";", LastOnly: true}, "^pab;c;|______\x00"},
		{StepFormat{Separator: ";", MaxTokens: 4}, "^pab;c|____\x01_"},
	} {
		spec := specOf(t, Stepwise, row)
		spec.Kind, spec.Sources[0].Steps = Steps, c.format
		set := mustLoad(t, spec)
		if got := show(set.Train); len(got) != 1 || got[0] != c.want || set.Accounts[0].Whole() != (c.format.MaxTokens == 0) {
			t.Errorf("%+v gives %q (%v), want %q", c.format, got, set.Accounts[0], c.want)
		}
	}
}

func TestFaultySteps(t *testing.T) {
	for row, want := range map[string]string{
		`{"prompt": "p", "completions": ["a"]}`:                                      `no column "labels"`,
		`{"prompt": "p", "completions": "a", "labels": [true]}`:                      "must list the text of each step",
		`{"prompt": "p", "completions": ["a"], "labels": true}`:                      "must list whether each step is right",
		`{"prompt": "p", "completions": ["a", "b"], "labels": [true]}`:               "give one label for each step",
		`{"prompt": "p", "completions": ["a", ""], "labels": [true, true]}`:          "an empty answer",
		`{"prompt": "p", "completions": ["abcd"], "labels": [true]}`:                 "no labelled step within max_completion_length",
		`{"prompt": "p", "completions": ["a"], "labels": [true], "context": "Rain"}`: "ignore_columns: [context]",
	} {
		spec := specOf(t, "", row)
		spec.Kind, spec.Sources[0].Steps.MaxTokens = Steps, 3
		expectError(t, spec, want)
	}
}
