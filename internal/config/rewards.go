package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/suggest"
	"github.com/shoal/shoal/reward"
)

const (
	rewardsKey     = "trl.reward_funcs"
	evalRewardsKey = "eval_reward_funcs"
)

const maxSamplingBatch = 4096

// A RewardFunc is an entry of reward_funcs or eval_reward_funcs, or a program's own reward.
type RewardFunc struct {
	Key    string // where it is written, such as trl.reward_funcs[0]; empty if it is not
	Kind   RewardKind
	Name   string // as in TRL, unless the entry gives one
	Weight float64

	Source              string // the Python function, or the model's folder or Hub id
	Revision, Tokenizer string // of a model; they may be empty
	Column, Pattern     string
	Min, Max            int
	Unit                reward.Unit
	Own                 *reward.Func
}

// A RewardKind says what computes a reward.
type RewardKind string

// The kinds of reward. The first five are built in, and spell themselves.
const (
	ExactMatch   RewardKind = "exact_match"
	NumberMatch  RewardKind = "number_match"
	RegexMatch   RewardKind = "regex"
	ValidJSON    RewardKind = "valid_json"
	LengthReward RewardKind = "length"
	PythonReward RewardKind = "a Python function"
	ModelReward  RewardKind = "a reward model"
	OwnReward    RewardKind = "a Go function"
)

var builtInRewards = []string{string(ExactMatch), string(NumberMatch), string(RegexMatch), string(ValidJSON), string(LengthReward)}

// rewardArguments lists the keys that each kind takes, besides type and name.
var rewardArguments = map[RewardKind][]string{
	ExactMatch: {"column"}, NumberMatch: {"column"}, RegexMatch: {"pattern"}, LengthReward: {"min", "max", "unit"},
	ModelReward: {"revision"},
}

// pythonName matches a function with its module.
var pythonName = regexp.MustCompile(`^[\pL\pN_-]+(\.[\pL\pN_-]+)*\.[\pL_][\pL\pN_]*$`)

// Answering holds the settings with which an evaluation generates answers, and scores them.
type Answering struct {
	InRun     bool // eval_generate
	Rows      int  // of each held-out set; 0 for all
	MaxTokens int  // 0 leaves it to the expected answers

	rewards []RewardFunc // see [Config.EvalRewards]
}

func (d *decoder) answeringKeys() table {
	const own = " axolotl has no such key."
	a := &d.Answering
	return table{
		honour("eval_generate", &a.InRun, boolean, "false",
			"At each evaluation of a run, also generate answers for held-out rows, and score them."+own),
		honour("eval_generate_rows", &a.Rows, integer(0, maxExact), "100",
			"The most rows of each held-out set that are answered, or 0 for all."+own),
		honour("eval_max_new_tokens", &a.MaxTokens, integer(1, maxSize), "",
			"The most tokens in such an answer. The default is twice the longest expected answer plus 16, "+
				"or with GRPO max_completion_length."),
		rewardList(evalRewardsKey, &a.rewards,
			"The rewards that score those answers. The default is exact_match, or with GRPO the run's rewards."+own),
		honour("sampling_batch_size", &d.SamplingBatch, integer(1, maxSamplingBatch), "",
			"The most answers that each data rank generates at once in a run. Fewer take less memory, and on the CPU give the "+
				"same answers. The default is 64 on the CPU and 256 on a GPU, with a cache no larger than the weights."+own),
		honour("reward_timeout", &d.RewardTimeout, positiveUpTo(maxSize), "600",
			"The seconds that a reward function or a data transform may take for one batch."+own),
	}
}

// rewardList returns a key that lists rewards. An entry that is not a map is short for one with only a type.
func rewardList(name string, field *[]RewardFunc, doc string) Key {
	read := func(d *decoder, key string, n *node) error {
		items := n.items
		if n.shape != list {
			items = []*node{n}
		}
		for i, item := range items {
			if item.shape == scalar {
				item = &node{shape: mapping, at: item.at, entries: []entry{{"type", item.at, item}}}
			}
			*field = append(*field, d.decodeReward(indexed(key, i), item))
		}
		return nil
	}
	return Key{Name: name, Type: "list", Doc: doc, inner: rewardKeys(new(RewardFunc)), read: read}
}

// rewardKeys returns the table for one entry of a list of rewards.
func rewardKeys(f *RewardFunc) table {
	return table{
		honour("type", &f.Source, path, "", strings.Join(builtInRewards, ", ")+
			", a Python function such as rewards.correct, or the folder or Hub id of a reward model.").require(),
		honour("name", &f.Name, text, "", "The reward's name in the metrics. The default is the last part of type."),
		honour("column", &f.Column, text, "", "For exact_match and number_match: the column with the right answer. "+
			"The default is the row's own answer, or else the column answer or solution."),
		honour("pattern", &f.Pattern, exactText("a regex in quotes", 1), "", "For regex: what to search the completion for."),
		honour("min", &f.Min, integer(0, maxExact), "", "For length: the shortest completion that scores 1."),
		honour("max", &f.Max, integer(1, maxExact), "", "For length: the longest completion that scores 1."),
		honour("unit", &f.Unit, oneOf(reward.Tokens, reward.Words, reward.Characters), "tokens",
			"For length: tokens, words or characters."),
		honour("revision", &f.Revision, text, "", "For a reward model on the Hub: the branch, tag or commit."),
	}
}

