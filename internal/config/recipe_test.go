package config

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"testing"
)

// A recipe is read back as the values that it was made from, however they were spelt.
func TestARecipeKeepsItsValues(t *testing.T) {
	pieces := []string{
		"a", " ", "\n", "\t", "\r", `"`, "'", `\`, "#", ": ", ",", "[", "}", "-", "é", "\u00a0", "\u2028", "\x1b", "😀", "null", "no", "1.0", "~",
	}
	const today = "base_model: other\nlearning_rate: 1\ndatasets: [{path: other}]\nsequence_len: 9\n"
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var text string
		for range 1 + random.IntN(4) {
			text += pieces[random.IntN(len(pieces))]
		}
		then, err := Parse(strings.ReplaceAll(`
base_model: model
learning_rate: 1
tokens: [TEXT, yes, 007]
chat_template_kwargs: {TEXT: TEXT, think: no, word: "no", count: 1_000, scale: 1.0, none: null}
datasets:
  - path: a b.jsonl
    trust_remote_code: true
    type:
      system_prompt: TEXT
      format: |
        {instruction}
        {input} # is text
  - {path: b, type: chat_template, roles: {user: [human]}}
`, "TEXT", strconv.Quote(text)), nil)
		if err != nil {
			t.Fatal(err)
		}
		now, err := Parse(today, nil)
		if err != nil {
			t.Fatal(err)
		}
		got, _, err := now.Following(then.Recipe(""), "recipe")
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		if !reflect.DeepEqual(got.Datasets, then.Datasets) || !reflect.DeepEqual(got.Tokens, then.Tokens) || got.IsSet("sequence_len") {
			t.Fatalf("%q: got %+v, want %+v", text, got, then)
		}
	}
}

func TestAMaskedValueIsTakenFromAConfigThatHasItInAnyOrder(t *testing.T) {
	const common = "base_model: model\nlearning_rate: 1\ndatasets: [{path: rows, type: chat_template}]\nchat_template_kwargs: "
	then, errThen := Parse(common+"{api_key: abc, style: terse}", nil)
	now, errNow := Parse(common+"{style: terse, api_key: abc}", nil)
	if err := errors.Join(errThen, errNow); err != nil {
		t.Fatal(err)
	}
	got, passedOver, err := now.Following(then.Recipe(""), "recipe")
	if err != nil || len(passedOver) > 0 || got.Datasets[0].Chat.Kwargs["api_key"] != "abc" {
		t.Errorf("got %+v, %v, %v", got, passedOver, err)
	}
}
