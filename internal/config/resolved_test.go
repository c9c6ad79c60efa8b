package config

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestResolved(t *testing.T) {
	c := mustParse(t, minimal+`fp16: true
tokens: ["<a>", b]
chat_template_jinja: "{{ x }}\n"
deepspeed: {train_batch_size: 8, gradient_clipping: 0, zero_optimization: {stage: 2}}
`, map[string]string{"optimizer": "adamw_torch"})
	layout, err := c.Layout(2)
	if err != nil {
		t.Fatal(err)
	}
	got := c.WithLayout(layout).Resolved()
	for _, want := range []Setting{
		{"base_model", "org/model", "c.yml:1"},
		{"learning_rate", "0.0001", "c.yml:2"},
		{"datasets[0].path", "rows.jsonl", "c.yml:3"},
		{"fp16", "true", "c.yml:4"},
		{"tokens", `["<a>", b]`, "c.yml:5"},
		{"chat_template_jinja", "{{ x }}\n", "c.yml:6"},
		{"deepspeed.zero_optimization.stage", "2", "c.yml:7"},
		{"max_grad_norm", "0", "c.yml:7"},
		{"optimizer", "adamw", "--optimizer"},
		{"bf16", "true", ""},
		{"micro_batch_size", "4", ""},
		{"weight_decay", "0", ""},
		{"seed", "42", ""},
	} {
		if !slices.Contains(got, want) {
			t.Errorf("%q is not in %q", want, got)
		}
	}
	seen := map[string]bool{"datasets": true, "deepspeed": true, "max_steps": true}
	for _, s := range got {
		if seen[s.Key] {
			t.Errorf("%q is a repeat, a block or unset", s)
		}
		seen[s.Key] = true
	}
}

func TestResolvedHasNoCredential(t *testing.T) {
	c := mustParse(t, `base_model: org/model
learning_rate: 1e-4
revision_of_model: hf_SECRETSECRETSECRETSECRET
datasets: [{path: "https://me:SECRET@example.com/rows.jsonl?signature=SECRET"}]
hf_use_auth_token: SECRET
comet_api_key: SECRET
deepspeed: {comet: {enabled: true, key: SECRET}, x: &a SECRET, wandb: {team: *a}}
overrides_of_model_config: {token: SECRET, inner: [{API_KEY: SECRET}], eos_token: "</s>"}
`, map[string]string{"swanlab-lark-webhook-url": "SECRET"})
	got := fmt.Sprint(c.Resolved())
	if strings.Contains(got, "SECRET") {
		t.Errorf("a credential is in %s", got)
	}
	for _, want := range []string{"https://***@example.com/rows.jsonl?***", `eos_token: "</s>"`} {
		if !strings.Contains(got, want) {
			t.Errorf("%s is not in %s", want, got)
		}
	}
}
