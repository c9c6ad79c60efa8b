package judge

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/reward"
)

const functions = `
import asyncio, os, random

def arguments(prompts, completions, completion_ids, level, trainer_state, log_extra, log_metric, **others):
    log_extra("got", [list(row) for row in zip(prompts, completions, completion_ids, level, others["rare"])])
    log_metric("step", trainer_state.global_step / trainer_state.max_steps)
    return [None if n is None else n > 1 for n in level]

async def later(completions):
    await asyncio.sleep(0)
    return (random.random() for _ in completions)

def raises(level, **_): return [1 / (n - 2) for n in level[:2]]
def nan(level, **_): return [float("nan") if n == 2 else 0 for n in level]
def text(level, **_): return ["1" if n == 2 else 0 for n in level]
def short(level, **_): return [0 for n in level if n != 2]
def scalar(level, **_): return 1.0 if 2 in level else [0]
def crashes(level, **_): return [os._exit(3) if n == 2 else 0 for n in level]
def hangs(level, **_):
    while 2 in level: pass
    return [0]
def needs(completions, levl, **_): pass
`

var samples = []reward.Sample{
	{Prompt: "p", Completion: "a", CompletionIDs: []int32{5}, Columns: []byte(`{"level": 1}`), Expected: "a", Origin: "d.jsonl:1"},
	{Messages: []byte(`[{"role":"user","content":"q"}]`), Completion: "b\xff", Columns: []byte(`{"level": 2}`), Origin: "d.jsonl:2"},
	{Prompt: "r", Completion: "c", Origin: "d.jsonl:3"},
}

// open makes a judge from a config that lies beside the module user.
func open(t *testing.T, settings string, own ...reward.Func) (*Judge, error) {
	t.Helper()
	dir := t.TempDir()
	if strings.Contains(settings, "user.") {
		tooltest.Need(t, "python3", "apt-get install python3")
	}
	const rest = "base_model: m\nlearning_rate: 1\ndatasets: {path: d}\nrl: grpo\nbf16: false\n"
	for name, text := range map[string]string{"c.yml": rest + settings, "user.py": functions} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	c, err := config.Load(filepath.Join(dir, "c.yml"), nil)
	if err == nil {
		c, err = c.WithRewards(own)
	}
	if err != nil {
		t.Fatal(err)
	}
	at := site.Alone(1)
	at.Warning = func(message string) { t.Log(message) }
	j, err := Open(t.Context(), Options{Site: at, Config: c, Rewards: c.Rewards()})
	if err == nil {
		t.Cleanup(func() { _ = j.Close() })
	}
	return j, err
}

func mustOpen(t *testing.T, settings string, own ...reward.Func) *Judge {
	t.Helper()
	j, err := open(t, settings, own...)
	if err != nil {
		t.Fatal(err)
	}
	return j
}

func TestPythonGetsTRLsArguments(t *testing.T) {
	j := mustOpen(t, "trl: {reward_funcs: [user.arguments, user.later, user.later], reward_weights: [3, 0, 0]}",
		reward.Each("own", func(s reward.Sample) (float64, error) { return float64(len(s.Completion)), nil }))
	rows := append(slices.Clone(samples), reward.Sample{Columns: []byte(`{"rare": 1}`)})
	if err := j.Check(t.Context(), slices.Values(rows)); err != nil {
		t.Fatal(err)
	}
	at := func(step int) Scores {
		scores, err := j.Score(t.Context(), samples, State{Step: step, Steps: 4})
		if err != nil {
			t.Fatal(err)
		}
		return scores
	}
	first, other, again := at(1), at(2), at(1)
	got := fmt.Sprint(j.Names, first.ByReward[0], first.Total, first.Metrics, first.Extra["got"])
	const want = `[arguments later later_2 own] [0 1 NaN] [1 5 1] map[step:[0.25]] [["p", "a", [5], 1, null] ` +
		`[[{"role": "user", "content": "q"}], [{"role": "assistant", "content": "b\ufffd"}], [], 2, null] ["r", "c", [], null, null]]`
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if !slices.Equal(first.ByReward[1], again.ByReward[1]) || slices.Equal(first.ByReward[1], other.ByReward[1]) {
		t.Errorf("random gives %v, %v and %v, but should follow the step", first.ByReward[1], other.ByReward[1], again.ByReward[1])
	}
}