func (d *decoder) decodeReward(key string, n *node) RewardFunc {
	f := RewardFunc{Key: key, Weight: 1}
	d.places[key] = n.at
	if n.shape != mapping || len(n.entries) == 1 && slices.Contains(builtInRewards, n.entries[0].name) {
		d.fail(key, errors.New("expected a name, or a map such as {type: number_match, column: answer}"))
		return f
	}
	keys, before := rewardKeys(&f), len(d.problems)
	d.decodeMap(key, keys, n.entries)
	if len(d.problems) > before {
		return f
	}
	d.fail(nested(key, "type"), f.classify())
	for _, name := range keys.names() {
		if d.IsSet(nested(key, name)) && !slices.Contains(append([]string{"type", "name"}, rewardArguments[f.Kind]...), name) {
			d.fail(nested(key, name), fmt.Errorf("%s takes no such argument; remove it", f.Kind))
		}
	}
	d.fail(key, f.checkArguments())
	return f
}

// classify tells the kind and the name from the type.
func (f *RewardFunc) classify() error {
	info, err := os.Stat(f.Source)
	isFolder, name := err == nil && info.IsDir(), f.Source
	switch hint := suggest.Hint(f.Source, builtInRewards); {
	case slices.Contains(builtInRewards, f.Source):
		f.Kind, f.Source = RewardKind(f.Source), ""
	case isFolder || strings.ContainsAny(f.Source, `/\`):
		name = strings.TrimRight(name, `/\`)
		f.Kind, name = ModelReward, name[strings.LastIndexAny(name, `/\`)+1:]
	case pythonName.MatchString(f.Source):
		f.Kind, name = PythonReward, name[strings.LastIndex(name, ".")+1:]
	case hint != "":
		f.Kind = ModelReward
		return fmt.Errorf("there is no reward %s%s", printable(f.Source), hint)
	default:
		f.Kind = ModelReward // a folder, which may have moved since a run recorded it
	}
	f.Name = cmp.Or(f.Name, name)
	return nil
}

func (f RewardFunc) checkArguments() error {
	switch {
	case f.Kind == RegexMatch && f.Pattern == "":
		return errors.New("regex needs a pattern, as in {type: regex, pattern: '^Yes'}")
	case f.Kind == RegexMatch:
		_, err := reward.Regex(f.Pattern)
		return err
	case f.Kind == LengthReward && f.Min == 0 && f.Max == 0:
		return errors.New("length needs a min or a max, as in {type: length, max: 50}")
	case f.Kind == LengthReward && f.Max > 0 && f.Min > f.Max:
		return fmt.Errorf("min (%d) is above max (%d); change one of the two", f.Min, f.Max)
	}
	return nil
}

// AnswersInRun reports whether the evaluations of a run generate answers. They are all that GRPO has to go by.
func (c *Config) AnswersInRun() bool {
	return c.evaluates() && (c.Answering.InRun || c.Objective.Samples())
}

// Rewards returns those that GRPO learns from: the config's, and then the program's.
func (c *Config) Rewards() []RewardFunc {
	if !c.Objective.Samples() {
		return nil
	}
	return slices.Concat(c.Objective.GRPO.rewards, c.ownRewards)
}

// EvalRewards returns those that score the answers of an evaluation. Without GRPO, a program's own are among them.
func (c *Config) EvalRewards() []RewardFunc {
	funcs := c.Answering.rewards
	if !c.Objective.Samples() {
		funcs = slices.Concat(funcs, c.ownRewards)
	} else if len(funcs) == 0 {
		funcs = c.Rewards()
	}
	if len(funcs) == 0 {
		return []RewardFunc{{Kind: ExactMatch, Name: string(ExactMatch), Weight: 1}}
	}
	return funcs
}

// WithRewards returns a copy of c that has a program's own rewards, in place of any that an earlier call gave it.
func (c *Config) WithRewards(funcs []reward.Func) (*Config, error) {
	changed := *c
	changed.ownRewards = nil
	for i, f := range funcs {
		switch {
		case f.Name == "" || f.Score == nil:
			return nil, fmt.Errorf("reward %d needs a Name and a Score", i+1)
		case !arith.IsFinite(f.Weight):
			return nil, fmt.Errorf("the reward %s has the Weight %v; give a finite one", f.Name, f.Weight)
		}
		changed.ownRewards = append(changed.ownRewards, RewardFunc{Kind: OwnReward, Name: f.Name, Weight: f.Weight, Own: &f})
	}
	return &changed, nil
}

// CheckRewards returns an error if GRPO has nothing to learn from. Loading cannot tell, since a program may add rewards.
func (c *Config) CheckRewards() error {
	switch funcs := c.Rewards(); {
	case !c.Objective.Samples() || slices.ContainsFunc(funcs, func(f RewardFunc) bool { return f.Weight != 0 }):
		return nil
	case len(funcs) == 0:
		return c.Errorf(rewardsKey, "GRPO needs a reward; list one, such as %s, or a Python function as module.function",
			either(builtInRewards[:2]))
	}
	return c.Errorf("trl.reward_weights", "every reward has the weight 0, so nothing would be learnt; raise one")
}
