package python

import (
	"context"
	"encoding/json/jsontext"
	"time"
)

// Required imports a function, named as module.function, and returns the arguments that it has no default for.
func (p *Process) Required(ctx context.Context, function string) (arguments []string, err error) {
	err = p.call(ctx, p.importTime(), "describe", map[string]any{"name": function}, &arguments)
	return arguments, err
}

// A RewardCall is a call of a reward function, as TRL makes it.
type RewardCall struct {
	Function  string
	Seed      string           // of the modules random and numpy.random
	Arguments map[string][]any // prompts, completions, completion_ids and the columns
	State     map[string]any   // the attributes of trainer_state
	Timeout   time.Duration
}

// Rewarded is what a reward function has returned and logged.
type Rewarded struct {
	Scores  []string                    `json:"scores"` // as Python spells floats, or "" for None
	Extra   map[string][]jsontext.Value `json:"extra"`
	Metrics map[string][]float64        `json:"metrics"`
}

// Score calls a reward function. Its own failures are of type [*Error].
func (p *Process) Score(ctx context.Context, c RewardCall) (r Rewarded, err error) {
	err = p.call(ctx, c.Timeout, "score", map[string]any{
		"name": c.Function, "seed": c.Seed, "arguments": c.Arguments, "state": c.State,
	}, &r)
	return r, err
}

// A Transform is one of axolotl's data transforms: a function of the config that returns a function of a row, alone or with
// arguments for datasets' map.
type Transform struct {
	Function string // as module.function
	Config   []byte // its cfg, as JSON
	Index    int    // of the data set in its list

	// If the row function uses its argument tokenizer, transformers loads that from a folder. Template, unless empty, replaces
	// its chat template.
	TokenizerDir, Template string
}

// OpenTransform makes t the one that [Process.Transform] applies.
func (p *Process) OpenTransform(ctx context.Context, t Transform) error {
	return p.call(ctx, p.importTime(), "open_transform", map[string]any{
		"name": t.Function, "config": string(t.Config), "index": t.Index, "tokenizer": t.TokenizerDir, "template": t.Template,
	}, nil)
}

// Transform returns a JSON object for each of the rows, which are the next of the data set. The function's own failures are of
// type [*Error].
func (p *Process) Transform(ctx context.Context, rows []jsontext.Value) (changed []jsontext.Value, err error) {
	err = p.call(ctx, p.timeout, "transform_rows", map[string]any{"rows": rows}, &changed)
	return changed, err
}

// importTime is the limit of a call that may import a module, which can take longer than any function in it.
func (p *Process) importTime() time.Duration { return max(p.timeout, startTime) }
