package train

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/text/chat"
)

// textModel has a tokenizer, and no weights.
const textModel = "../internal/config/starter/files/from-scratch/tiny-llama"

func TestAMissingModelIsNeverReplacedByTheBase(t *testing.T) {
	load := func(cfg *Config, choice ModelChoice) error {
		_, err := NewGenerator(t.Context(), cfg, Options{}, GeneratorOptions{Model: choice})
		return err
	}
	err := load(configure(t, nil), ModelChoice{})
	wantError(t, err, "output_dir", "holds no trained model", "shoal train")

	cfg := configure(t, settings{"output_dir": "testdata/checkpoints/v1"})
	err = load(cfg, ModelChoice{})
	wantError(t, err, "--checkpoint "+filepath.Join("testdata/checkpoints/v1", "checkpoint-2"))

	err = load(cfg, ModelChoice{Checkpoint: "testdata/lora/rslora"})
	wantError(t, err, "adapter", "use the config that trained it")

	err = load(cfg, ModelChoice{Checkpoint: textModel})
	wantError(t, err, "has no weights")
}

// The ids of a prompt are those that bore no loss in the training row with the same question.
func TestPromptsAreThoseOfTraining(t *testing.T) {
	const question, answer = "Why?", "Because."
	exchange := settings{"instruction": question, "input": "x", "output": answer}
	conversation := settings{"messages": []settings{
		{"role": "user", "content": question}, {"role": "assistant", "content": answer},
	}}
	asked := []chat.Message{{Role: "user", Content: question}, {Role: "input", Content: "x"}}
	const headersOnly = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<end>\n{% endfor %}"
	for name, c := range map[string]struct {
		rowType  any
		row      settings
		changes  settings
		messages []chat.Message
		ending   string
	}{
		"alpaca": {"alpaca", exchange, nil, asked, ""},
		"custom": {settings{"format": "Q {instruction} {input} A:", "system_prompt": "Be brief. "}, exchange, nil, asked, ""},
		"added tokens": {"chat_template", conversation,
			settings{"chat_template": "chatml", "tokens": []string{"<|im_start|>", "<|im_end|>"}}, asked[:1], "<|im_end|>"},
		"no generation prompt": {"chat_template", conversation,
			settings{"chat_template_jinja": headersOnly}, asked[:1], "<end>"},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := configure(t, settings{
				"base_model": textModel, "sequence_len": 512,
				"datasets": []settings{{"path": writeJSON(t, "rows.jsonl", c.row), "type": c.rowType}},
			}.with(c.changes))
			ids, labels := must(Preprocess(t.Context(), cfg, Options{})).Splits[0].Row(0)
			want := ids[:slices.IndexFunc(labels, func(label int32) bool { return label != IgnoreLabel })]

			m := must(assemble.Open(t.Context(), site.Alone(1), assemble.SpecOf(cfg.settings)))
			f := must(infer.NewFormat(cfg.settings, m, dataset.Parts{}))
			if got := must(f.Encode(c.messages)); !slices.Equal(got, want) {
				t.Errorf("the prompt is %q, want %q", f.Tokenizer.Decode(got, false), f.Tokenizer.Decode(want, false))
			}
			eos, _ := f.Tokenizer.EOS()
			stops := f.Tokenizer.Decode(f.StopTokens, false) + strings.Join(f.StopTexts, "")
			wantWords(t, stops, c.ending, f.Tokenizer.Token(eos))
		})
	}
}
