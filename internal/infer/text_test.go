package infer

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// bytesOf makes a token of each byte.
func bytesOf(text string) (ids []int32) {
	for _, b := range []byte(text) {
		ids = append(ids, int32(b))
	}
	return ids
}

// decodeBytes is like SentencePiece's byte fallback: it drops a leading space, and one broken character spoils all.
func decodeBytes(ids []int32) string {
	var text []byte
	for _, id := range ids {
		text = append(text, byte(id))
	}
	if !utf8.Valid(text) {
		return strings.Repeat(string(utf8.RuneError), len(text))
	}
	return strings.TrimPrefix(string(text), " ")
}

func TestStreamedTextIsTheWholeUpToItsEnding(t *testing.T) {
	const ending = "<<é>"
	parts := rapid.SliceOf(rapid.SampledFrom([]string{"a", " ", "é", "🐟", "<", "<<é", ">"}))
	rapid.Check(t, func(t *rapid.T) {
		before, whole := "x"+strings.Join(parts.Draw(t, "before"), ""), strings.Join(parts.Draw(t, "whole"), "")
		text, got, ended := NewText(decodeBytes, bytesOf(before), []string{"never", ending}), "", false
		for _, id := range bytesOf(whole) {
			var piece string
			piece, ended = text.Add(id)
			if !utf8.ValidString(piece) {
				t.Fatalf("the piece %q is not whole characters", piece)
			}
			got += piece
			if ended {
				break
			}
		}
		rest := text.Rest()
		if want, _, ends := strings.Cut(whole, ending); got+rest != want || ended != ends || len(rest) >= len(ending) {
			t.Fatalf("got %q and then %q, ended %v; want %q", got, rest, ended, want)
		}
	})
}

func TestBrokenCharactersDoNotStallTheText(t *testing.T) {
	text, got := NewText(decodeBytes, bytesOf("a"), nil), ""
	for range maxPending {
		piece, _ := text.Add(0xff)
		got += piece
	}
	if got != strings.Repeat(string(utf8.RuneError), maxPending) {
		t.Errorf("got %q", got)
	}
}
