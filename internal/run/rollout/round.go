package rollout

import (
	"slices"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/objective"
)

// A round is the completions that were sampled together. Every rank has all of them.
type round struct {
	First  int     `json:"first_step"` // that trains on it, counted from 0
	Groups []group `json:"groups"`
}

// A group is a prompt with its completions.
type group struct {
	Prompt      []int32      `json:"prompt_ids"`
	Completions []completion `json:"completions"`
}

// A completion has at least one token.
type completion struct {
	IDs       []int32   `json:"ids"`
	LogProbs  []float32 `json:"logprobs"`
	Ended     bool      `json:"ended"` // and was not cut off
	Advantage float64   `json:"advantage"`
}

// completions returns all of them, group by group.
func (r *round) completions() (all []*completion) {
	for _, g := range r.Groups {
		for i := range g.Completions {
			all = append(all, &g.Completions[i])
		}
	}
	return all
}

// serves reports whether step n trains on a round, which may be nil.
func (f *Feed) serves(r *round, n int) bool {
	return r != nil && n >= r.First && n < r.First+arith.CeilDiv(len(r.Groups), f.promptsPerStep)*f.Iterations
}

// counts reports whether a completion's tokens bear loss.
func (f *Feed) counts(c *completion) bool { return c.Ended || !f.MaskTruncated }

// A row is a completion that a step runs.
type row struct {
	*completion
	group *group
	span  float64
}

// step returns a data rank's share of step n. Micro-batch j goes to data rank j mod their number. Completions that can add
// nothing to any sum count towards the step's size, but do not run.
func (f *Feed) step(r *round, n, dataRank int) feed.Step {
	first := (n - r.First) % arith.CeilDiv(len(r.Groups), f.promptsPerStep) * f.promptsPerStep
	groups, span := r.Groups[first:min(first+f.promptsPerStep, len(r.Groups))], f.spanIn(r)
	var size dataset.Counts
	var rows []row
	for i := range groups {
		g := &groups[i]
		idle := f.skipsIdle && !slices.ContainsFunc(g.Completions, func(c completion) bool { return c.Advantage != 0 })
		size.Rows, size.Tokens = size.Rows+len(g.Completions), size.Tokens+len(g.Prompt)
		for k := range g.Completions {
			c := &g.Completions[k]
			size.Tokens += len(c.IDs)
			if !f.counts(c) {
				continue
			}
			size.Labels += len(c.IDs)
			if !idle {
				rows = append(rows, row{c, g, span(c)})
			}
		}
	}
	microBatches := slices.Collect(slices.Chunk(rows, f.microBatchSize))
	return feed.Step{Size: size, Batches: func(yield func(*dataset.MicroBatch) bool) {
		for j := dataRank; j-dataRank < max(1, len(microBatches)); j += f.dataRanks {
			var own []row
			if j < len(microBatches) {
				own = microBatches[j]
			}
			if !yield(layOut(own)) {
				return
			}
		}
	}}
}

// spanIn returns the function that gives the objective.Span of a round's completions.
func (f *Feed) spanIn(r *round) func(*completion) float64 {
	all, labels := r.completions(), 0
	for _, c := range all {
		if f.counts(c) {
			labels += len(c.IDs)
		}
	}
	return func(c *completion) float64 {
		switch f.Loss {
		case config.PlainLoss:
			return float64(len(c.IDs))
		case config.DrGRPOLoss:
			return float64(f.MaxCompletion)
		default:
			return float64(labels) / float64(len(all))
		}
	}
}

// layOut makes a micro-batch, in which each completion is a branch of its prompt.
func layOut(rows []row) *dataset.MicroBatch {
	b := new(dataset.MicroBatch)
	addToken := func(id int32, position int) {
		b.Fold = append(b.Fold, int32(len(b.Spread)))
		b.Spread = append(b.Spread, int32(len(b.IDs)))
		b.IDs, b.Positions = append(b.IDs, id), append(b.Positions, int32(position))
	}
	start := 0 // of the latest prompt
	for i, r := range rows {
		prompt := r.group.Prompt
		if i > 0 && r.group == rows[i-1].group {
			for t := range prompt {
				b.Spread = append(b.Spread, int32(start+t))
			}
		} else {
			start = len(b.IDs)
			for t, id := range prompt {
				addToken(id, t)
			}
		}
		before := start + len(prompt) - 1
		for t, id := range r.IDs {
			b.LabelAt, b.Labels = append(b.LabelAt, int32(before)), append(b.Labels, id)
			b.Parts, b.RowOf = append(b.Parts, objective.Answer), append(b.RowOf, int32(i))
			before = len(b.IDs)
			addToken(id, len(prompt)+t)
		}
		b.Sampled = append(b.Sampled, r.LogProbs...)
		b.Rows = append(b.Rows, dataset.RowFacts{Values: []float32{float32(r.Advantage), float32(r.span)}}) // loss.SampledColumns
	}
	return b
}
