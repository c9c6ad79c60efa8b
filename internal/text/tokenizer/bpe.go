package tokenizer

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// modelFile is the "model" of tokenizer.json. The shape of its tables depends on its type, so they are parsed later.
type modelFile struct {
	Type         string         `json:"type"`
	Vocab        jsontext.Value `json:"vocab"`
	Merges       jsontext.Value `json:"merges"`
	Unknown      *string        `json:"unk_token"`
	FuseUnknown  bool           `json:"fuse_unk"`
	IgnoreMerges bool           `json:"ignore_merges"`
	ByteFallback bool           `json:"byte_fallback"`
	Dropout      float64        `json:"dropout"`
	Prefix       string         `json:"continuing_subword_prefix"`
	Suffix       string         `json:"end_of_word_suffix"`
}

func (f *modelFile) check() error {
	switch {
	case f.Type != "BPE" && f.Type != "": // GPT-2's file is older than the field.
		return unsupported("model", f.Type, "BPE")
	case f.Vocab == nil || f.Merges == nil:
		return errors.New("the model has no vocab or no merges; only BPE is supported")
	case f.Dropout != 0:
		return errors.New("BPE with dropout is not supported; set it to null")
	case f.Prefix != "" || f.Suffix != "":
		return errors.New("BPE with continuing_subword_prefix or end_of_word_suffix is not supported")
	}
	return nil
}

// A bpe is a byte-pair encoding model.
type bpe struct {
	vocab        map[string]int32
	merges       map[pair]merge
	bytes        map[byte]int32 // the tokens that spell a character outside the vocabulary, if it falls back to bytes
	endsWord     map[rune]bool  // the characters that no merge joins to a following space mark
	unknown      *string        // stands for a character outside the vocabulary; if nil, such a character is left out
	fuseUnknown  bool
	ignoreMerges bool // a word that is in the vocabulary is taken whole
}

type pair struct{ left, right int32 }

// A merge is what a pair becomes. Lower ranks merge first.
type merge struct{ rank, id int32 }

func newBPE(f *modelFile) (*bpe, error) {
	if err := f.check(); err != nil {
		return nil, err
	}
	m := &bpe{unknown: f.Unknown, fuseUnknown: f.FuseUnknown, ignoreMerges: f.IgnoreMerges}
	if err := unmarshal(f.Vocab, &m.vocab); err != nil {
		return nil, fmt.Errorf("vocab: %w", err)
	}
	var rules []mergeRule
	if err := unmarshal(f.Merges, &rules); err != nil {
		return nil, fmt.Errorf("merges: %w", err)
	}
	m.merges = make(map[pair]merge, len(rules))
	for rank, rule := range rules {
		if len(rule) != 2 {
			return nil, fmt.Errorf("merge %d has %d tokens instead of 2", rank+1, len(rule))
		}
		var ids [3]int32
		for i, token := range [...]string{rule[0], rule[1], rule[0] + rule[1]} {
			id, ok := m.vocab[token]
			if !ok {
				return nil, fmt.Errorf("merge %d needs %.40q, which is not in the vocabulary", rank+1, token)
			}
			ids[i] = id
		}
		m.merges[pair{ids[0], ids[1]}] = merge{int32(rank), ids[2]}
	}
	if f.ByteFallback {
		m.bytes = map[byte]int32{}
		for b := range 256 {
			if id, ok := m.vocab[fmt.Sprintf("<0x%02X>", b)]; ok {
				m.bytes[byte(b)] = id
			}
		}
	}
	m.findWordEnds(rules)
	return m, nil
}

// spaceMark stands for a space in vocabularies that come from SentencePiece.
const spaceMark = "▁"

// findWordEnds finds where a text can be cut with no change to its ids. SentencePiece models have no pre-tokenizer, so
// without such cuts a whole text would be one word, too long to cache and slow to merge.
func (m *bpe) findWordEnds(rules []mergeRule) {
	if _, ok := m.vocab[spaceMark]; !ok || m.ignoreMerges {
		return
	}
	m.endsWord = map[rune]bool{}
	for token := range m.vocab {
		if r, size := utf8.DecodeRuneInString(token); size == len(token) {
			m.endsWord[r] = true
		}
	}
	for _, rule := range rules {
		if strings.HasPrefix(rule[1], spaceMark) {
			last, _ := utf8.DecodeLastRuneInString(rule[0])
			delete(m.endsWord, last)
		}
	}
}

// wordLen returns the length of text up to the first place that no merge crosses.
func (m *bpe) wordLen(text string) int {
	for end := 0; ; end += len(spaceMark) {
		i := strings.Index(text[end:], spaceMark)
		if i < 0 {
			return len(text)
		}
		end += i
		if last, size := utf8.DecodeLastRuneInString(text[:end]); size > 0 && m.endsWord[last] {
			return end
		}
	}
}

// A mergeRule is spelled "a b" in older files and ["a", "b"] in newer ones.
type mergeRule []string

