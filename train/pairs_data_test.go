package train

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/text/chat"
)

func TestAModelTrainedOnPairsIsPromptedAsItsRowsWere(t *testing.T) {
	model := t.TempDir()
	check(t, os.CopyFS(model, os.DirFS(withText(nil)["base_model"].(string))))
	const template = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}{{ eos_token }}{% endfor %}" +
		"{% if add_generation_prompt %}assistant:\n{% endif %}"
	check(t, os.WriteFile(filepath.Join(model, "chat_template.jinja"), []byte(template), 0o600))
	for _, c := range []struct {
		prompt, rowType any
		want            string
	}{
		{"Why?\n", nil, "Why?\n"},
		{[]settings{{"role": "user", "content": "Why?\n"}}, nil, "user:\nWhy?\n<|endoftext|>assistant:\n"},
		{"Why?\n", settings{"prompt_format": "Q: {prompt}"}, "Q: Why?\n"},
	} {
		rows := writeJSON(t, "rows.jsonl", settings{"prompt": c.prompt, "chosen": "Yes", "rejected": "No"})
		cfg := configure(t, withText(settings{
			"base_model": model, "rl": "simpo", "max_steps": 1, "datasets": []settings{{"path": rows, "type": c.rowType}},
		}))
		ids, labels := must(Preprocess(t.Context(), cfg, Options{})).Splits[0].Rejected(0)
		trained := ids[:slices.IndexFunc(labels, func(label int32) bool { return label != IgnoreLabel })]
		must(Run(t.Context(), cfg, Options{}))
		f := generator(t, cfg, GeneratorOptions{}).format
		got := must(f.Encode([]chat.Message{{Role: "user", Content: "Why?\n"}}))
		if !slices.Equal(got, trained) || f.Decode(got) != c.want {
			t.Errorf("the prompt is %q, and was %q in training; want %q", f.Decode(got), f.Decode(trained), c.want)
		}
	}
}
