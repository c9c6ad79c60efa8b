package config

import (
	"fmt"
	"strings"
	"testing"
)

// wantProblem checks that err is one line that starts with want.
func wantProblem(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got  %.300v\nwant %s", err, want)
	}
}

func TestBadSettings(t *testing.T) {
	for _, test := range [][2]string{
		{"learning_rte: 1", "4: learning_rte: unknown key; did you mean learning_rate?"},
		{"colour:", "4: colour: unknown key; remove it"},
		{"path: x", "4: path: unknown key here; it belongs in an entry of datasets"},
		{"adapter: ia3", "4: adapter: this version does not support ia3; use lora, qlora or none"},
		{"adapter: lora\npeft_use_dora: true", "5: peft_use_dora: this version does not support DoRA"},
		{"load_in_4bit: true", "4: load_in_4bit: needs an adapter"},
		{"lora_model_dir: a", "4: lora_model_dir: needs an adapter"},
		{"adapter: qlora\nload_in_4bit: false", "5: load_in_4bit: false conflicts with adapter (c.yml:4)"},
		{"adapter: qlora\nload_in_8bit: true", "5: load_in_8bit: qlora is 4-bit"},
		{"adapter: lora\nload_in_4bit: true\nload_in_8bit: true", "6: load_in_8bit: true conflicts with load_in_4bit"},
		{"adapter: lora\nlora_target_modules: a.*\npeft_layers_to_transform: 1", "6: peft_layers_to_transform: cannot be"},
		{"tokens:\n  - a\n  - [PAD]", "6: tokens[1]: expected a token in quotes"},
		{"context_parallel_size: 2", "4: context_parallel_size: this version does not support"},
		{"master_weights: false\nbf16: false", "4: master_weights: false needs bf16"},
		{"base_model_config: other", "4: base_model_config: this version does not support"},
		{"plugins:\n- a.LigerPlugin\n- a.GrokfastPlugin", "6: plugins: this version does not support the plugin a.GrokfastPlugin"},
		{"kd_teacher_model: t", "4: kd_teacher_model: set kd_trainer: true too"},
		{"kd_trainer: true\nkd_alpha: 0", "5: kd_alpha: it is 0, and so is kd_ce_alpha"},
		{"kd_trainer: true\nkd_teacher_model: t\nkd_beta: 0.5", "6: kd_beta: with kd_teacher_model (c.yml:5), this version has only"},
		{"kd_trainer: true\nkd_teacher_model: t\nkd_teacher_load_in_4bit: true\nkd_teacher_load_in_8bit: true",
			"7: kd_teacher_load_in_8bit: kd_teacher_load_in_4bit (c.yml:6) is true as well"},
		{"kd_online_server_base_url: x", "4: kd_online_server_base_url: this version does not support distilling from a server"},
		{"special_tokens:\n  pad_token: a\n  eos_tokn: b", "6: special_tokens.eos_tokn: unknown key"},
		{"optimizer: muon", "4: optimizer: this version does not support muon; use adamw_torch, adamw_8bit or sgd"},
		{"optimizer: sdg\noptim_args: momentum=1", "4: optimizer: expected adamw_torch, adamw_8bit or sgd, not sdg; did you mean sgd?"},
		{"weight_decay: .nan", "4: weight_decay: expected a number of 0 or more, not .nan"},
		{"weight_decay: -0.1", "4: weight_decay: expected a number of 0 or more, not -0.1"},
		{"weight_decay: 0,1", "4: weight_decay: expected a number of 0 or more, not 0,1"},
		{"max_grad_norm: inf", "4: max_grad_norm: expected a number, not inf"},
		{"adam_beta1: 1", "4: adam_beta1: expected a number of 0 or more and below 1"},
		{"num_epochs: 0", "4: num_epochs: expected a number above 0"},
		{"sequence_len: 2.5", "4: sequence_len: expected a whole number of 2 or more, not 2.5"},
		{"sequence_len: 1e30", "4: sequence_len: expected at most 16777216"},
		{"seed: [1]", "4: seed: expected a whole number of 0 or more, not a list"},
		{"val_set_size: 1.5", "4: val_set_size: expected a count, or a fraction"},
		{"compile: maybe", "4: compile: expected true or false, not maybe"},
		{"output_dir: ''", `4: output_dir: expected a name, not ""`},
		{"model_config: {a: {b: .nan}}", "4: overrides_of_model_config: a: b: a number must be finite"},
		{"batch_size: 4", "4: batch_size: set micro_batch_size or gradient_accumulation_steps too"},
		{"batch_size: 4\nmicro_batch_size: 3", "4: batch_size: 4 is not a multiple of micro_batch_size (3)"},
		{"batch_size: 4\nmicro_batch_size: 0", "5: micro_batch_size: expected a whole number of 1 or more"},
		{"batch_size: 4\nmicro_batch_size: 1\ngradient_accumulation_steps: 1", "4: batch_size: 4 is not micro"},
		{"warmup_steps: 1\nwarmup_ratio: 0.1", "5: warmup_ratio: warmup_steps is set too (c.yml:4)"},
		{"evals_per_epoch: 1\neval_steps: 2", "5: eval_steps: evals_per_epoch is set too (c.yml:4)"},
		{"eval_steps: 2\neval_strategy: epoch", "5: eval_strategy: epoch contradicts eval_steps"},
		{"bf16: true\nfloat32: true", "5: float32: contradicts bf16"},
		{"optim_args: momentum=0.9", "4: optim_args.momentum: AdamW has no such setting"},
		{"optim_args: momentum", "4: optim_args: expected a map, or text such as"},
		{"optim_args: maximise=1", "4: optim_args.maximise: unknown key; did you mean maximize?"},
		{"optimizer: sgd\noptim_args:\n  nesterov: true", "6: optim_args.nesterov: needs a momentum above 0"},
		{"pretraining_dataset: a", "4: pretraining_dataset: datasets is set too (c.yml:3)"},
		{"test_datasets: [{path: a, type: {format: {instruction}}}]", "4: test_datasets[0].type.format: expected text in"},
		{"test_datasets: [{path: a, roles: [user]}]", "4: test_datasets[0].roles: expected a map"},
		{"test_datasets:\n- path: a\n  message_field_role: b\n  message_property_mappings:\n    role: c",
			"8: test_datasets[0].message_property_mappings.role: role is already taken from b"},
		{"seed: 1\nseed: 1", "5: seed: already set at c.yml:4"},
		{"model_revision: a\nrevision_of_model: b", "5: revision_of_model: already set at c.yml:4"},
		{"optim_args:\n\tmaximize: true", "5: YAML does not allow a tab in indentation"},
		{"fsdp:\n\t- a", "5: YAML does not allow a tab in indentation"},
		{"```", "4: a Markdown code fence"},
		{"---\nseed: 1", "5: a second YAML document"},
		{"---\n---\nseed: 1", "6: a second YAML document"},
		{"...\nseed: 1", "5: a second YAML document"},
		{"seed: *nowhere", "4: no anchor named nowhere"},
		{"a: &a [*a]", "4: no anchor named a"},
		{"<<: 3", "4: <<: only maps can be merged"},
		{"seed: !!python/name:os.getpid x", "4: the YAML tag !!python/name:os.getpid is not supported"},
		{"output_dir: \"open", "4: invalid YAML"},
	} {
		_, err := parse(minimal+test[0], nil)
		wantProblem(t, err, "c.yml:"+test[1])
	}
}

