package dataset

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"iter"
	"math"

	"github.com/shoal/shoal/objective"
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

// Lengths yields the number of tokens in each row's longest document, in no particular order and without reading them.
func (r Rows) Lengths() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, size := range r.sizes() {
			if !yield(int(size.longestDocument())) {
				return
			}
		}
	}
}

// Row returns copies of the ids and the unshifted labels of row i, or of its chosen document if it is a pair.
func (r Rows) Row(i int) (ids, labels []int32) {
	var row row
	r.read(&row, i)
	return row.appendTo(nil, nil, 0, row.first)
}

// Rejected is Row for a pair's other document. It returns nothing for any other row.
func (r Rows) Rejected(i int) (ids, labels []int32) {
	var row row
	r.read(&row, i)
	if !row.isPair() {
		return nil, nil
	}
	ids, labels = row.appendTo(nil, nil, 0, row.shared)
	return row.appendTo(ids, labels, row.first, row.tokens)
}

func (r *row) appendTo(ids, labels []int32, start, end int32) (_, _ []int32) {
	for t := int(start); t < int(end); t++ {
		ids, labels = append(ids, r.id(t)), append(labels, r.label(t))
	}
	return ids, labels
}

// Columns names the values that each row has.
func (r Rows) Columns() []string { return r.store.Columns }

// Values returns those of row i.
func (r Rows) Values(i int) (values []float32) {
	var row row
	r.read(&row, i)
	for k := range r.store.Columns {
		values = append(values, math.Float32frombits(uint32(row.extra(k))))
	}
	return values
}

func (r Rows) read(into *row, i int) { r.store.read(into, r.stored(i)) }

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

// Counts gives the size of some rows.
type Counts struct {
	Rows, Tokens int // a pair has its shared tokens once
	Labels       int // the tokens that bear loss, which a document's first never does
	Longest      int // the most tokens in a document

	Rejected int // those of the Labels that belong to rejected answers
	Prompt   int // the labels that Batching.ScorePrompts adds
	Whole    int // the tokens of all documents
	Top      int // the most top tokens that a label has
}

// A countField says how a count follows from the sizes of rows.
type countField struct {
	in    func(*Counts) *int
	of    func(size) int32
	isMax bool // and not a sum
}

func (f countField) add(c *Counts, n int) {
	if count := f.in(c); f.isMax {
		*count = max(*count, n)
	} else {
		*count += n
	}
}

// countFields has all but Rows.
var countFields = []countField{
	{func(c *Counts) *int { return &c.Tokens }, func(s size) int32 { return s.tokens }, false},
	{func(c *Counts) *int { return &c.Labels }, func(s size) int32 { return s.labels }, false},
	{func(c *Counts) *int { return &c.Longest }, size.longestDocument, true},
	{func(c *Counts) *int { return &c.Rejected }, func(s size) int32 { return s.labels - s.firstLabels }, false},
	{func(c *Counts) *int { return &c.Prompt }, func(s size) int32 { return s.first - 1 - s.firstLabels }, false},
	{func(c *Counts) *int { return &c.Whole }, size.whole, false},
	{func(c *Counts) *int { return &c.Top }, func(s size) int32 { return s.top }, true},
}

func (c *Counts) add(s size) {
	c.Rows++
	for _, f := range countFields {
		f.add(c, int(f.of(s)))
	}
}

// Plus returns the size of both sets of rows together.
func (c Counts) Plus(d Counts) Counts {
	c.Rows += d.Rows
	for _, f := range countFields {
		f.add(&c, *f.in(&d))
	}
	return c
}

// Max returns the larger of each count.
func (c Counts) Max(d Counts) Counts {
	c.Rows = max(c.Rows, d.Rows)
	for _, f := range countFields {
		*f.in(&c) = max(*f.in(&c), *f.in(&d))
	}
	return c
}

// LabelsIn returns the number of labels in some parts of the rows.
func (c Counts) LabelsIn(parts objective.Part) (n int) {
	for part, labels := range map[objective.Part]int{
		objective.Prompt: c.Prompt, objective.Chosen: c.Labels - c.Rejected, objective.Rejected: c.Rejected,
	} {
		if parts&part != 0 {
			n += labels
		}
	}
	return n
}

type size struct {
	tokens, labels int32
	// A row's first document has first tokens, and a pair's second has the first shared of those and then the rest. Without a
	// second, shared is the length of any prompt.
	shared, first, firstLabels int32
	top                        int32 // tokens for each label
}

func (s size) isPair() bool { return s.first < s.tokens }

func (s size) longestDocument() int32 { return max(s.first, s.whole()-s.first) }

func (s size) whole() int32 {
	if s.isPair() {
		return s.tokens + s.shared
	}
	return s.tokens
}

// A row is little-endian 32-bit words. A label is nearly always the token's own id or [Ignore], so one word holds both: the
// id, or its complement if the token is ignored. Only a row with other labels has them in a second run of words. Its extras
// follow: a value for each column, and then an id and a log-probability for each top token of each label.
type row struct {
	size
	words, extras []byte
}

const wordBytes = 4

func (r *row) word(t int) int32 { return int32(binary.LittleEndian.Uint32(r.words[t*wordBytes:])) }

func (r *row) extra(i int) int32 { return int32(binary.LittleEndian.Uint32(r.extras[i*wordBytes:])) }

func (r *row) id(t int) int32 { return max(r.word(t), ^r.word(t)) }

func (r *row) label(t int) int32 {
	switch {
	case r.word(t) < 0:
		return Ignore
	case len(r.words) > int(r.tokens)*wordBytes:
		return r.word(int(r.tokens) + t)
	}
	return r.word(t)
}
