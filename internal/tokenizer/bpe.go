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
		return errors.New("the model has no vocab or no merges; only byte-level BPE is supported")
	case f.ByteFallback:
		return errors.New("BPE with byte_fallback is not supported; only byte-level BPE is")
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
	unknown      *string // stands for a character outside the vocabulary; if nil, such a character is left out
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
			var ok bool
			if ids[i], ok = m.vocab[token]; !ok {
				return nil, fmt.Errorf("merge %d needs %.40q, which is not in the vocabulary", rank+1, token)
			}
		}
		m.merges[pair{ids[0], ids[1]}] = merge{int32(rank), ids[2]}
	}
	return m, nil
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
type symbol struct{ id, prev, next int32 }

type mergeScratch struct {
	symbols []symbol
	queue   mergeQueue
}

// tokenize returns the ids of a word in a new slice. It takes O(n log n) time however long the word is.
func (m *bpe) tokenize(word string, s *mergeScratch) ([]int32, error) {
	if m.ignoreMerges {
		if id, ok := m.vocab[word]; ok {
			return []int32{id}, nil
		}
	}
	if err := m.characters(word, s); err != nil {
		return nil, err
	}
	ids := make([]int32, 0, len(s.symbols)-m.mergeAll(s))
	for _, sym := range s.symbols {
		if sym.id != none {
			ids = append(ids, sym.id)
		}
	}
	return ids, nil
}

// characters makes a symbol of each character.
func (m *bpe) characters(word string, s *mergeScratch) error {
	s.symbols = s.symbols[:0]
	afterUnknown := false
	for i, r := range word {
		id, known := m.vocab[word[i:i+utf8.RuneLen(r)]]
		if !known {
			if m.unknown == nil || m.fuseUnknown && afterUnknown {
				continue
			}
			var ok bool
			if id, ok = m.vocab[*m.unknown]; !ok {
				return fmt.Errorf("the tokenizer's vocabulary has neither %q nor its unk_token %.40q", r, *m.unknown)
			}
		}
		afterUnknown = !known
		n := int32(len(s.symbols))
		s.symbols = append(s.symbols, symbol{id: id, prev: n - 1, next: n + 1})
	}
	return nil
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
		left.id, left.next, right.id = c.id, right.next, none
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
