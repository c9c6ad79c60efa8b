package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// A normalizer rewrites text, step by step, before it is split.
type normalizer []rewrite

func newNormalizer(parts []*component) (normalizer, error) {
	forms := map[string]form{
		"NFC": {norm.NFC, norm.NFD}, "NFD": {norm.NFD, norm.NFD},
		"NFKC": {norm.NFKC, norm.NFKD}, "NFKD": {norm.NFKD, norm.NFKD},
	}
	var n normalizer
	for _, c := range parts {
		switch f, isForm := forms[c.Type]; {
		case isForm:
			n = append(n, rewrite{apply: f.normalize, unit: f.segmentLen})
		case c.Type == "Prepend":
			n = append(n, rewrite{apply: func(text string) string { return c.Prepend + text }})
		case c.Type == "Replace":
			old, err := c.replaced()
			if err != nil {
				return nil, err
			}
			n = append(n, replacing(old, c.Content))
		default:
			return nil, unsupported("normalizer", c.Type, "NFC, NFD, NFKC, NFKD, Prepend, Replace and Sequence")
		}
	}
	return n, nil
}

func (n normalizer) apply(text string) string {
	for _, step := range n {
		if text != "" {
			text = step.apply(text)
		}
	}
	return text
}

// A form is a Unicode normal form and the decomposed form that it starts from.
type form struct{ target, decomposed norm.Form }

// segmentLen returns the length of the first character of text with all that may combine with it.
func (f form) segmentLen(text string) int { return max(f.target.NextBoundaryInString(text, true), 1) }

// normalize leaves characters newer than Unicode 9 alone, because the tokenizers library's tables end there.
func (f form) normalize(text string) string {
	if f.target.QuickSpanString(text) == len(text) {
		return text
	}
	known := rangetable.Assigned("9.0.0")
	var out strings.Builder
	start := 0
	for i, r := range text {
		if !unicode.Is(known, r) {
			out.WriteString(f.normalizeKnown(text[start:i]))
			out.WriteRune(r)
			start = i + utf8.RuneLen(r)
		}
	}
	out.WriteString(f.normalizeKnown(text[start:]))
	return out.String()
}

// normalizeKnown works around package norm's habit of breaking a run of over 30 combining marks with a joiner: where
// that happens, it follows the standard's algorithm a character at a time.
func (f form) normalizeKnown(text string) string {
	out := f.target.String(text)
	if strings.Count(out, norm.GraphemeJoiner) == strings.Count(text, norm.GraphemeJoiner) {
		return out
	}
	var runes []rune
	for _, r := range text {
		runes = append(runes, []rune(f.decomposed.String(string(r)))...)
	}
	sortMarks(runes)
	if f.target != f.decomposed {
		runes = compose(runes)
	}
	return string(runes)
}

func combiningClass(r rune) uint8 { return norm.NFD.PropertiesString(string(r)).CCC() }

// sortMarks puts each run of combining marks in canonical order.
func sortMarks(runes []rune) {
	byClass := func(a, b rune) int { return cmp.Compare(combiningClass(a), combiningClass(b)) }
	start := 0
	for i := 0; i <= len(runes); i++ {
		if i == len(runes) || combiningClass(runes[i]) == 0 {
			slices.SortStableFunc(runes[start:i], byClass)
			start = i + 1
		}
	}
}

// compose joins each character to the last starter, unless a mark between them blocks it.
func compose(runes []rune) []rune {
	out, starter := runes[:0], -1
	for _, r := range runes {
		last, class := len(out)-1, combiningClass(r)
		if starter >= 0 && (starter == last || combiningClass(out[last]) < class) {
			if joined := []rune(norm.NFC.String(string([]rune{out[starter], r}))); len(joined) == 1 {
				out[starter] = joined[0]
				continue
			}
		}
		if class == 0 {
			starter = len(out)
		}
		out = append(out, r)
	}
	return out
}
