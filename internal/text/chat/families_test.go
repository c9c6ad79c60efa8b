package chat

import (
	"slices"
	"strings"
	"testing"
)

func TestSplitThinking(t *testing.T) {
	split := Options{ChatTemplate: "qwen3", SplitThinking: true}
	const want = "<think>\nmoon\n</think>\n\nNoon.<|im_end|>"
	for answer, want := range map[string]string{
		"<think> moon </think> Noon.":        want,
		"<reasoning>moon</reasoning>\nNoon.": want,
		"<|begin_of_thought|>\n\nmoon<|end_of_thought|>\n<|begin_of_solution|>\nNoon.\n<|end_of_solution|>\n": want,
		"Use <reasoning>this</reasoning> tag.": "<think>\n\n</think>\n\nUse <reasoning>this</reasoning> tag.<|im_end|>",
	} {
		if got := trainedRuns(show(mustNew(t, "testdata", split), talk("When?", answer))); !slices.Equal(got, []string{want}) {
			t.Errorf("%q: got %q, want %q", answer, got, want)
		}
	}
	split.ChatTemplate = "chatml" // which has no field for reasoning
	got := trainedRuns(show(mustNew(t, "testdata", split), talk("When?", "<reasoning>moon</reasoning>Noon.")))
	if !slices.Equal(got, []string{want}) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestATokenThatAlsoEndsReasoningIsNoStop(t *testing.T) {
	const harmony = "{% for m in messages %}{% if m.thinking %}analysis:{{ m.thinking }}<|end|>{% endif %}" +
		"{{ m.role }}:{{ m.content }}{{ '<|im_end|>' if loop.last and m.role == 'assistant' else '<|end|>' }}{% endfor %}"
	e := mustNew(t, "testdata", Options{Jinja: harmony, EOTTokens: []string{"<|end|>"}})
	if got := slices.Compact(e.Endings()); !slices.Equal(got, []string{"<|im_end|>"}) {
		t.Errorf("the endings are %q", got)
	}
	if got := trainedRuns(show(e, talk("a", "b", "c", "d"))); !slices.Equal(got, []string{"b<|end|>", "d<|im_end|>"}) {
		t.Errorf("it trains %q", got)
	}
}

func TestTheNextHeaderEndsAnAnswerThatNothingElseEnds(t *testing.T) {
	const glm = "{% for m in messages %}" +
		"{{ {'user': '<start_of_turn>', 'assistant': '<|im_start|>', 'tool': '<end_of_turn>'}[m.role] }}{{ m.content }}" +
		"{% for c in m.tool_calls or [] %}{{ c.function | tojson }}<|end|>{% endfor %}{% endfor %}"
	e := mustNew(t, "testdata", Options{Jinja: glm})
	if got := e.Endings(); !slices.Equal(got, []string{"<start_of_turn>", "<end_of_turn>"}) {
		t.Errorf("the endings are %q", got)
	}
	const row = `{"messages": [{"role": "user", "content": "a"},
		{"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]},
		{"role": "tool", "content": "b"}, {"role": "assistant", "content": "c"},
		{"role": "user", "content": "d"}, {"role": "assistant", "content": "e"}]}`
	want := []string{`{"name": "f", "arguments": {}}<|end|><end_of_turn>`, "c<start_of_turn>", "e"}
	if got := trainedRuns(show(e, row)); !slices.Equal(got, want) {
		t.Errorf("it trains %q, want %q", got, want)
	}
}

func TestCommandANamesTheModelsOwnTemplate(t *testing.T) {
	options := Options{ChatTemplate: "command_a"}
	own := strings.Replace(brief, ":", "<|START_RESPONSE|>", 1)
	if got := mustNew(t, modelDir(t, map[string]string{"chat_template.jinja": own}), options).Template(); got != own {
		t.Errorf("got %q", got)
	}
	_, err := tryNew(t, modelDir(t, map[string]string{"chat_template.jinja": brief}), options)
	if err == nil || !strings.Contains(err.Error(), "give its text as chat_template_jinja") {
		t.Errorf("got %v", err)
	}
}
