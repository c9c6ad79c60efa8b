package tokenizer

import (
	"errors"
	"slices"
	"strings"
	"unicode/utf8"
)

// A sink takes the pieces of a text in order, each with its offset in that text. An error stops the flow.
type sink func(piece string, at int) error

// errFull stops an encoder that has passed its limit.
var errFull = errors.New("too many tokens")

// The bounds of a word cache. They hold the common words of a language in about 3 MB.
const (
	maxCachedWords = 1 << 15
	maxCachedBytes = 64
)

// An output is what one call asks of an encoder, and what it gets.
type output struct {
	ids          []int32
	start, limit int  // ids[start:] may hold limit ids
	cut          bool // the text has more

	locate bool  // whether to fill ends
	ends   []int // where each id ends in the piece being encoded, and so at last in the whole text
}

func (t *Tokenizer) encode(out output, text string) (output, error) {
	if !utf8.ValidString(text) {
		return output{}, errors.New("the text is not valid UTF-8")
	}
	e, ok := t.encoders.Get().(*encoder)
	if !ok {
		e = newEncoder(t)
	}
	out.start = len(out.ids)
	e.output = out
	err := e.text(text, 0)
	out, e.output = e.output, output{}
	t.encoders.Put(e)

	switch {
	case errors.Is(err, errFull):
		out.ids, out.cut = out.ids[:out.start+out.limit], true
	case err != nil:
		return output{}, err
	}
	return out, nil
}

// An encoder is the state that one goroutine needs to encode. Each has its own cache, so none takes a lock.
type encoder struct {
	*Tokenizer
	output
	text sink // the whole pipeline, ending in ids

	cache   map[string][]token
	scratch mergeScratch
}

func newEncoder(t *Tokenizer) *encoder {
	e := &encoder{Tokenizer: t, cache: map[string][]token{}}
	added := func(set *addedSet) step {
		return step{split: func(text string, next sink) error { return set.split(text, next, e.emit) }}
	}
	steps := []step{added(&t.rawAdded)}
	for _, r := range t.normalizer {
		steps = append(steps, step{rewrite: r})
	}
	steps = append(append(steps, added(&t.normalizedAdded)), t.preTokenizer.steps...)
	if t.model.endsWord != nil && !t.preTokenizer.spellWords {
		steps = append(steps, splitBy(t.model.wordLen))
	}
	e.text = e.word
	for _, s := range slices.Backward(steps) {
		e.text = e.chain(s, e.text)
	}
	return e
}

// chain returns a sink that takes a step and passes the result to next. It keeps the ends of the tokens that come of
// that true to the text before the step.
func (e *encoder) chain(s step, next sink) sink {
	return func(text string, at int) (err error) {
		first := len(e.ends)
		switch {
		case s.split != nil:
			err = s.split(text, next)
		case s.firstOnly && len(e.ids) > e.start:
			err = next(text, 0)
		default:
			if rewritten := s.apply(text); rewritten != "" {
				err = next(rewritten, 0)
				if e.locate {
					s.traceBack(text, rewritten, e.ends[first:])
				}
			}
		}
		for i := first; i < len(e.ends); i++ {
			e.ends[i] += at
		}
		return err
	}
}

func (e *encoder) word(word string, at int) error {
	tokens, ok := e.cache[word]
	if !ok {
		var err error
		tokens, err = e.merge(word)
		if err != nil {
			return err
		}
	}
	for _, t := range tokens {
		if err := e.emit(t.id, at+int(t.end)); err != nil {
			return err
		}
	}
	return nil
}

// merge tokenizes a word and caches the result.
func (e *encoder) merge(word string) ([]token, error) {
	spelled := word
	if e.preTokenizer.spellWords {
		spelled = spell(word)
	}
	tokens, err := e.model.tokenize(spelled, &e.scratch)
	if err != nil {
		return nil, err
	}
	if len(spelled) != len(word) {
		unspell(spelled, tokens)
	}
	if len(word) <= maxCachedBytes {
		if len(e.cache) == maxCachedWords {
			clear(e.cache)
		}
		e.cache[strings.Clone(word)] = tokens // A clone, or the key would keep the whole text alive.
	}
	return tokens, nil
}

func (e *encoder) emit(id int32, end int) error {
	if e.locate {
		e.ends = append(e.ends, end)
	}
	e.ids = append(e.ids, id)
	if len(e.ids)-e.start > e.limit {
		return errFull
	}
	return nil
}
