package step

import (
	"context"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/run/loss"
)

// A scoring is the graph that gives the log-probability of each answer. Before the first step, those are the reference's.
type scoring struct {
	graph *graph.Graph
	pass  *loss.Pass
	kl    bool // the objective needs that too
}

func newScoring(l loss.Loss, largest dataset.Counts, kl bool) *scoring {
	g := graph.New("score")
	s := &scoring{graph: g, pass: l.In(g, largest), kl: kl}
	for i, answer := range s.pass.Answers() {
		g.Output(outScores(i), s.pass.ByRow(s.pass.LogProbs(), answer))
	}
	return s
}

func outScores(answer int) string { return fmt.Sprint("scores.", answer) }

// NeedsReference reports whether the objective compares the model with the reference.
func (gs *Graphs) NeedsReference() bool { return gs.scoring != nil }

// NeedsKL reports whether it also scores each answer after another row's prompt.
func (gs *Graphs) NeedsKL() bool { return gs.scoring != nil && gs.scoring.kl }

// AnswersPerRow returns how many scores the reference holds for each row.
func (gs *Graphs) AnswersPerRow() int {
	if gs.scoring == nil {
		return 0
	}
	return len(gs.scoring.pass.Answers())
}

// A Span is the steps of a feed from First up to End.
type Span struct {
	*feed.Fixed
	First, End int
}

// ScoreReference adds what those steps need to the reference, unless that has it. The weights must be those that the run
// started from. progress hears of the steps that needed work. If stop reports true on any rank, all return context.Canceled.
func (r Runner) ScoreReference(ctx context.Context, spans []Span, stop func() bool, progress func(done, total int)) error {
	done, total, worked := 0, 0, false
	for i, span := range spans {
		if !r.NeedsKL() { // then the rows count, and not which of them share a step
			spans[i].End = min(span.End, (span.First+2*span.StepsPerEpoch()-1)/span.StepsPerEpoch()*span.StepsPerEpoch())
		}
		total += spans[i].End - span.First
	}
	for _, span := range spans {
		read := span.Open(r.DataRank)
		for n := span.First; n < span.End; n++ {
			s, err := read(ctx, n)
			if err != nil {
				return err
			}
			scored, err := r.scoreStep(ctx, s, stop())
			if err != nil {
				return err
			}
			done, worked = done+1, worked || scored
			if worked {
				progress(done, total)
			}
		}
	}
	return nil
}

// What a rank has to say about some micro-batches.
const known, unknown, stopping = 0, 1, 2

func (r Runner) scoreStep(ctx context.Context, s feed.Step, stop bool) (scored bool, _ error) {
	all := []iter.Seq[*dataset.MicroBatch]{s.Batches}
	if r.NeedsKL() {
		all = append(all, s.Mismatched)
	}
	for _, batches := range all {
		state := r.stateOf(batches)
		if stop {
			state = stopping
		}
		states, err := r.Rank.Share([]byte{state})
		if err != nil {
			return false, err
		}
		switch slices.Max(slices.Concat(states...)) {
		case stopping:
			return false, context.Canceled
		case unknown:
			scores, err := r.score(ctx, batches)
			if err != nil {
				return false, err
			}
			r.Reference.Add(scores)
			scored = true
		}
	}
	return scored, nil
}

func (r Runner) stateOf(batches iter.Seq[*dataset.MicroBatch]) byte {
	for b := range batches {
		for _, row := range b.Rows {
			if slices.ContainsFunc(row.Answers[:r.AnswersPerRow()], func(a uint64) bool { return !r.Reference.Has(a) }) {
				return unknown
			}
		}
	}
	return known
}

// score returns the present model's score for every answer in the micro-batches of all data ranks.
func (r Runner) score(ctx context.Context, batches iter.Seq[*dataset.MicroBatch]) (all []loss.Scored, _ error) {
	var own []loss.Scored
	for b := range batches {
		outputs, err := r.call(ctx, r.scoring.graph, r.scoring.pass.Tensors(loss.Given{MicroBatch: b}))
		if err != nil {
			return nil, err
		}
		for answer := range r.AnswersPerRow() {
			for i, score := range outputs[outScores(answer)].Float32s() {
				own = append(own, loss.Scored{Answer: b.Rows[i].Answers[answer], Score: score})
			}
		}
	}
	const rankBytes = 4
	messages, err := r.Rank.Share(append(binary.LittleEndian.AppendUint32(nil, uint32(r.DataRank)), loss.EncodeScores(own)...))
	if err != nil {
		return nil, err
	}
	heard := map[string]bool{} // the ranks that split a layer have the same rows
	for _, message := range messages {
		if from := string(message[:rankBytes]); !heard[from] {
			scores, err := loss.DecodeScores(message[rankBytes:])
			if err != nil {
				return nil, err
			}
			all, heard[from] = append(all, scores...), true
		}
	}
	return all, nil
}

// drift is the log-ratios to the reference of answers that follow other rows' prompts.
type drift []float64

func (r Runner) addDrift(ctx context.Context, s feed.Step, d *drift) error {
	if !r.NeedsKL() || s.Mismatched == nil {
		return nil
	}
	scores, err := r.score(ctx, s.Mismatched)
	for _, scored := range scores {
		*d = append(*d, float64(scored.Score)-float64(r.Reference.Score(scored.Answer)))
	}
	return err
}

// kl returns the mean, unless that is negative. Sorted, the terms are added in one order under any layout.
func (d drift) kl() (mean float64) {
	for _, ratio := range slices.Sorted(slices.Values(d)) {
		mean += ratio / float64(len(d))
	}
	return max(0, mean)
}
