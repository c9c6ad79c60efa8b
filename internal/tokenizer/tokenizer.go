// Package tokenizer turns text into token ids and back, as the Hugging Face tokenizers library does with the same
// tokenizer.json.
//
// Encoding cuts out the added tokens, normalises what lies between them, cuts out the added tokens that match
// normalised text, splits the rest into words, and merges each word's characters by BPE.
package tokenizer

import (
	"errors"
	"math"
	"strings"
	"sync"
	"unicode/utf8"
)

// none stands for a token that a tokenizer does not have.
const none = -1

// A Tokenizer encodes and decodes text. It is safe for concurrent use.
type Tokenizer struct {
	rawAdded, normalizedAdded addedSet
	normalizer                normalizer
	preTokenizer              preTokenizer
	model                     *bpe
	template                  template
	decode                    decoder

	tokens        []string // by id; empty where no token has that id
	special       map[int32]bool
	bos, eos, pad int32

	encoders sync.Pool
}

// Size returns one more than the largest id.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// BOS returns the token that begins a sequence, if there is one.
func (t *Tokenizer) BOS() (int32, bool) { return t.bos, t.bos != none }

// EOS returns the token that ends a sequence, if there is one.
func (t *Tokenizer) EOS() (int32, bool) { return t.eos, t.eos != none }

// Pad returns the padding token, if there is one.
func (t *Tokenizer) Pad() (int32, bool) { return t.pad, t.pad != none }

// Append appends the ids of text alone to dst, like add_special_tokens=False.
func (t *Tokenizer) Append(dst []int32, text string) ([]int32, error) {
	ids, _, err := t.encode(dst, text, math.MaxInt)
	return ids, err
}

// AppendInput appends the ids of text to dst with the special tokens that go around a model's input, like
// add_special_tokens=True with max_length=limit. It cuts the text short, never the special tokens, to append at most
// limit ids, and reports whether it had to.
func (t *Tokenizer) AppendInput(dst []int32, text string, limit int) (ids []int32, cut bool, err error) {
	room := max(limit-len(t.template.before)-len(t.template.after), 0)
	if ids, cut, err = t.encode(append(dst, t.template.before...), text, room); err != nil {
		return nil, false, err
	}
	return append(ids, t.template.after...), cut, nil
}

// Decode returns the text of ids. It passes over ids that have no token, since models pad their vocabularies.
func (t *Tokenizer) Decode(ids []int32, skipSpecial bool) string {
	tokens := make([]string, 0, len(ids))
	for _, id := range ids {
		if t.has(id) && (!skipSpecial || !t.special[id]) {
			tokens = append(tokens, t.tokens[id])
		}
	}
	return t.decode(tokens)
}

func (t *Tokenizer) has(id int32) bool {
	return id >= 0 && int(id) < len(t.tokens) && t.tokens[id] != ""
}

func (t *Tokenizer) encode(dst []int32, text string, limit int) (ids []int32, cut bool, err error) {
	if !utf8.ValidString(text) {
		return nil, false, errors.New("the text is not valid UTF-8")
	}
	e, ok := t.encoders.Get().(*encoder)
	if !ok {
		e = newEncoder(t)
	}
	e.ids, e.start, e.limit = dst, len(dst), limit
	err = e.text(text)
	ids, e.ids = e.ids, nil
	t.encoders.Put(e)

	switch {
	case errors.Is(err, errFull):
		return ids[:len(dst)+limit], true, nil
	case err != nil:
		return nil, false, err
	}
	return ids, false, nil
}

// A sink takes the pieces of a text in order. An error stops the flow.
type sink func(piece string) error

// errFull stops an encoder that has passed its limit.
var errFull = errors.New("too many tokens")

// The bounds of a word cache. They hold the common words of a language in about 3 MB.
const (
	maxCachedWords = 1 << 15
	maxCachedBytes = 64
)

// An encoder is the state that one goroutine needs to encode. Each has its own cache, so none takes a lock.
type encoder struct {
	*Tokenizer
	text sink // the whole pipeline, ending in ids

	ids          []int32
	start, limit int // ids[start:] may hold limit ids

	cache   map[string][]int32
	scratch mergeScratch
}

func newEncoder(t *Tokenizer) *encoder {
	e := &encoder{Tokenizer: t, cache: map[string][]int32{}}
	words := t.preTokenizer.into(e.word)
	normalized := func(text string) error { return t.normalizedAdded.split(t.normalizer.apply(text), words, e.token) }
	e.text = func(text string) error { return t.rawAdded.split(text, normalized, e.token) }
	return e
}

func (e *encoder) token(id int32) error { return e.emit(id) }

func (e *encoder) word(word string) error {
	if ids, ok := e.cache[word]; ok {
		return e.emit(ids...)
	}
	spelled := word
	if e.preTokenizer.spellWords {
		spelled = spell(word)
	}
	ids, err := e.model.tokenize(spelled, &e.scratch)
	if err != nil {
		return err
	}
	if len(word) <= maxCachedBytes {
		if len(e.cache) == maxCachedWords {
			clear(e.cache)
		}
		e.cache[strings.Clone(word)] = ids // A clone, or the key would keep the whole text alive.
	}
	return e.emit(ids...)
}

func (e *encoder) emit(ids ...int32) error {
	if e.ids = append(e.ids, ids...); len(e.ids)-e.start > e.limit {
		return errFull
	}
	return nil
}
