package infer

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// A Text turns tokens into text as they arrive. It holds back what later tokens may change: part of a character, or
// the start of an ending.
type Text struct {
	decode  func(ids []int32) string
	endings []string

	// A token's spelling depends on what it follows, so those pending are decoded after some that are done.
	done, pending []int32
	held          string
}

// NewText returns a text that goes on from the tokens before, and stops at the first of the endings.
func NewText(decode func(ids []int32) string, before []int32, endings []string) *Text {
	t := &Text{decode: decode, endings: endings}
	for first := len(before) - 1; first >= max(0, len(before)-utf8.UTFMax); first-- {
		t.done = before[first:]
		if !strings.ContainsRune(decode(t.done), utf8.RuneError) {
			break
		}
	}
	return t
}

// maxPending is how long a run of tokens that never come to a whole character is waited for.
const maxPending = 32

// Add returns the text that a token settles, and whether an ending, which is left out, has come.
func (t *Text) Add(id int32) (settled string, ended bool) {
	t.pending = append(t.pending, id)
	text := t.spell()
	if text == "" || strings.HasSuffix(text, string(utf8.RuneError)) && len(t.pending) < maxPending {
		return "", false
	}
	text, t.done, t.pending = t.held+text, t.pending, nil
	end := len(text)
	for _, ending := range t.endings {
		if at := strings.Index(text, ending); at >= 0 {
			end, ended = min(end, at), true
		}
	}
	t.held = ""
	if ended {
		return text[:end], true
	}
	for at := range len(text) {
		if slices.ContainsFunc(t.endings, func(ending string) bool { return strings.HasPrefix(ending, text[at:]) }) {
			t.held = text[at:]
			return text[:at], false
		}
	}
	return text, false
}

// Rest returns what is held back, once no more tokens will come.
func (t *Text) Rest() string { return t.held + t.spell() }

func (t *Text) spell() string {
	if text, ok := strings.CutPrefix(t.decode(slices.Concat(t.done, t.pending)), t.decode(t.done)); ok {
		return text
	}
	return t.decode(t.pending) // with byte fallback, a broken character spoils the whole ones before it
}
