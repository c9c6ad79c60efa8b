package server

import (
	"slices"
	"unicode/utf8"

	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/train"
)

// usualCompletion is OpenAI's default for max_tokens at /v1/completions.
const usualCompletion = 16

// A textShape is that of /v1/completions.
type textShape struct {
	model   Model
	prompts []string
	echo    bool
	skips   bool        // special tokens are not in the text
	offsets map[int]int // the characters in each answer so far
}

func (s *server) readCompletion(p *params) (*job, error) {
	j := s.readJob(p, usualCompletion)
	shape := &textShape{model: s.model, echo: p.flag("echo", false), skips: j.request.SkipSpecialTokens, offsets: map[int]int{}}
	top := p.count("logprobs", -1, 0, infer.MaxTopLogProbs)
	j.shape, j.logProbs, j.request.TopLogProbs = shape, top >= 0, max(top, 0)
	if shape.echo && j.logProbs {
		p.fail(unsupported("echo", "shoal gives no log-probabilities for the prompt; leave out echo or logprobs"))
	}
	texts, tokens := readPrompts(p)
	// One prompt's answers join the queue together, even if they overfill it. Several prompts do not.
	if prompts, most := len(texts)+len(tokens), min(maxAnswers, s.capacity()); prompts > 1 && prompts*j.n > most {
		p.fail(invalid("prompt", "%d prompts with n %d are over the limit of %d answers; send fewer at a time", prompts, j.n, most))
	}
	if err := p.finish(); err != nil {
		return nil, err
	}
	for _, text := range texts {
		prompt, err := s.model.EncodeText(text)
		if err != nil {
			return nil, rejected("prompt", err)
		}
		j.prompts = append(j.prompts, prompt)
	}
	for _, ids := range tokens {
		j.prompts, texts = append(j.prompts, train.Prompt{Tokens: ids}), append(texts, s.model.Decode(ids))
	}
	shape.prompts = texts
	return j, s.check(j, "prompt")
}

// readPrompts returns texts, or else lists of tokens.
func readPrompts(p *params) (texts []string, tokens [][]int32) {
	var text string
	var ids []int32
	switch given := p.raw("prompt"); {
	case decodes(given, &text):
		texts = []string{text}
	case decodes(given, &texts), decodes(given, &tokens):
	case decodes(given, &ids):
		tokens = [][]int32{ids}
	}
	if len(texts)+len(tokens) == 0 || slices.ContainsFunc(tokens, func(ids []int32) bool { return len(ids) == 0 }) {
		p.fail(invalid("prompt", "it must be a text, a list of token ids, or a list of either, and not empty"))
	}
	return texts, tokens
}

func (*textShape) names(bool) (prefix, kind string) { return "cmpl-", "text_completion" }

func (s *textShape) choice(p part, _ bool) object {
	if s.echo && p.first {
		p.Text = s.prompts[p.prompt] + p.Text
	}
	choice := object{"index": p.index, "text": p.Text, "finish_reason": p.finishReason(), "logprobs": nil}
	if p.logProbs {
		choice["logprobs"] = s.logProbs(p)
	}
	return choice
}

// logProbs lists the tokens of a part. As at OpenAI, offsets count from the start of the prompt, and the likeliest tokens
// include the one that was chosen.
func (s *textShape) logProbs(p part) object {
	if p.first {
		s.offsets[p.index] = utf8.RuneCountInString(s.prompts[p.prompt])
	}
	var (
		names   []string
		values  []float32
		offsets []int
		tops    []map[string]float32
	)
	for _, t := range scoredTokens(s.model, p) {
		top := map[string]float32{}
		for _, other := range slices.Backward(t.Top) { // Of two tokens that are spelt alike, the likelier stays.
			top[other.Token] = other.LogProb
		}
		top[t.Token] = t.LogProb
		names, values = append(names, t.Token), append(values, t.LogProb)
		offsets, tops = append(offsets, s.offsets[p.index]), append(tops, top)
		if !t.special || !s.skips {
			s.offsets[p.index] += t.characters()
		}
	}
	return object{"tokens": names, "token_logprobs": values, "text_offset": offsets, "top_logprobs": tops}
}
