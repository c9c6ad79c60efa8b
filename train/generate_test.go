package train

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
)

func ask(question string) []Message { return []Message{{Role: "user", Content: question}} }

func generator(t *testing.T, cfg *Config, which GeneratorOptions) *Generator {
	t.Helper()
	g, err := NewGenerator(t.Context(), cfg, Options{Threads: 1}, which)
	check(t, err)
	t.Cleanup(func() { check(t, g.Close()) })
	return g
}

// lessons are two answers to learn by heart. One has characters that take several tokens.
var lessons = map[string]string{"A?": "ay é🐟", "B?": "bee"}

func teach(t *testing.T, changes settings) *Config {
	t.Helper()
	var rows []settings
	for _, question := range []string{"A?", "B?"} {
		rows = append(rows, settings{"instruction": question, "output": lessons[question], "messages": []settings{
			{"role": "user", "content": question}, {"role": "assistant", "content": lessons[question]},
		}})
	}
	rowType := changes["type"]
	delete(changes, "type")
	if rowType == nil {
		rowType = settings{"no_input_format": "{instruction}>"}
	}
	path := writeJSON(t, "rows.jsonl", rows...)
	cfg := configure(t, settings{
		"base_model": textModel, "datasets": []settings{{"path": path, "type": rowType}},
		"overrides_of_model_config": settings{"num_hidden_layers": 1}, "micro_batch_size": 2, "max_steps": 120,
		"learning_rate": 0.005, "logging_steps": 1000,
	}.with(changes))
	must(Run(t.Context(), cfg, Options{Threads: 1}))
	return cfg
}

func TestAModelAnswersAsItWasTaught(t *testing.T) {
	lora := settings{"adapter": "lora", "lora_target_linear": true, "lora_modules_to_save": []string{"lm_head"}}
	for name, changes := range map[string]settings{
		"whole": {}, "bf16": {"bf16": true}, "lora": lora,
		"qlora": lora.with(settings{"adapter": "qlora", "load_in_4bit": true, "bf16": true}),
		"new stop token": {
			"type": "chat_template", "chat_template": "chatml", "tokens": []string{"<|im_start|>", "<|im_end|>"},
		},
		"stop text": {
			"type":                "chat_template",
			"chat_template_jinja": "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<end>{% endfor %}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := teach(t, changes)
			tuned, base := generator(t, cfg, GeneratorOptions{}), generator(t, cfg, GeneratorOptions{Model: ModelChoice{Base: true}})
			for question, want := range lessons {
				var pieces []string
				r := Request{Messages: ask(question), MaxTokens: 40}
				if got := must(base.Generate(t.Context(), r)); got.Text == want {
					t.Error("the base model knows the answer")
				}
				r.Stream = func(text string) error { pieces = append(pieces, text); return nil }
				got := must(tuned.Generate(t.Context(), r))
				if got.Text != want || !got.Ended || strings.Join(pieces, "") != want || len(pieces) < 2 {
					t.Errorf("%s got %+v in the pieces %q, want %q", question, got, pieces, want)
				}
			}
		})
	}
}

func baseGenerator(t *testing.T, which GeneratorOptions) *Generator {
	which.Model.Base = true
	return generator(t, configure(t, settings{"base_model": textModel}), which)
}

func TestTheSeedDecidesWhatIsDrawn(t *testing.T) {
	draw := func(g *Generator, seed int64) []int32 {
		return must(g.Generate(t.Context(), Request{Messages: ask("Hi"), MaxTokens: 8, Temperature: 1, Seed: seed})).Tokens
	}
	g := baseGenerator(t, GeneratorOptions{})
	first, second := draw(g, 0), draw(g, 0)
	if slices.Equal(first, second) || slices.Equal(first, draw(g, 7)) {
		t.Error("other random numbers give the same tokens")
	}
	if !slices.Equal(first, draw(g, 42)) || !slices.Equal(first, draw(baseGenerator(t, GeneratorOptions{}), 0)) {
		t.Error("the config's seed does not give the same tokens again")
	}
}

func TestAnAnswerCanBeCutShort(t *testing.T) {
	g := baseGenerator(t, GeneratorOptions{ContextLength: 12})
	r := Request{Messages: ask("Hi")}
	whole := must(g.Generate(t.Context(), r))
	if whole.Ended || whole.PromptTokens+len(whole.Tokens) != 12 {
		t.Errorf("%+v does not fill the context", whole)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for want, stream := range map[error]func(string) error{
		context.Canceled:      func(string) error { cancel(); return nil },
		errors.ErrUnsupported: func(string) error { return errors.ErrUnsupported },
	} {
		r.Stream = stream
		within := t.Context()
		if errors.Is(want, context.Canceled) {
			within = ctx
		}
		if part, err := g.Generate(within, r); !errors.Is(err, want) || part.Text == "" || part.Text == whole.Text {
			t.Errorf("got %q and %v, want a part of %q and %v", part.Text, err, whole.Text, want)
		}
	}
	if again := must(g.Generate(t.Context(), Request{Messages: r.Messages})); again.Text != whole.Text {
		t.Errorf("after errors the answer is %q, want %q", again.Text, whole.Text)
	}
}

func TestGeneratorRefusals(t *testing.T) {
	g := baseGenerator(t, GeneratorOptions{ContextLength: 12})
	for words, r := range map[string]Request{
		"the context length is 12": {Messages: ask("far too long for that, by a long way")},
		"not UTF-8":                {Messages: ask("\xff")},
		"no message from the user": {},
		"temperature is -1":        {Temperature: -1},
		"top-p is 2":               {Temperature: 1, TopP: 2},
		"no effect":                {TopP: 0.5},
	} {
		_, err := g.Generate(t.Context(), r)
		wantError(t, err, words)
	}
	check(t, g.Close())
	_, err := g.Generate(t.Context(), Request{Messages: ask("Hi")})
	wantError(t, err, "closed")

	cfg, base := configure(t, settings{"base_model": textModel}), GeneratorOptions{Model: ModelChoice{Base: true}}
	_, err = NewGenerator(t.Context(), cfg, Options{MaxMemory: 1 << 10}, base)
	if !errors.Is(err, ErrDoesNotFit) {
		t.Errorf("under a cap: %v", err)
	}
	_, err = NewGenerator(t.Context(), cfg, Options{Ranks: 2}, base)
	wantError(t, err, "2 ranks")
}
