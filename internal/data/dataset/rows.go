package dataset

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"iter"
)

const (
	// Ignore is the label of a token that bears no loss.
	Ignore = -100

	// MaxSequenceLen is the most tokens that any row may have.
	MaxSequenceLen = 1 << 24

	minTokens = 2 // one token to read and one to predict
)

// Rows is a read-only list of tokenised rows. The zero value is empty.
type Rows struct {
	store    *store
	places   []int32     // unless nil, the only places in the store that count, as if they were all of it
	order    permutation // from a row's place in the store to its place after shuffling
	first, n int         // the part of that order
}

// listed returns the rows that have those places in the store.
func (s *store) listed(places []int32) Rows { return Rows{store: s, n: len(places), places: places} }

// slice returns rows [start, end).
func (r Rows) slice(start, end int) Rows {
	r.first, r.n = r.first+start, end-start
	return r
}

// Len returns the number of rows.
func (r Rows) Len() int { return r.n }

// Counts returns the size of all the rows together.
func (r Rows) Counts() Counts {
	var total Counts
	for _, size := range r.sizes() {
		total.add(size)
	}
	return total
}

// Lengths yields the number of tokens in each row, in no particular order and without reading the tokens.
func (r Rows) Lengths() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, size := range r.sizes() {
			if !yield(int(size.tokens)) {
				return
			}
		}
	}
}

// Row returns copies of row i's ids and unshifted labels.
func (r Rows) Row(i int) (ids, labels []int32) {
	var row row
	r.store.read(&row, r.stored(i))
	ids, labels = make([]int32, row.tokens), make([]int32, row.tokens)
	for t := range ids {
		ids[t], labels[t] = row.id(t), row.label(t)
	}
	return ids, labels
}

// Digest returns a SHA-256 in hex that changes with any id or label of the rows, and with their order. It reads no
// tokens, and does not depend on the names or formats of the files, on the machine or on the cache.
func (r Rows) Digest() string {
	sum := sha256.New()
	if r.n > 0 {
		_, _ = fmt.Fprintln(sum, r.store.Sum, r.order.n, r.order.key, r.first, r.n) // A hash takes all that it is given.
		_ = binary.Write(sum, binary.LittleEndian, r.places)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// stored returns row i's place in the store.
func (r Rows) stored(i int) int {
	if i < 0 || i >= r.n {
		panic(fmt.Sprintf("dataset: row %d of %d", i, r.n))
	}
	return r.place(r.order.inverse(r.first + i))
}

// place returns the k-th place in the store that counts.
func (r Rows) place(k int) int {
	if r.places != nil {
		return int(r.places[k])
	}
	return k
}

func (r Rows) size(i int) size { return r.store.size(r.stored(i)) }

// inStore yields each row's index and place. It goes by the store's order, in which a large index is far faster to read.
func (r Rows) inStore() iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for k, left := 0, r.n; left > 0; k++ {
			if i := r.order.at(k) - r.first; i >= 0 && i < r.n {
				left--
				if !yield(i, r.place(k)) {
					return
				}
			}
		}
	}
}

// sizes yields each row's index and size, in the store's order.
func (r Rows) sizes() iter.Seq2[int, size] {
	return func(yield func(int, size) bool) {
		for i, place := range r.inStore() {
			if !yield(i, r.store.size(place)) {
				return
			}
		}
	}
}

// Counts gives the size of some rows. Labels counts the tokens that bear loss, which a row's first never does.
// Longest is the most tokens in a row.
type Counts struct{ Rows, Tokens, Labels, Longest int }

func (c *Counts) add(s size) {
	c.Rows++
	c.Tokens += int(s.tokens)
	c.Labels += int(s.labels)
	c.Longest = max(c.Longest, int(s.tokens))
}

// Max returns the larger of each count.
func (c Counts) Max(d Counts) Counts {
	return Counts{max(c.Rows, d.Rows), max(c.Tokens, d.Tokens), max(c.Labels, d.Labels), max(c.Longest, d.Longest)}
}

type size struct{ tokens, labels int32 }

// A row is one document, in little-endian 32-bit words. A label is nearly always the token's own id or [Ignore], so
// one word holds both: the id, or its complement if the token is ignored. Only a row with other labels has them in a
// second run of words.
type row struct {
	words  []byte
	tokens int
}

const wordBytes = 4

func (r *row) word(t int) int32 { return int32(binary.LittleEndian.Uint32(r.words[t*wordBytes:])) }

func (r *row) id(t int) int32 { return max(r.word(t), ^r.word(t)) }

func (r *row) label(t int) int32 {
	switch {
	case r.word(t) < 0:
		return Ignore
	case len(r.words) > r.tokens*wordBytes:
		return r.word(r.tokens + t)
	}
	return r.word(t)
}
