package tokenizer

import (
	"slices"
	"unicode"
	"unicode/utf8"
)

// A step splits or rewrites a text and passes the pieces on. Neither the text nor a piece is ever empty.
type step func(text string, next sink) error

// A preTokenizer splits text into words, which BPE never merges across.
type preTokenizer struct {
	steps []step
	// spellWords stands for a final spellBytes step. The encoder takes it only for words that are not in its cache.
	spellWords bool
}

func newPreTokenizer(parts []*component) (preTokenizer, error) {
	var p preTokenizer
	for _, c := range parts {
		if p.spellWords {
			p.steps, p.spellWords = append(p.steps, spellBytes), false
		}
		switch c.Type {
		case "ByteLevel":
			if c.AddPrefixSpace {
				p.steps = append(p.steps, addPrefixSpace)
			}
			if c.UseRegex == nil || *c.UseRegex {
				p.steps = append(p.steps, splitGPT2)
			}
			p.spellWords = true
		case "Digits":
			p.steps = append(p.steps, splitDigits(c.IndividualDigits))
		case "Split":
			s, err := newSplitter(c)
			if err != nil {
				return p, err
			}
			p.steps = append(p.steps, s.split)
		default:
			return p, unsupported("pre_tokenizer", c.Type, "ByteLevel, Digits, Split and Sequence")
		}
	}
	return p, nil
}

// into returns a sink that splits each text it is given and passes the words to next.
func (p preTokenizer) into(next sink) sink {
	for _, step := range slices.Backward(p.steps) {
		after := next
		next = func(text string) error { return step(text, after) }
	}
	return next
}

// splitDigits sets digits apart from other text, one by one or in runs.
func splitDigits(individual bool) step {
	return func(text string, next sink) error {
		first, _ := utf8.DecodeRuneInString(text)
		start, inDigits := 0, unicode.IsNumber(first)
		for i, r := range text {
			digit := unicode.IsNumber(r)
			if digit != inDigits || digit && individual && i > 0 {
				if err := next(text[start:i]); err != nil {
					return err
				}
				start, inDigits = i, digit
			}
		}
		return next(text[start:])
	}
}