func (r *mergeRule) UnmarshalJSON(text []byte) error {
	if jsontext.Value(text).Kind() != '"' {
		return unmarshal(text, (*[]string)(r))
	}
	joined, err := jsontext.AppendUnquote(nil, text)
	*r = strings.Split(string(joined), " ")
	return err
}

// A symbol is a token in a word, linked to its neighbours by index. One that has been merged away has the id none.
type symbol struct {
	token
	prev, next int32
}

// A token is an id and the offset in its word at which it ends.
type token struct{ id, end int32 }

type mergeScratch struct {
	symbols []symbol
	queue   mergeQueue
}

// add appends a symbol.
func (s *mergeScratch) add(id int32, end int) {
	n := int32(len(s.symbols))
	s.symbols = append(s.symbols, symbol{token{id, int32(end)}, n - 1, n + 1})
}

// tokenize returns the tokens of a word in a new slice. It takes O(n log n) time however long the word is.
func (m *bpe) tokenize(word string, s *mergeScratch) ([]token, error) {
	if m.ignoreMerges {
		if id, ok := m.vocab[word]; ok {
			return []token{{id, int32(len(word))}}, nil
		}
	}
	if err := m.characters(word, s); err != nil {
		return nil, err
	}
	tokens := make([]token, 0, len(s.symbols)-m.mergeAll(s))
	for _, sym := range s.symbols {
		if sym.id != none {
			tokens = append(tokens, sym.token)
		}
	}
	return tokens, nil
}

// characters makes a symbol of each character, or of each byte of one that the vocabulary lacks.
func (m *bpe) characters(word string, s *mergeScratch) error {
	s.symbols = s.symbols[:0]
	// As in the tokenizers library, the unknown token waits for the next known character, even past fallback bytes.
	waiting := int32(none)
	flush := func(end int) {
		if waiting != none {
			s.add(waiting, end)
			waiting = none
		}
	}
	for i, r := range word {
		char := word[i : i+utf8.RuneLen(r)]
		if id, ok := m.vocab[char]; ok {
			flush(i)
			s.add(id, i+len(char))
		} else if !m.fallBack(char, i, s) && m.unknown != nil {
			if !m.fuseUnknown {
				flush(i)
			}
			waiting, ok = m.vocab[*m.unknown]
			if !ok {
				return fmt.Errorf("the tokenizer's vocabulary has neither %q nor its unk_token %.40q", r, *m.unknown)
			}
		}
	}
	flush(len(word))
	return nil
}

// fallBack makes a symbol of each byte of the character at an offset, if there is a token for every one.
func (m *bpe) fallBack(char string, at int, s *mergeScratch) bool {
	for i := range len(char) {
		id, ok := m.bytes[char[i]]
		if !ok {
			s.symbols = s.symbols[:len(s.symbols)-i]
			return false
		}
		s.add(id, at+i+1)
	}
	return true
}

// mergeAll merges the best pair, the leftmost among equals, until there is none. It returns the number of merges.
func (m *bpe) mergeAll(s *mergeScratch) (count int) {
	symbols, end := s.symbols, int32(len(s.symbols))
	mergeAt := func(i int32) (merge, bool) {
		if i < 0 || symbols[i].id == none || symbols[i].next == end {
			return merge{}, false
		}
		found, ok := m.merges[pair{symbols[i].id, symbols[symbols[i].next].id}]
		return found, ok
	}
	offer := func(i int32) {
		if found, ok := mergeAt(i); ok {
			s.queue.push(candidate{found, i})
		}
	}
	for i := range end {
		offer(i)
	}
	for len(s.queue) > 0 {
		c := s.queue.pop()
		if now, ok := mergeAt(c.at); !ok || now.id != c.id {
			continue // One of the pair has been merged since.
		}
		left := &symbols[c.at]
		right := &symbols[left.next]
		left.id, left.end, left.next, right.id = c.id, right.end, right.next, none
		if left.next != end {
			symbols[left.next].prev = c.at
		}
		offer(left.prev)
		offer(c.at)
		count++
	}
	return count
}

// A candidate is a merge of the symbol at an index with the next.
type candidate struct {
	merge
	at int32
}

func (c candidate) before(d candidate) bool {
	return c.rank < d.rank || c.rank == d.rank && c.at < d.at
}

// A mergeQueue is a binary heap. container/heap would allocate for every element.
type mergeQueue []candidate

func (q *mergeQueue) push(c candidate) {
	h := append(*q, c)
	i := len(h) - 1
	for ; i > 0 && c.before(h[(i-1)/2]); i = (i - 1) / 2 {
		h[i] = h[(i-1)/2]
	}
	h[i], *q = c, h
}

func (q *mergeQueue) pop() candidate {
	h, n := *q, len(*q)-1
	best, last := h[0], h[n]
	i := 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && h[child+1].before(h[child]) {
			child++
		}
		if !h[child].before(last) {
			break
		}
		h[i], i = h[child], child
	}
	h[i], *q = last, h[:n]
	return best
}
