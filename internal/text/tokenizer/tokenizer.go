// Package tokenizer turns text into token ids and back, as the Hugging Face tokenizers library does with the same
// tokenizer.json.
//
// Encoding cuts out the added tokens, normalises what lies between them, cuts out the added tokens that match
// normalised text, splits the rest into words, and merges each word's characters by BPE.
package tokenizer

import (
	"cmp"
	"math"
	"sync"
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
	decoder                   decoder

	tokens        []string         // by id; empty where no token has that id
	special       map[int32]bool   // has every added token
	normalized    map[int32]string // the added tokens that match normalised text, which is also how they decode
	bos, eos, pad int32

	// These serve only Describe.
	steps     []*component // of the normalizer, and then of the pre-tokenizer
	stripping map[string]bool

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
	out, err := t.encode(output{ids: dst, limit: math.MaxInt}, text)
	return out.ids, err
}

// Locate returns the ids of text alone, and for each the offset in text at which it ends. A token begins where the one
// before it ends, so one that the tokenizer inserted is empty, and text that it dropped belongs to a neighbour.
func (t *Tokenizer) Locate(text string) (ids []int32, ends []int, err error) {
	out, err := t.encode(output{limit: math.MaxInt, locate: true}, text)
	return out.ids, out.ends, err
}

// Token returns the spelling of id in the vocabulary, or "" if there is no such token.
func (t *Tokenizer) Token(id int32) string {
	if !t.has(id) {
		return ""
	}
	return t.tokens[id]
}

// IsAdded reports whether id is an added token, which is matched whole in a text instead of being made by merges.
func (t *Tokenizer) IsAdded(id int32) bool {
	_, ok := t.special[id]
	return ok
}

// AppendInput appends the ids of text to dst with the special tokens that go around a model's input, like
// add_special_tokens=True with max_length=limit. It cuts the text short, never the special tokens, to append at most
// limit ids, and reports whether it had to.
func (t *Tokenizer) AppendInput(dst []int32, text string, limit int) (ids []int32, cut bool, err error) {
	room := max(limit-len(t.template.before)-len(t.template.after), 0)
	out, err := t.encode(output{ids: append(dst, t.template.before...), limit: room}, text)
	if err != nil {
		return nil, false, err
	}
	return append(out.ids, t.template.after...), out.cut, nil
}

// Decode returns the text of ids. It passes over ids that have no token, since models pad their vocabularies.
func (t *Tokenizer) Decode(ids []int32, skipSpecial bool) string {
	tokens := make([]string, 0, len(ids))
	for _, id := range ids {
		if t.has(id) && (!skipSpecial || !t.special[id]) {
			tokens = append(tokens, cmp.Or(t.normalized[id], t.tokens[id]))
		}
	}
	return t.decoder.decode(tokens)
}

func (t *Tokenizer) has(id int32) bool {
	return id >= 0 && int(id) < len(t.tokens) && t.tokens[id] != ""
}
