package config

import (
	"slices"
	"strings"
	"testing"
)

func TestTheTokenizersDefaultIsTheTopLevelTemplate(t *testing.T) {
	const fallback = "tokenizer_default_fallback_alpaca"
	for _, c := range []struct{ top, entry, name, jinja string }{
		{"chat_template: chatml", "tokenizer_default", "chatml", ""},
		{"chat_template: chatml", fallback, "chatml", ""},
		{"chat_template_jinja: own.jinja", "tokenizer_default", "", "own.jinja"},
		{"chat_template: chatml", "gemma", "gemma", ""},
		{"chat_template: tokenizer_default", fallback, fallback, ""},
		{"", "tokenizer_default", "tokenizer_default", ""},
	} {
		entry := "datasets: [{path: a, type: chat_template, chat_template: " + c.entry + "}]\n"
		if got := mustParse(t, withoutData+entry+c.top, nil).Datasets[0].Chat; got.ChatTemplate != c.name || got.Jinja != c.jinja {
			t.Errorf("%s under %q: got %q and %q", c.entry, c.top, got.ChatTemplate, got.Jinja)
		}
	}
}

func TestLeaveOutNamesKinds(t *testing.T) {
	const entry = withoutData + "datasets: [{path: a, type: chat_template, leave_out: "
	got := mustParse(t, entry+"[tools, reasoning]}]", nil).Datasets[0].Chat.LeaveOut
	if !slices.Equal(got, []string{"tools", "reasoning"}) {
		t.Errorf("got %q", got)
	}
	_, err := parse(entry+"reasonning}]", nil)
	if err == nil || !strings.Contains(err.Error(), "did you mean reasoning?") {
		t.Errorf("got %v", err)
	}
}
