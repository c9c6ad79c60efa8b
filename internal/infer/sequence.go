package infer

import (
	"cmp"
	"slices"
	"time"
)

// A job is a request in a batcher.
type job struct {
	Request
	made       time.Time
	onPiece    func(Piece)
	onEnd      func(error) // is called once, after the last piece
	unfinished int         // answers; 0 once the job has ended
}

func (j *job) end(err error) {
	if j.unfinished > 0 {
		j.unfinished = 0
		j.onEnd(err)
	}
}

// A sequence is one answer of a job. It can lose its trail, and later read its tokens again.
type sequence struct {
	*job
	index    int
	answer   []int32
	finished bool

	trail *trail // nil while it waits; its tokens are the prompt

	// These are made for its first token.
	text        *Text
	adjustments *adjustments
}

func (s *sequence) over() bool { return s.finished || s.unfinished == 0 }

// start returns what is read before the sequence starts: the prompt but for its last token, which is the first to be decoded.
func (s *sequence) start() []int32 { return s.Prompt[:len(s.Prompt)-1] }

func (s *sequence) length() int { return len(s.Prompt) + len(s.answer) }

// next returns the token that the trail is to read.
func (s *sequence) next() int32 {
	if at := s.trail.read; at >= len(s.Prompt) {
		return s.answer[at-len(s.Prompt)]
	}
	return s.Prompt[s.trail.read]
}

// begin readies a sequence for its first token, unless it has had one.
func (s *sequence) begin() {
	if s.adjustments != nil {
		return
	}
	s.adjustments = newAdjustments(&s.Sampling, s.Prompt)
	if s.Spell == nil {
		return
	}
	var before []int32
	if s.Continues {
		before = s.Prompt
	}
	s.text = NewText(s.Spell, before, s.StopTexts)
}

// add appends a token to the answer, which ends at the latest when it fills the context.
func (s *sequence) add(chosen Choice, top []Choice, context int) {
	s.answer = append(s.answer, chosen.Token)
	s.adjustments.add(chosen.Token)
	p := Piece{Answer: s.index, Choice: chosen, Top: top, Elapsed: time.Since(s.made)}
	p.Ended = slices.Contains(s.StopTokens, chosen.Token)
	stoppedByText := false
	if s.text != nil && !p.Ended {
		p.Text, stoppedByText = s.text.Add(chosen.Token)
		p.Ended = stoppedByText
	}
	p.Last = p.Ended || len(s.answer) == s.MaxTokens || s.length() == context
	if s.text != nil && p.Last && !stoppedByText {
		p.Text += s.text.Rest()
	}
	s.onPiece(p)
	s.finished = p.Last
	switch {
	case p.Last && s.unfinished == 1:
		s.end(nil)
	case p.Last && s.unfinished > 1:
		s.unfinished--
	}
}

// adjustments lists the tokens whose logits the penalties and the biases change, as graph.Sample takes them.
type adjustments struct {
	*Sampling
	ids           []int32
	penalty, bias []float32
	written       []int // how often each is in the answer
	index         map[int32]int
}

// newAdjustments starts the list. As in transformers, the repetition penalty covers the prompt too, and as in OpenAI's API
// the other two do not.
func newAdjustments(s *Sampling, prompt []int32) *adjustments {
	a := &adjustments{Sampling: s, index: map[int32]int{}}
	for id := range s.Bias {
		a.entry(id)
	}
	if a.repetition() != 1 {
		for _, id := range prompt {
			i := a.entry(id)
			a.penalty[i] = a.repetition()
		}
	}
	return a
}

func (a *adjustments) repetition() float32 { return float32(cmp.Or(a.RepetitionPenalty, 1)) }

// entry returns a token's index in the list, to which it adds the token if need be.
func (a *adjustments) entry(id int32) int {
	if _, listed := a.index[id]; !listed {
		a.index[id] = len(a.ids)
		a.ids = append(a.ids, id)
		a.penalty = append(a.penalty, 1)
		a.bias = append(a.bias, a.Bias[id])
		a.written = append(a.written, 0)
	}
	return a.index[id]
}

func (a *adjustments) add(id int32) {
	if a.repetition() == 1 && a.PresencePenalty == 0 && a.FrequencyPenalty == 0 {
		return
	}
	i := a.entry(id)
	a.written[i]++
	a.penalty[i] = a.repetition()
	a.bias[i] = a.Bias[id] - float32(a.PresencePenalty) - float32(a.FrequencyPenalty*float64(a.written[i]))
}
