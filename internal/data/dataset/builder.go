package dataset

import (
	"encoding/binary"
	"fmt"
)

// A draft is a row on its way into a store, or the record of one that was dropped.
type draft struct {
	size
	bytes     int // of its words
	length    int // in tokens, before any truncation
	fate      fate
	truncated bool
}

// A block holds the rows made from one run of records, and their words end to end.
type block struct {
	rows  []draft
	words []byte
}

// A builder filters rows and adds them to a block.
type builder struct {
	spec *Spec
	*block
}

// add keeps or drops a row with unshifted labels.
func (b *builder) add(ids, labels []int32) error {
	if err := b.checkVocabulary(ids, labels); err != nil {
		return err
	}
	d := draft{length: len(ids)}
	switch limit := b.spec.SequenceLen; {
	case len(ids) < minTokens:
		d.fate = tooShort
	case len(ids) <= limit:
		b.keep(&d, ids, labels)
	case b.spec.Excess == Truncate:
		d.truncated = true
		b.keep(&d, ids[:limit], labels[:limit])
	case b.spec.Excess == Raise:
		return fmt.Errorf("the row has at least %d tokens but sequence_len is %d; "+
			"raise it, or set excess_length_strategy to drop or truncate", len(ids), limit)
	default:
		d.fate = tooLong
	}
	b.rows = append(b.rows, d)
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

// keep writes the words of a row of a usable length, unless it has nothing to learn from. See [row] for their form.
func (b *builder) keep(d *draft, ids, labels []int32) {
	start := len(b.words)
	otherLabels := false
	for t, id := range ids {
		if labels[t] == Ignore {
			b.put(^id)
			continue
		}
		b.put(id)
		otherLabels = otherLabels || labels[t] != id
		if t > 0 {
			d.labels++
		}
	}
	if d.labels == 0 {
		b.words, d.fate = b.words[:start], noLabel
		return
	}
	if otherLabels {
		for _, label := range labels {
			b.put(label)
		}
	}
	d.tokens, d.bytes = int32(len(ids)), len(b.words)-start
}

func (b *builder) put(word int32) { b.words = binary.LittleEndian.AppendUint32(b.words, uint32(word)) }
