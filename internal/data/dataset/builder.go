package dataset

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
)

// A draft is a row on its way into a store, or the record of one that was dropped.
type draft struct {
	size
	bytes   int    // of its words
	length  int    // in tokens, before any truncation
	longest int    // likewise, of its longest document
	content uint64 // a hash of its ids
	fate    fate
	cause   unusable // why it was skipped
	place   string   // of its record, if it is an example that was dropped
	piece   int      // its index among the rows of its record
	leftOut []string // what its record lost on purpose, if it is the first of them
	note    note     // nil unless it is a question
}

// A block holds the rows made from one run of records, and their words end to end.
type block struct {
	rows     []draft
	words    []byte
	seen     uint // has a bit for each of the source's optional columns that a record had
	parts    Parts
	fromText bool // a record of a source with no type needed the tokenizer
}

// A builder filters rows and adds them to a block.
type builder struct {
	spec *Spec
	*block
	piece   int       // for the next draft
	leftOut []string  // likewise
	values  []float32 // of the record, for the spec's Columns
	note    note      // for the next draft
	prompt  []int32   // the ids of that question
}

// add keeps or drops a row with unshifted labels. Of the kind [Prompts], only its question is kept.
func (b *builder) add(ids, labels []int32) error {
	if b.spec.Kind == Prompts {
		return b.addPrompt()
	}
	if err := b.checkVocabulary(ids, labels); err != nil {
		return err
	}
	fate, err := b.fateOf(len(ids))
	if err != nil {
		return err
	}
	d := b.newDraft(len(ids), fate)
	if fate == kept {
		n := min(len(ids), b.spec.SequenceLen)
		b.keep(&d, ids[:n], labels[:n])
	}
	if d.fate == kept && len(b.values) > 0 {
		b.appendExtras(&d, example{})
	}
	b.rows = append(b.rows, d)
	return nil
}

func (b *builder) newDraft(length int, fate fate) draft {
	d := draft{length: length, longest: length, fate: fate, piece: b.piece, leftOut: b.leftOut, note: b.note}
	b.piece, b.leftOut, b.note = b.piece+1, nil, nil
	return d
}

// fateOf decides by the length of a row's longest document. One that is kept may have to be truncated.
func (b *builder) fateOf(length int) (fate, error) {
	switch {
	case length < minTokens:
		return tooShort, nil
	case length <= b.spec.SequenceLen || b.spec.Excess == Truncate:
		return kept, nil
	case b.spec.Excess == Raise:
		return 0, fmt.Errorf("the row has %d tokens, which is more than %s; %s, or set excess_length_strategy to drop or "+
			"truncate", length, b.spec.limitName(), b.spec.longerLimit())
	}
	return tooLong, nil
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

// keep writes the words of a row of a usable length, unless it has nothing to learn from. See [row] for their form.
func (b *builder) keep(d *draft, ids, labels []int32) {
	start := len(b.words)
	otherLabels := false
	content := uint64(len(ids))
	b.words = slices.Grow(b.words, len(ids)*wordBytes)[:start+len(ids)*wordBytes]
	words := b.words[start:]
	for t, id := range ids {
		content = stir(content, id)
		if labels[t] == Ignore {
			binary.LittleEndian.PutUint32(words[t*wordBytes:], uint32(^id))
			continue
		}
		binary.LittleEndian.PutUint32(words[t*wordBytes:], uint32(id))
		otherLabels = otherLabels || labels[t] != id
		if t > 0 {
			d.labels++
		}
	}
	if d.labels == 0 && b.spec.Kind != Prompts {
		b.words, d.fate = b.words[:start], noLabel
		return
	}
	if otherLabels {
		for _, label := range labels {
			b.words = binary.LittleEndian.AppendUint32(b.words, uint32(label))
		}
	}
	d.tokens, d.bytes, d.content = int32(len(ids)), len(b.words)-start, content
}

// stir adds an id to a hash that tells copies of a row from other rows. It is quick, and only the cache holds it.
func stir(h uint64, id int32) uint64 { return bits.RotateLeft64((h^uint64(id))*0x9e3779b97f4a7c15, 29) }
