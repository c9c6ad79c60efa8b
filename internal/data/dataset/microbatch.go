package dataset

import (
	"math"

	"github.com/shoal/shoal/objective"
)

// A MicroBatch is some rows laid end to end, with no padding. A pair is its prompt, its chosen answer and then its rejected
// one, whose positions go back to the prompt's end. The zero value is ready to fill.
type MicroBatch struct {
	IDs       []int32
	Positions []int32 // each token's index in its document
	// Keys has random bits for each token's dropout. They depend on the seed, the step, the row's index in the global
	// batch and the position, but not on how the batch is split.
	Keys []int32
	// Where documents share their starts, Spread has the index of each token of the whole documents, and Fold each token's
	// first place among those.
	Spread, Fold []int32

	LabelAt []int32 // the token that predicts each label, or that a class judges
	Labels  []int32
	Parts   []objective.Part // of each label
	RowOf   []int32          // likewise
	Top     [][]TopToken     // likewise, for TopTokens
	Sampled []float32        // likewise, for Prompts: its log-probability when it was drawn

	Rows []RowFacts

	row, other row // scratch space
}

// A TopToken is one of a teacher's likeliest tokens.
type TopToken struct {
	ID      int32
	LogProb float32
}

// RowFacts is what a micro-batch has for each row.
type RowFacts struct {
	Values []float32 // for each of the rows' Columns
	// Answers has a hash of each document's ids and labels, with the chosen one first. Checkpoints hold them.
	Answers [2]uint64
}

func (b *MicroBatch) reset() {
	*b = MicroBatch{
		IDs: b.IDs[:0], Positions: b.Positions[:0], Keys: b.Keys[:0], Spread: b.Spread[:0], Fold: b.Fold[:0],
		LabelAt: b.LabelAt[:0], Labels: b.Labels[:0], Parts: b.Parts[:0], RowOf: b.RowOf[:0], Top: b.Top[:0],
		Rows: b.Rows[:0], row: b.row, other: b.other,
	}
}

// add appends a row. With scorePrompt, every token of its first document is a label.
func (b *MicroBatch) add(s *store, r *row, key uint64, scorePrompt bool) {
	start, facts := len(b.IDs), RowFacts{}
	for t := range int(r.tokens) {
		position, before, part := t, start+t-1, objective.Chosen
		if t >= int(r.first) {
			position, part = t-int(r.first-r.shared), objective.Rejected
			if t == int(r.first) {
				before = start + position - 1
			}
		}
		switch label := r.label(t); {
		case position == 0:
		case label != Ignore && labelsOwnToken(s.Kind):
			b.addLabel(start+t, label, part)
		case label != Ignore:
			b.addLabel(before, label, part)
		case scorePrompt && part == objective.Chosen:
			b.addLabel(before, r.id(t), objective.Prompt)
		}
		b.IDs = append(b.IDs, r.id(t))
		b.Positions = append(b.Positions, int32(position))
		b.Keys = append(b.Keys, int32(mix(key, uint64(t))))
	}
	facts.Answers[0] = r.hash(0, 0, r.first)
	if r.isPair() {
		facts.Answers[1] = r.hash(r.hash(0, 0, r.shared), r.first, r.tokens)
		b.addForks(int32(start), r.size)
	}
	for i := range s.Columns {
		facts.Values = append(facts.Values, math.Float32frombits(uint32(r.extra(i))))
	}
	b.addTop(r, len(s.Columns))
	b.Rows = append(b.Rows, facts)
}

func (b *MicroBatch) addLabel(at int, label int32, part objective.Part) {
	b.LabelAt = append(b.LabelAt, int32(at))
	b.Labels = append(b.Labels, label)
	b.Parts = append(b.Parts, part)
	b.RowOf = append(b.RowOf, int32(len(b.Rows)))
}

func (b *MicroBatch) addForks(start int32, s size) {
	for t := range s.tokens {
		if t == s.first {
			for shared := range s.shared {
				b.Spread = append(b.Spread, start+shared)
			}
		}
		b.Fold = append(b.Fold, int32(len(b.Spread)))
		b.Spread = append(b.Spread, start+t)
	}
}

// addTop reads the row's extras from an index on.
func (b *MicroBatch) addTop(r *row, at int) {
	if r.top == 0 {
		return
	}
	for range r.labels {
		top := make([]TopToken, r.top)
		for i := range top {
			top[i] = TopToken{r.extra(at), math.Float32frombits(uint32(r.extra(at + 1)))}
			at += 2
		}
		b.Top = append(b.Top, top)
	}
}

// hash adds the tokens from start up to end to a hash.
func (r *row) hash(h uint64, start, end int32) uint64 {
	for t := int(start); t < int(end); t++ {
		h = mix(h, uint64(uint32(r.id(t)))<<32|uint64(uint32(r.label(t))))
	}
	return h
}

// answerWith replaces all that follows r's prompt with as much of another row's answer as fits a length. Both are Verdicts.
func (r *row) answerWith(other *row, length int32) {
	answer := min(other.tokens-other.shared, length-r.shared)
	r.words = append(r.words[:r.shared*wordBytes], other.words[other.shared*wordBytes:][:answer*wordBytes]...)
	r.tokens, r.first, r.extras = r.shared+answer, r.shared+answer, other.extras
}
