package tokenizer

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Bytes returns what a token stands for in the middle of a text, which may be only part of a character.
func (t *Tokenizer) Bytes(id int32) []byte {
	token, alone := t.Token(id), t.Decode([]int32{id}, false)
	switch b, isByte := fallbackByte(token); {
	case !strings.ContainsRune(alone, utf8.RuneError) || strings.ContainsRune(token, utf8.RuneError):
		// A decoder may strip the space from the first token of a text.
		return []byte(strings.TrimPrefix(t.Decode([]int32{id, id}, false), alone))
	case isByte:
		return []byte{b}
	}
	return appendUnspelled(nil, token)
}

// fallbackByte returns the byte of a token like <0x41>.
func fallbackByte(token string) (byte, bool) {
	if len(token) != len("<0x00>") || !strings.HasPrefix(token, "<0x") || !strings.HasSuffix(token, ">") {
		return 0, false
	}
	b, err := strconv.ParseUint(token[3:5], 16, 8)
	return byte(b), err == nil
}

// IsSpecial reports whether id is one of the tokens that [Tokenizer.Decode] can skip.
func (t *Tokenizer) IsSpecial(id int32) bool { return t.special[id] }

// Specials returns all of those tokens, in order.
func (t *Tokenizer) Specials() []int32 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(t.special)), func(id int32) bool { return !t.special[id] })
}
