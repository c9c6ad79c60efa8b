package tokenizer

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxAddedBytes bounds an added token, and with it the work of looking for one at each byte of a text.
const maxAddedBytes = 1024

// An addedToken is matched in the text itself, before the text is split into words.
type addedToken struct {
	Content    string `json:"content"`
	Special    bool   `json:"special"`     // decoding may skip it
	Normalized bool   `json:"normalized"`  // it matches after normalisation, not before
	SingleWord bool   `json:"single_word"` // it does not match next to a word character
	LeftStrip  bool   `json:"lstrip"`      // it swallows the white space before it
	RightStrip bool   `json:"rstrip"`      // and after it

	id int32
}

// addTokens gives each token its id in the vocabulary, or else the next free one, as the tokenizers library does
// whatever id the file states. Of two tokens with the same content, the later sets the options.
func (t *Tokenizer) addTokens(tokens []addedToken) (ids map[string]int32, err error) {
	ids = make(map[string]int32, len(tokens))
	last := make(map[string]int, len(tokens))
	for i, token := range tokens {
		last[token.Content] = i
	}
	for i, token := range tokens {
		if len(token.Content) > maxAddedBytes {
			return nil, fmt.Errorf("added token %.40q is longer than the limit of %d bytes", token.Content, maxAddedBytes)
		}
		if token.Content == "" {
			continue
		}
		if id, ok := t.model.vocab[token.Content]; ok {
			ids[token.Content] = id
		} else if _, ok := ids[token.Content]; !ok {
			ids[token.Content] = int32(len(t.tokens))
			t.tokens = append(t.tokens, token.Content)
		}
		token.id = ids[token.Content]
		if i != last[token.Content] {
			continue
		}
		t.special[token.id] = token.Special
		if !token.Normalized {
			t.rawAdded.insert(token.Content, &token)
		} else if content := t.normalizer.apply(token.Content); content != "" {
			t.normalizedAdded.insert(content, &token)
			t.normalized[token.id] = content
		}
	}
	return ids, nil
}

// An addedSet finds added tokens in text. It is a trie of their bytes, whose root is node 0.
type addedSet struct {
	starts [256]bool // the first bytes, so that most of a text needs no look-up
	edges  map[edge]int32
	ends   map[int32]*addedToken
}

type edge struct{ from, label int32 }

func (s *addedSet) insert(content string, token *addedToken) {
	if s.edges == nil {
		s.edges, s.ends = map[edge]int32{}, map[int32]*addedToken{}
	}
	s.starts[content[0]] = true
	var node int32
	for i := range len(content) {
		e := edge{node, int32(content[i])}
		if s.edges[e] == 0 {
			s.edges[e] = int32(len(s.edges) + 1)
		}
		node = s.edges[e]
	}
	s.ends[node] = token
}

// find returns the leftmost token at or after from, the longest among equals, or nil.
func (s *addedSet) find(text string, from int) (token *addedToken, start, end int) {
	for start = from; start < len(text); start++ {
		if !s.starts[text[start]] {
			continue
		}
		var node int32
		for i := start; i < len(text); i++ {
			node = s.edges[edge{node, int32(text[i])}]
			if node == 0 {
				break
			}
			if found := s.ends[node]; found != nil {
				token, end = found, i+1
			}
		}
		if token != nil {
			return token, start, end
		}
	}
	return nil, 0, 0
}

// split passes the added tokens in text to emit, each with the offset of its end, and the stretches between them, if
// not empty, to between.
func (s *addedSet) split(text string, between sink, emit func(id int32, end int) error) error {
	done, spaceEnd := 0, 0
	for token, start, end := s.find(text, 0); token != nil; token, start, end = s.find(text, end) {
		if token.SingleWord && touchesWord(text[:start], text[end:]) {
			continue
		}
		before := text[min(done, start):start]
		if token.LeftStrip {
			before = strings.TrimRightFunc(before, unicode.IsSpace)
		}
		if before != "" {
			if err := between(before, min(done, start)); err != nil {
				return err
			}
		}
		if err := emit(token.id, end); err != nil {
			return err
		}
		done = end
		if token.RightStrip {
			// A token may match inside white space that another swallowed; spaceEnd saves scanning that again.
			spaceEnd = len(text) - len(strings.TrimLeftFunc(text[max(end, spaceEnd):], unicode.IsSpace))
			done = spaceEnd
		}
	}
	if done == len(text) {
		return nil
	}
	return between(text[done:], done)
}

func touchesWord(before, after string) bool {
	left, _ := utf8.DecodeLastRuneInString(before)
	right, _ := utf8.DecodeRuneInString(after)
	return isWordCharacter(left) || isWordCharacter(right)
}

// isWordCharacter is \w as Unicode defines it.
func isWordCharacter(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc,
		unicode.Other_Alphabetic, unicode.Join_Control)
}
