package data

import (
	"fmt"
	"slices"
	"unsafe"
)

const (
	// Ignore is the label of a token that bears no loss.
	Ignore = -100

	minTokens      = 2 // one token to read and one to predict
	maxSequenceLen = 1 << 24
)

// Rows is a read-only list of tokenised rows.
type Rows struct{ rows []row }

// Len returns the number of rows.
func (r Rows) Len() int { return len(r.rows) }

// Counts returns the size of all the rows together.
func (r Rows) Counts() Counts {
	var total Counts
	for i := range r.rows {
		total.add(&r.rows[i])
	}
	return total
}

// Row returns copies of row i's ids and unshifted labels.
func (r Rows) Row(i int) (ids, labels []int32) {
	row := &r.rows[i]
	for t := range int(row.tokens) {
		ids, labels = append(ids, row.id(t)), append(labels, row.label(t))
	}
	return ids, labels
}

// Counts gives the size of some rows. Labels counts the tokens that bear loss, which a row's first never does.
type Counts struct{ Rows, Tokens, Labels int }

func (c *Counts) add(r *row) {
	c.Rows++
	c.Tokens += int(r.tokens)
	c.Labels += int(r.labels)
}

// A row is one document. A label is nearly always the token's own id or [Ignore], so one word holds both: the id, or
// its complement if the token is ignored. Only a row with other labels has them in a second run of words.
type row struct {
	words          []int32
	tokens, labels int32
}

func (r *row) id(t int) int32 { return max(r.words[t], ^r.words[t]) }

func (r *row) label(t int) int32 {
	switch {
	case r.words[t] < 0:
		return Ignore
	case len(r.words) > int(r.tokens):
		return r.words[int(r.tokens)+t]
	}
	return r.words[t]
}

// A block holds the rows made from one run of records, with all their words in one allocation.
type block struct {
	rows  []row
	tally Tally
	bytes int64
	err   error // the first fault in those records
}

// A builder filters rows and packs those it keeps into blocks, reusing its buffers from one block to the next.
type builder struct {
	spec  *Spec
	words []int32
	rows  []row
	tally Tally
}

// add keeps or drops a row with unshifted labels.
func (b *builder) add(ids, labels []int32) error {
	if err := b.checkVocabulary(ids, labels); err != nil {
		return err
	}
	b.tally.Longest = max(b.tally.Longest, len(ids))
	limit := b.spec.SequenceLen
	switch {
	case len(ids) < minTokens:
		b.tally.TooShort++
	case len(ids) <= limit:
		b.keep(ids, labels)
	case b.spec.Excess == Truncate:
		b.tally.Truncated++
		b.keep(ids[:limit], labels[:limit])
	case b.spec.Excess == Raise:
		return fmt.Errorf("the row has at least %d tokens but sequence_len is %d; "+
			"raise it, or set excess_length_strategy to drop or truncate", len(ids), limit)
	default:
		b.tally.TooLong++
	}
	return nil
}

func (b *builder) checkVocabulary(ids, labels []int32) error {
	size := b.spec.VocabSize
	for t, id := range ids {
		if id < 0 || int(id) >= size {
			return fmt.Errorf("token id %d is outside the model's vocabulary of %d; use its own tokenizer", id, size)
		}
		if label := labels[t]; label != Ignore && (label < 0 || int(label) >= size) {
			return fmt.Errorf("label %d is outside the model's vocabulary of %d; use %d for no loss", label, size, Ignore)
		}
	}
	return nil
}

// keep stores a row of a usable length, unless it has nothing to learn from.
func (b *builder) keep(ids, labels []int32) {
	start := len(b.words)
	r := row{tokens: int32(len(ids))}
	otherLabels := false
	for t, id := range ids {
		if labels[t] == Ignore {
			b.words = append(b.words, ^id)
			continue
		}
		b.words = append(b.words, id)
		otherLabels = otherLabels || labels[t] != id
		if t > 0 {
			r.labels++
		}
	}
	if r.labels == 0 {
		b.words = b.words[:start]
		b.tally.NoLabel++
		return
	}
	if otherLabels {
		b.words = append(b.words, labels...)
	}
	r.words = b.words[start:]
	b.rows = append(b.rows, r)
	b.tally.Kept++
}

// flush moves the rows added so far into dst.
func (b *builder) flush(dst *block) {
	words := slices.Clone(b.words)
	dst.rows, dst.tally = slices.Clone(b.rows), b.tally
	dst.bytes = int64(cap(words))*int64(unsafe.Sizeof(int32(0))) + int64(len(b.rows))*int64(unsafe.Sizeof(row{}))
	for i := range dst.rows {
		n := len(dst.rows[i].words)
		dst.rows[i].words, words = words[:n:n], words[n:]
	}
	b.words, b.rows, b.tally = b.words[:0], b.rows[:0], Tally{}
}