func TestBadFlags(t *testing.T) {
	for _, test := range [][3]string{
		{"learning-rate", "fast", "--learning-rate: expected a number of 0 or more, not fast"},
		{"learning-rate", "[", "--learning-rate: invalid YAML"},
		{"learning-rte", "1", "--learning-rte: unknown key; did you mean learning_rate?"},
		{"base-model", "", "c.yml: base_model: this key is required"},
		{"datasets", "[]", "--datasets: the list is empty"},
		{"datasets", "a.json", "--datasets: expected a list"},
		{"datasets", "[a.json]", "--datasets: datasets[0]: expected a map"},
		{"datasets", "[{type: alpaca}]", "--datasets: datasets[0].path: this key is required"},
		{"datasets", "[{path: a, shards: 2}]", "--datasets: datasets[0].shards: this version does not support"},
		{"datasets", "[{path: a, type: sharegpt}]", "--datasets: datasets[0].type: this version does not support"},
		{"datasets", "[{path: a, bf16: 1}]", "--datasets: datasets[0].bf16: unknown key here; it belongs at the top"},
	} {
		_, err := parse(minimal, map[string]string{test[0]: test[1]})
		wantProblem(t, err, test[2])
	}
}

func TestAllProblemsAtOnceInLineOrder(t *testing.T) {
	_, err := parse("batch_size: 0\nsed: 1\nbase_model: a\nbase_model: b\ndatasets:\n- path: a\n  typ: b", nil)
	const want = `c.yml:1: batch_size: expected a whole number of 1 or more, not 0
c.yml:2: sed: unknown key; did you mean seed?
c.yml:4: base_model: already set at c.yml:3; keep one of the two
c.yml:7: datasets[0].typ: unknown key; did you mean type?
c.yml: learning_rate: this key is required; add it`
	if err == nil || err.Error() != want {
		t.Errorf("got:\n%v", err)
	}
}

// lines joins count lines, each formatted with its number and the one before it.
func lines(count int, format string) string {
	var text strings.Builder
	for i := 1; i <= count; i++ {
		fmt.Fprintf(&text, format+"\n", i, i-1)
	}
	return text.String()
}

func TestProblemsAreCapped(t *testing.T) {
	_, err := parse(minimal+lines(maxProblems+5, "k%d: %d"), nil)
	if got := fmt.Sprint(err); strings.Count(got, "\n") != maxProblems || !strings.HasSuffix(got, "and 5 more problems") {
		t.Errorf("got:\n%v", err)
	}
}

func TestFilesThatAreNoConfig(t *testing.T) {
	for _, test := range [][2]string{
		{"", "c.yml: the file has no settings"},
		{"# only a comment\n", "c.yml: the file has no settings"},
		{"- a\n- b", "c.yml:1: expected lines of the form `key: value`, not a list"},
		{"a: " + strings.Repeat("[", 5000), "c.yml:1: values nest more than 32 levels"},
		{strings.Repeat("- ", 5000) + "a", "c.yml:1: values nest more than 32 levels"},
		{strings.Repeat("k", 5000) + ": 1", "c.yml:1: a key longer than 256 bytes"},
		{`a: "` + strings.Repeat("\t", 200_000) + `b"`, "c.yml: more than 2048 tabs"},
		{lines(5000, "k%d: %d"), "c.yml: more than 10000 YAML tokens"},
		{"a0: &a0 x\n" + lines(25, "a%[1]d: &a%[1]d [*a%[2]d, *a%[2]d, *a%[2]d]"), "c.yml:1: aliases expand"},
		{"a0: &a0 x\n" + lines(50, "a%[1]d: &a%[1]d [*a%[2]d]"), "c.yml:1: aliases expand"},
	} {
		_, err := parse(test[0], nil)
		wantProblem(t, err, test[1])
	}
}