// wantBlame checks that the second sample is named.
func wantBlame(t *testing.T, j *Judge, want string) {
	t.Helper()
	_, err := j.Score(t.Context(), samples, State{})
	failure, ok := errors.AsType[*reward.Error](err)
	if !ok || failure.Reward != j.Names[0] || !strings.Contains(err.Error(), j.Names[0]+" failed on d.jsonl:2") ||
		!strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want d.jsonl:2 and %q", err, want)
	}
}

func TestPythonFailuresNameTheRow(t *testing.T) {
	j := mustOpen(t, "trl: {reward_funcs: user.any}")
	f := j.scorers[0].(*pythonFunc) // one child serves all
	for function, want := range map[string]string{
		"raises":  "it raised ZeroDivisionError: division by zero\n  File ",
		"nan":     "it returned NaN",
		"text":    "it returned '1'; return a number",
		"short":   "it returned 2 scores for 3 completions",
		"scalar":  "it returned 1.0; return a list",
		"crashes": "python3 ended with exit status 3",
	} {
		f.Source = "user." + function
		wantBlame(t, j, want)
	}
	for source, want := range map[string]string{
		"user.needs": "c.yml:6: trl.reward_funcs[0]: user.needs needs the argument levl, but no row has such a column",
		"usr.fn":     "there is no module usr; put usr.py in the current folder or beside the config",
	} {
		f.Source = source
		if err := j.Check(t.Context(), slices.Values(samples)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAPythonFunctionThatHangsIsStopped(t *testing.T) {
	j := mustOpen(t, "reward_timeout: 0.2\ntrl: {reward_funcs: user.hangs}")
	_, err := j.Score(t.Context(), samples[1:2], State{})
	if text := fmt.Sprint(err); !strings.Contains(text, "d.jsonl:2") || !strings.Contains(text, "did not return in 200ms") {
		t.Errorf("got %v", err)
	}
}

func TestGoFailuresNameTheRow(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	for want, fail := range map[string]func() (float64, error){
		"no luck":             func() (float64, error) { return 0, errors.New("no luck") },
		"it panicked: oh\n":   func() (float64, error) { panic("oh") },
		"ended its goroutine": func() (float64, error) { runtime.Goexit(); return 0, nil },
		"it returned -Inf":    func() (float64, error) { return math.Inf(-1), nil },
		"it returned 1e+39":   func() (float64, error) { return 1e39, nil },
		"did not return in":   func() (float64, error) { <-release; return 0, nil },
	} {
		settings := ""
		if want == "did not return in" {
			settings = "reward_timeout: 0.3"
		}
		wantBlame(t, mustOpen(t, settings, reward.Each("own", func(s reward.Sample) (float64, error) {
			if s.Origin == samples[1].Origin {
				return fail()
			}
			return reward.None, nil
		})), want)
	}
}

func TestAFailureOfTheWholeBatchBlamesNoRow(t *testing.T) {
	j := mustOpen(t, "", reward.Func{Name: "own", Weight: 1, Score: func(context.Context, []reward.Sample) ([]float64, error) {
		return []float64{0}, nil
	}})
	_, err := j.Score(t.Context(), samples, State{})
	if want := "no single row was found at fault; the batch has d.jsonl:1, d.jsonl:2, d.jsonl:3"; !strings.HasSuffix(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestCancellingIsNoFailureOfTheReward(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	j := mustOpen(t, "", reward.Each("own", func(reward.Sample) (float64, error) {
		cancel()
		return 0, nil
	}))
	_, err := j.Score(ctx, samples, State{})
	if _, blamed := errors.AsType[*reward.Error](err); blamed || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAnUnscoredSampleDrawsOneWarning(t *testing.T) {
	j := mustOpen(t, "", reward.Each("own", func(s reward.Sample) (float64, error) {
		return map[bool]float64{false: reward.None}[s.Expected != ""], nil
	}))
	var warnings []string
	j.warn = func(message string) { warnings = append(warnings, message) }
	if _, err := j.Score(t.Context(), samples, State{}); err != nil || len(warnings) != 1 || !strings.HasPrefix(warnings[0], "d.jsonl:2: ") {
		t.Errorf("got %q and %v", warnings, err)
	}
}

func TestGRPONeedsAReward(t *testing.T) {
	if _, err := open(t, ""); !strings.Contains(fmt.Sprint(err), "GRPO needs a reward") {
		t.Errorf("got %v", err)
	}
}

func TestAMissingColumnIsRefusedFirst(t *testing.T) {
	err := mustOpen(t, "trl: {reward_funcs: {type: number_match, column: level, name: right}}").Check(t.Context(), slices.Values(samples))
	if want := "the reward right failed on d.jsonl:3"; !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestIdentityFollowsTheSettings(t *testing.T) {
	seen := map[string]string{}
	for _, trl := range []string{
		"exact_match", "exact_match, reward_weights: 2", "{type: exact_match, column: a}", "{type: regex, pattern: a}",
		"{type: regex, pattern: b}", "{type: length, max: 1}", "{type: length, max: 1, unit: words}", "a.fn", "b.fn", "testdata/model",
	} {
		id, err := mustOpen(t, "trl: {reward_funcs: "+trl+"}").Identity(t.Context())
		if other := seen[fmt.Sprint(id)]; other != "" || err != nil {
			t.Errorf("%s has the identity of %q, or %v", trl, other, err)
		}
		seen[fmt.Sprint(id)] = trl
	}
}

func TestRewardModelMatchesTransformers(t *testing.T) {
	var golden struct {
		Samples []struct {
			Prompt, Completion string
			Messages           jsontext.Value
		}
		Scores map[string][]float64
	}
	text, err := os.ReadFile("testdata/golden.json")
	if err := errors.Join(err, json.Unmarshal(text, &golden, json.MatchCaseInsensitiveNames(true))); err != nil {
		t.Fatal(err)
	}
	var batch []reward.Sample
	for _, s := range slices.Repeat(golden.Samples, 2) {
		batch = append(batch, reward.Sample{Prompt: s.Prompt, Messages: s.Messages, Completion: s.Completion})
	}
	j := mustOpen(t, `trl: {reward_funcs: [testdata/model, testdata/model], reward_processing_classes: [null, testdata/padded],
  chat_template_kwargs: {style: "!"}}`)
	got, err := j.Score(t.Context(), batch, State{})
	if err != nil || j.Memory().Variables == 0 {
		t.Fatal(err, j.Memory())
	}
	for i, tokenizer := range []string{"model", "padded"} {
		for k, want := range slices.Repeat(golden.Scores[tokenizer], 2) {
			if !(math.Abs(got.ByReward[i][k]-want) < 1e-5) {
				t.Errorf("with the tokenizer in %s, sample %d scores %v, want %v", tokenizer, k, got.ByReward[i][k], want)
			}
		}
	}
	// Past the model's context, only the end is read. The second batch has more texts than a run takes.
	end := strings.Repeat("xy ", 40)
	long := append([]reward.Sample{{Prompt: "one " + end}, {Prompt: "another " + end}}, slices.Repeat(batch[1:2], maxTexts+1)...)
	cut, err := j.Score(t.Context(), long, State{})
	if err != nil || cut.Total[0] != cut.Total[1] || cut.Total[len(long)-1] != got.Total[1] {
		t.Errorf("got %v, %v", cut.Total, err)
	}
}

func TestALanguageModelIsNoRewardModel(t *testing.T) {
	_, err := open(t, "trl: {reward_funcs: ../../../train/testdata/preference/base}")
	if want := "is not a sequence classifier with one output"; !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}
