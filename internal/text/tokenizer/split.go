package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A splitter is the Split pre-tokenizer. Its pattern parts a text into delimiters and the stretches between them, and
// its behaviour says which neighbours stay together.
type splitter struct {
	pattern *regexp2.Regexp
	literal string // the pattern, if that is nil
	invert  bool   // the matches are the stretches, and what lies between them the delimiters
	remove  bool   // delimiters are left out
	joins   func(leftIsDelimiter, rightIsDelimiter bool) bool
	runes   sync.Pool // of *[]rune
}

func newSplitter(c *component) (*splitter, error) {
	s := &splitter{invert: c.Invert, remove: c.Behavior == "Removed"}
	switch c.Behavior {
	case "Isolated", "Removed":
		s.joins = func(_, _ bool) bool { return false }
	case "MergedWithPrevious":
		s.joins = func(left, right bool) bool { return !left && right }
	case "MergedWithNext":
		s.joins = func(left, right bool) bool { return left && !right }
	case "Contiguous":
		s.joins = func(left, right bool) bool { return left == right }
	default:
		return nil, unsupported("Split behavior", c.Behavior,
			"Isolated, Removed, MergedWithPrevious, MergedWithNext and Contiguous")
	}
	var err error
	switch {
	case c.Pattern.Regex != nil:
		s.pattern, err = compilePattern(*c.Pattern.Regex)
	case c.Pattern.String != nil && *c.Pattern.String != "":
		s.literal = *c.Pattern.String
	case c.Pattern.String != nil:
		s.pattern, err = compilePattern("")
	default:
		err = errors.New("a Split pre_tokenizer has no pattern")
	}
	return s, err
}

func (s *splitter) split(text string, next sink) error {
	p := pieces{splitter: s, text: text, next: next}
	err := s.matches(text, func(start, end int) bool {
		if start > p.end {
			p.add(start, s.invert)
		}
		p.add(end, !s.invert)
		return p.err == nil
	})
	if err != nil {
		return fmt.Errorf("the tokenizer's Split pattern backtracks too much on this text: %w", err)
	}
	if p.end < len(text) {
		p.add(len(text), s.invert)
	}
	p.flush()
	return p.err
}

// matches yields the byte offsets of the pattern's matches.
func (s *splitter) matches(text string, yield func(start, end int) bool) error {
	if s.pattern == nil {
		for end := 0; ; {
			i := strings.Index(text[end:], s.literal)
			start := end + i
			end = start + len(s.literal)
			if i < 0 || !yield(start, end) {
				return nil
			}
		}
	}
	pooled, _ := s.runes.Get().(*[]rune)
	if pooled == nil {
		pooled = new([]rune)
	}
	defer s.runes.Put(pooled)
	runes := (*pooled)[:0]
	for _, r := range text {
		runes = append(runes, forPatterns(r))
	}
	*pooled = runes

	atRune, atByte := 0, 0
	offset := func(index int) int {
		for ; atRune < index; atRune++ {
			_, size := utf8.DecodeRuneInString(text[atByte:])
			atByte += size
		}
		return atByte
	}
	previousEnd := -1
	return s.pattern.FindRunesMatches(runes, 0, func(m regexp2.MatchView) bool {
		index, length, _ := m.GroupRange(0)
		if length == 0 && index == previousEnd { // Oniguruma finds no empty match where another ended.
			return true
		}
		previousEnd = index + length
		return yield(offset(index), offset(previousEnd))
	})
}

// pieces joins the parts of one text as they come. text[start:end] is the piece that may yet grow.
type pieces struct {
	*splitter
	text               string
	next               sink
	start, end         int
	started, delimiter bool // whether there has been a part, and whether the last was a delimiter
	err                error
}

func (p *pieces) add(end int, delimiter bool) {
	if p.started && !p.joins(p.delimiter, delimiter) {
		p.flush()
	}
	p.end, p.started, p.delimiter = end, true, delimiter
}

func (p *pieces) flush() {
	if p.start < p.end && (!p.remove || !p.delimiter) {
		p.err = cmp.Or(p.err, p.next(p.text[p.start:p.end], p.start))
	}
	p.start = p.end
}
