package judge

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/shoal/shoal/internal/base/python"
	"github.com/shoal/shoal/internal/base/suggest"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/format/pyjson"
	"github.com/shoal/shoal/reward"
)

// A child is the one Python that a judge's functions share, as they share a process in TRL.
type child struct {
	options python.Options
	process *python.Process
}

// running returns the process, which it starts if there is none or a function has ended it.
func (c *child) running(ctx context.Context) (_ *python.Process, err error) {
	if c.process == nil || c.process.Ended() {
		c.close()
		c.process, err = python.Start(ctx, c.options)
	}
	return c.process, err
}

func (c *child) close() {
	if c.process != nil {
		c.process.Close()
	}
}

// expectedColumn is the argument that has the answer of a supervised row.
const expectedColumn = "expected"

// trlArguments are those that every function is offered.
var trlArguments = []string{"prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric"}

// A pythonFunc is a function that is written for TRL.
type pythonFunc struct {
	config.RewardFunc
	child   *child
	config  *config.Config
	columns []string // of any row, so that each batch has them all, as in one table
}

func (f *pythonFunc) check(ctx context.Context, rows iter.Seq[reward.Sample]) error {
	p, err := f.child.running(ctx)
	if err != nil {
		return f.config.Errorf(f.Key, "%s: %w", f.Source, err)
	}
	required, err := p.Required(ctx, f.Source)
	if err != nil {
		return f.config.Errorf(f.Key, "%s: %w", f.Source, err)
	}
	seen := map[string]jsontext.Value{}
	for row := range rows {
		maps.Copy(seen, columnsOf(row))
	}
	f.columns = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(f.columns, maps.Keys(seen)))))
	offered := slices.Concat(trlArguments, f.columns)
	for _, name := range required {
		if !slices.Contains(offered, name) {
			return f.config.Errorf(f.Key, "%s needs the argument %s, but no row has such a column; the arguments are %.400s%s",
				f.Source, name, strings.Join(offered, ", "), suggest.Hint(name, offered))
		}
	}
	return nil
}

// columnsOf returns the columns that a function gets of a row.
func columnsOf(s reward.Sample) pyjson.Object {
	columns, err := pyjson.Parse(s.Columns)
	if err != nil {
		columns = pyjson.Object{} // it has none
	}
	if s.Expected != "" && !columns.Has(expectedColumn) {
		columns.Set(expectedColumn, s.Expected)
	}
	for _, name := range append([]string{"prompt", "completion"}, trlArguments...) {
		delete(columns, name)
	}
	return columns
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// arguments returns a list for each of TRL's arguments.
func (f *pythonFunc) arguments(samples []reward.Sample) map[string][]any {
	lists := map[string][]any{}
	set := func(name string, i int, value any) {
		if lists[name] == nil {
			lists[name] = make([]any, len(samples))
		}
		lists[name][i] = value
	}
	for _, name := range f.columns {
		set(name, 0, nil)
	}
	for i, s := range samples {
		for name, value := range columnsOf(s) {
			set(name, i, value)
		}
		var prompt, completion any = s.Prompt, s.Completion
		if len(s.Messages) > 0 {
			prompt, completion = s.Messages, []message{{"assistant", s.Completion}}
		}
		set("prompts", i, prompt)
		set("completions", i, completion)
		set("completion_ids", i, s.CompletionIDs)
	}
	return lists
}

func (f *pythonFunc) score(ctx context.Context, samples []reward.Sample, c call) ([]float64, error) {
	p, err := f.child.running(ctx)
	if err == nil { // The import comes first, so that neither its time nor its failure is held against a row.
		_, err = p.Required(ctx, f.Source)
	}
	if err != nil {
		return nil, &reward.Error{Err: err}
	}
	result, err := p.Score(ctx, python.RewardCall{
		Function: f.Source, Seed: fmt.Sprint(f.config.Seed, "/", c.Step, "/", f.Source), Arguments: f.arguments(samples),
		State: map[string]any{
			"global_step": c.Step, "max_steps": c.Steps, "epoch": c.Epoch, "num_train_epochs": f.config.NumEpochs,
		},
		Timeout: c.limit,
	})
	if raised, ok := errors.AsType[*python.Error](err); ok && raised.Row != nil {
		return nil, &reward.Error{Sample: &samples[*raised.Row], Err: err}
	} else if err != nil {
		return nil, err
	}
	if err := c.logs.add(result, len(samples)); err != nil {
		return nil, err
	}
	scores := make([]float64, len(result.Scores))
	for i, spelt := range result.Scores {
		scores[i], err = strconv.ParseFloat(spelt, 64)
		if err != nil { // only None is no float
			scores[i] = reward.None
		}
	}
	return scores, nil
}

// add keeps what a function has logged about so many samples.
func (s *Scores) add(result python.Rewarded, samples int) error {
	if s.Extra == nil {
		s.Extra, s.Metrics = map[string][]jsontext.Value{}, map[string][]float64{}
	}
	for name, values := range result.Extra {
		if len(values) != samples {
			return fmt.Errorf("it gave log_extra %d values of %.40q for %d completions; give one for each", len(values), name, samples)
		}
		s.Extra[name] = values
	}
	for name, values := range result.Metrics {
		s.Metrics[name] = append(s.Metrics[name], values...)
	}
	return nil
}
