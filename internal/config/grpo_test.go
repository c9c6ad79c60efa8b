package config

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/shoal/shoal/reward"
)

const grpo = minimal + "rl: grpo\n"

func TestGRPOHasTRLsDefaults(t *testing.T) {
	want := GRPOOptions{
		Generations: 8, Iterations: 1, MaxCompletion: 512, Temperature: 1, TopP: 1, RepetitionPenalty: 1,
		Loss: DAPOLoss, Epsilon: 0.2, EpsilonHigh: 0.2, Scale: ByGroup, CorrectKL: true,
	}
	for _, text := range []string{"", "trl: {use_vllm: true, top_k: -1, scale_rewards: true}\nvllm: {port: 1}"} {
		c := mustParse(t, grpo+text, nil)
		if !reflect.DeepEqual(c.Objective.GRPO, want) || c.Objective.Beta != 0 || c.Answering.MaxTokens != 512 {
			t.Errorf("%q: got %+v", text, c.Objective)
		}
		if listed := strings.Contains(fmt.Sprint(c.Notices), "trl.use_vllm, vllm"); listed != (text != "") {
			t.Errorf("%q: got the notices %q", text, c.Notices)
		}
	}
}

func TestTRLKeysAreFolded(t *testing.T) {
	for text, holds := range map[string]func(*Config) bool{
		"rl: gdpo":                            func(c *Config) bool { return c.Objective.Method == GRPO && c.Objective.GRPO.NormalizeEach },
		"rl: grpo\nrl_beta: 0.3":              func(c *Config) bool { return c.Objective.Beta == 0.3 },
		"rl: grpo\ntrl: {beta: 0.3}":          func(c *Config) bool { return c.Objective.Beta == 0.3 },
		"rl: dpo\ntrl: {beta: 0.3, top_k: 2}": func(c *Config) bool { return c.Objective.Beta == 0.3 && len(c.Notices) == 1 },
		"rl: grpo\ntrl: {epsilon: 0.1}":       func(c *Config) bool { return c.Objective.GRPO.EpsilonHigh == 0.1 },
		"rl: grpo\ntrl: {scale_rewards: no}":  func(c *Config) bool { return c.Objective.GRPO.Scale == Unscaled },
		"rl: grpo\nsample_packing: true":      func(c *Config) bool { return !c.SamplePacking && !c.EvalSamplePacking },
		"rl: grpo\nchat_template_kwargs: {a: x, b: x}\ntrl: {chat_template_kwargs: {b: y}}": func(c *Config) bool {
			return reflect.DeepEqual(c.Datasets[0].Chat.Kwargs, map[string]any{"a": "x", "b": "y"})
		},
		"rl: grpo\ntest_datasets: [{path: a, type: my.Data.fn}, {path: b, type: passthrough.default}]": func(c *Config) bool {
			return c.TestDatasets[0].Transform == "my.Data.fn" && c.TestDatasets[1].Transform == ""
		},
	} {
		if c := mustParse(t, minimal+text, nil); !holds(c) {
			t.Errorf("%q: got %+v with %q", text, c.Objective, c.Notices)
		}
	}
}

