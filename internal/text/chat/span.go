package chat

import (
	"fmt"
	"strings"
	"unicode"
)

// A span is a range of bytes in a rendered conversation.
type span struct{ start, end int }

// A policy says which of the tokens that end turns are trained.
type policy string

const (
	onTurn policy = "turn" // those of trained turns
	onAll  policy = "all"
	onLast policy = "last"
	onNone policy = "none"
)

func parsePolicy(key, value string) (policy, error) {
	switch p := policy(value); p {
	case "":
		return onTurn, nil
	case onTurn, onAll, onLast, onNone:
		return p, nil
	}
	return "", fmt.Errorf("%s is %.40q, but must be turn, all, last or none", key, value)
}

// An ending is a kind of token that ends turns.
type ending struct {
	texts  []string
	policy policy
}

// at returns the ending that follows an offset with at most white space between.
func (e ending) at(text string, offset int) (span, bool) {
	start := len(text) - len(strings.TrimLeftFunc(text[offset:], unicode.IsSpace))
	for _, t := range e.texts {
		if strings.HasPrefix(text[start:], t) {
			return span{start, start + len(t)}, true
		}
	}
	return span{}, false
}

// firstOf returns the offset of the first of some texts to occur in s.
func firstOf(s string, texts []string) (at int, found bool) {
	at = len(s)
	for _, text := range texts {
		if i := strings.Index(s[:min(at+len(text), len(s))], text); i >= 0 {
			at, found = i, true
		}
	}
	return at, found
}

// trainedSpans returns the parts of text that bear loss, given the stretches that its speakers wrote.
func (e *Encoder) trainedSpans(text string, stretches []stretch) []span {
	var spans []span
	var last [2]span
	for _, s := range stretches {
		t, body := s.turn, s.span
		if t.trained {
			spans = append(spans, body)
		}
		eot, eos := e.endingsAt(text, body.end)
		for k, end := range [...]struct {
			span
			policy
		}{{eot, e.eot.policy}, {eos, e.eos.policy}} {
			if end.policy == onAll || end.policy == onTurn && t.trained {
				spans = append(spans, end.span)
			} else if end.policy == onLast && t.trained && end.start < end.end {
				last[k] = end.span
			}
		}
	}
	return append(spans, last[:]...)
}

// endingsAt returns the endings of a turn whose text stops at offset. They may be the same token, or empty. The model
// must write any white space before the first to reach it, so that is part of it.
func (e *Encoder) endingsAt(text string, offset int) (eot, eos span) {
	eot, hasEOT := e.eot.at(text, offset)
	if hasEOT {
		eot.start = offset
	}
	eos, hasEOS := e.eos.at(text, offset)
	if hasEOS {
		eos.start = offset
	} else if hasEOT {
		eos, _ = e.eos.at(text, eot.end)
	}
	return eot, eos
}
