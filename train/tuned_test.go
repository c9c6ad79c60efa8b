package train

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/text/chat"
)

// textModel has a tokenizer, and no weights.
const textModel = "../internal/config/starter/files/from-scratch/tiny-llama"

func TestAMissingModelIsNeverReplacedByTheBase(t *testing.T) {
	_, err := chooseModel(t.Context(), configure(t, nil), Options{}, ModelChoice{})
	wantError(t, err, "output_dir", "holds no trained model", "shoal train")

	cfg := configure(t, settings{"output_dir": "testdata/checkpoints/v1"})
	_, err = chooseModel(t.Context(), cfg, Options{}, ModelChoice{})
	wantError(t, err, "--checkpoint "+filepath.Join("testdata/checkpoints/v1", "checkpoint-2"))

	_, err = chooseModel(t.Context(), cfg, Options{}, ModelChoice{Checkpoint: "testdata/lora/rslora"})
	wantError(t, err, "adapter", "use the config that trained it")

	m := must(chooseModel(t.Context(), cfg, Options{}, ModelChoice{Checkpoint: textModel}))
	_, err = m.openWeights(t.Context())
	wantError(t, err, "has no weights")
}

// The ids of a prompt are those that bore no loss in the training row with the same question.
func TestPromptsAreThoseOfTraining(t *testing.T) {
	const question, answer = "Why?", "Because."
	exchange := settings{"instruction": question, "input": "x", "output": answer}
	conversation := settings{"messages": []settings{
		{"role": "user", "content": question}, {"role": "assistant", "content": answer},
	}}
	asked := []chat.Message{{Role: userRole, Content: question}, {Role: inputRole, Content: "x"}}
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

			f := must(must(chooseModel(t.Context(), cfg, Options{}, ModelChoice{Base: true})).promptFormat())
			if got := must(f.encode(c.messages)); !slices.Equal(got, want) {
				t.Errorf("the prompt is %q, want %q", f.tokenizer.Decode(got, false), f.tokenizer.Decode(want, false))
			}
			eos, _ := f.tokenizer.EOS()
			stops := f.tokenizer.Decode(f.stopTokens, false) + strings.Join(f.stopTexts, "")
			wantWords(t, stops, c.ending, f.tokenizer.Token(eos))
		})
	}
}
