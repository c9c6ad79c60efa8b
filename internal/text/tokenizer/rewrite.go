package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// A rewrite changes a text in a way that offsets can be traced back through.
type rewrite struct {
	apply func(text string) string
	// unit returns the length of the first part of text that apply treats on its own. It is nil if apply only prepends.
	unit func(text string) int
}

// replacing rewrites each old, which is not empty.
func replacing(old, replacement string) rewrite {
	return rewrite{
		apply: func(text string) string { return strings.ReplaceAll(text, old, replacement) },
		unit: func(text string) int {
			switch i := strings.Index(text, old); {
			case i < 0:
				return len(text)
			case i > 0:
				return i
			}
			return len(old)
		},
	}
}

// ensuringPrefix prepends prefix to a text that does not begin with it.
func ensuringPrefix(prefix string) rewrite {
	return rewrite{apply: func(text string) string {
		if strings.HasPrefix(text, prefix) {
			return text
		}
		return prefix + text
	}}
}

// spelling writes text in the byte-level alphabet.
var spelling = rewrite{apply: spell, unit: func(string) int { return 1 }}

// traceBack turns ascending offsets in rewritten, which is r.apply(text), into offsets in text. An offset inside a
// changed unit goes to the unit's end.
func (r rewrite) traceBack(text, rewritten string, offsets []int) {
	if text == rewritten {
		return
	}
	if r.unit == nil {
		for i := range offsets {
			offsets[i] = max(offsets[i]-(len(rewritten)-len(text)), 0)
		}
		return
	}
	in, out, changed := 0, 0, false // where the current unit ends in text and in rewritten
	for i, offset := range offsets {
		for out < offset && in < len(text) {
			unit := text[in : in+r.unit(text[in:])]
			result := r.apply(unit)
			in, out, changed = in+len(unit), out+len(result), result != unit
		}
		offsets[i] = in
		if !changed && offset < out {
			offsets[i] -= out - offset
		}
	}
}

// unspell turns the ends of tokens from offsets in a spelled word into offsets in the word itself.
func unspell(spelled string, tokens []token) {
	var from, end int32
	for i, t := range tokens {
		end += int32(utf8.RuneCountInString(spelled[from:t.end]))
		from, tokens[i].end = t.end, end
	}
}