func TestGRPOProblems(t *testing.T) {
	for text, want := range map[string]string{
		"trl: {num_generations: 1}":                                   "trl.num_generations: expected a whole number of 2 or more",
		"trl: {loss_type: sapo}":                                      "this version does not support sapo; use dapo",
		"trl: {sync_ref_model: true}":                                 "trl.sync_ref_model: this version does not support",
		"trl: {generation_batch_size: 12}":                            "12 is not a multiple of num_generations (8)",
		"trl: {beta: 0.1}\nrl_beta: 0.2":                              "trl.beta: 0.1 conflicts with rl_beta",
		"num_generations: 4":                                          "it belongs in the block trl",
		"trl: {reward_funcs: a.b, reward_weights: [1, 2]}":            "it lists 2, but reward_funcs lists 1",
		"trl: {reward_funcs: [exact_mach]}":                           "reward_funcs[0].type: there is no reward exact_mach; did you mean exact_match?",
		"trl: {reward_funcs: [{regex: a}]}":                           "reward_funcs[0]: expected a name, or a map such as {type:",
		"trl: {reward_funcs: [regex]}":                                "regex needs a pattern",
		"eval_reward_funcs: [{type: regex, pattern: '('}]":            "eval_reward_funcs[0]: not a valid regex",
		"eval_reward_funcs: [{type: a.b, column: c}]":                 "[0].column: a Python function takes no such argument",
		"eval_reward_funcs: [{type: length, min: 3, max: 2}]":         "min (3) is above max (2)",
		"eval_reward_funcs: [valid_json, {type: length, mx: 2}]":      "[1].mx: unknown key; did you mean max?",
		"eval_reward_funcs: [{type: length, max: 2, unit: syllable}]": "expected tokens, words or characters",
	} {
		if _, err := parse(grpo+text, nil); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want only %q", text, err, want)
		}
	}
	_, err := parse(minimal+"rl: gdpo\ntrl: {multi_objective_aggregation: sum_then_normalize}", nil)
	wantProblem(t, err, "c.yml:5: trl.multi_objective_aggregation: rl (c.yml:4) means normalize_then_sum")
	_, err = parse(minimal+"test_datasets: [{path: a, type: chatml.intl}]", nil)
	wantProblem(t, err, "c.yml:4: test_datasets[0].type: only rl: grpo and gdpo take a Python transform")
}

func TestAStepTakesWholeGroups(t *testing.T) {
	c := mustParse(t, grpo+"micro_batch_size: 2\ntrl: {num_generations: 6, generation_batch_size: 18}", nil)
	for ranks, want := range map[int]string{
		1: "set gradient_accumulation_steps: 3", 3: "<nil>", 6: "18 is not a multiple of the 12 completions of a step", 12: "<nil>",
	} {
		if _, err := c.Layout(ranks); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%d ranks: got %v, want %q", ranks, err, want)
		}
	}
}

func TestWhichRewardsApply(t *testing.T) {
	const listed = "trl: {reward_funcs: [pkg.mod.fn, org/rm-1.5, {type: length, max: 9, name: short}], reward_weights: [1, -2, 0]}\n"
	describe := func(funcs []RewardFunc) (text string) {
		for _, f := range funcs {
			text += fmt.Sprintf("%s, %s, %v; ", f.Name, f.Kind, f.Weight)
		}
		return text
	}
	own := reward.Func{Name: "own", Weight: 3, Score: func(context.Context, []reward.Sample) ([]float64, error) { return nil, nil }}
	const all, mine = "fn, a Python function, 1; rm-1.5, a reward model, -2; short, length, 0; ", "own, a Go function, 3; "
	for text, want := range map[string][2]string{
		grpo + listed: {all + mine, all + mine},
		grpo + listed + "eval_reward_funcs: valid_json": {all + mine, "valid_json, valid_json, 1; "},
		minimal + listed: {"", mine},
	} {
		c, err := mustParse(t, text, nil).WithRewards([]reward.Func{own})
		if err == nil { // a later verb finds the same in the run's record
			c, _, err = c.Following(c.Recipe(""), "record")
		}
		if err != nil {
			t.Fatal(err)
		}
		if got := [2]string{describe(c.Rewards()), describe(c.EvalRewards())}; got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
	if got := mustParse(t, minimal, nil).EvalRewards(); len(got) != 1 || got[0].Kind != ExactMatch {
		t.Errorf("by default, got %v", got)
	}
	wantProblem(t, mustParse(t, grpo, nil).CheckRewards(), "c.yml: trl.reward_funcs: GRPO needs a reward")
	wantProblem(t, mustParse(t, grpo+"trl: {reward_funcs: a.b, reward_weights: 0}", nil).CheckRewards(),
		"c.yml:5: trl.reward_weights: every reward has the weight 0")
}
