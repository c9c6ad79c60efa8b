package dataset

import (
	"errors"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/text/tokenizer"
)

// A Tokenizer turns text into ids. It must be safe for concurrent use.
type Tokenizer interface {
	// Append appends the ids of text alone to dst.
	Append(dst []int32, text string) ([]int32, error)
	// AppendInput appends the ids of text to dst, with the special tokens that the tokenizer puts around a model's
	// input. It cuts the text short to append at most limit ids, and reports whether it had to.
	AppendInput(dst []int32, text string, limit int) (ids []int32, cut bool, err error)
	// BOS returns the token that begins a sequence, if there is one.
	BOS() (int32, bool)
	// EOS returns the token that ends a sequence, if there is one.
	EOS() (int32, bool)
	// Token returns the spelling of an id.
	Token(id int32) string
	// Decode returns the text of ids.
	Decode(ids []int32, skipSpecial bool) string
}

// An encoder is a tokenizer that is known to have an end-of-sequence token.
type encoder struct {
	Tokenizer
	eos int32
}

func newEncoder(t Tokenizer) (encoder, error) {
	eos, ok := t.EOS()
	if !ok {
		return encoder{}, errors.New("the tokenizer has no end-of-text token; set eos_token in tokenizer_config.json")
	}
	return encoder{t, eos}, nil
}

// appendWhole appends all of a text as a model's input, with at most one BOS.
func (e encoder) appendWhole(dst []int32, text string) ([]int32, error) {
	ids, _, err := e.AppendInput(dst, text, math.MaxInt)
	if err != nil {
		return nil, err
	}
	return slices.Delete(ids, len(dst), len(dst)+tokenizer.SpareBOS(e, ids[len(dst):])), nil
}

// appendEnded is appendWhole, but ends the text with EOS. Empty text gives no tokens at all.
func (e encoder) appendEnded(dst []int32, text string) ([]int32, error) {
	if text == "" {
		return dst, nil
	}
	ids, err := e.appendWhole(dst, text)
	if len(ids) > len(dst) && ids[len(ids)-1] != e.eos {
		ids = append(ids, e.eos)
	}
	return ids, err
}
