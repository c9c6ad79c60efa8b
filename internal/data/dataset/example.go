package dataset

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/format/table"
	"github.com/shoal/shoal/objective"
)

// Kind is the kind of row that an objective needs.
type Kind = objective.Rows

// The kinds.
const (
	Texts      = objective.Texts
	Pairs      = objective.Pairs
	Verdicts   = objective.Verdicts
	RatedPairs = objective.RatedPairs
	Steps      = objective.Steps
	TopTokens  = objective.TopTokens
	Prompts    = objective.Prompts
)

// labelsOwnToken reports whether a label of the kind judges its token. Otherwise the token before it predicts it.
func labelsOwnToken(k Kind) bool { return k == RatedPairs || k == Steps }

// ColumnsOf returns the names of the values that each row of a kind has, if an objective asks for some of its own.
func ColumnsOf(k Kind, own []string) []string {
	return slices.Concat(map[Kind][]string{Verdicts: {objective.Label}, RatedPairs: {objective.Margin}}[k], own)
}

func (s *Spec) columns() []string { return ColumnsOf(s.Kind, s.Columns) }

// A document is ids, each with a label or [Ignore]. In a prompt and its answer, only the answer has labels.
type document struct{ ids, labels []int32 }

// firstLabel returns the index of the first label that counts, or else the length.
func (d document) firstLabel() int {
	for t := 1; t < len(d.labels); t++ {
		if d.labels[t] != Ignore {
			return t
		}
	}
	return len(d.labels)
}

func (d document) hasLabel() bool { return d.firstLabel() < len(d.labels) }

func (d document) cut(limit int) document {
	n := min(limit, len(d.ids))
	return document{d.ids[:n], d.labels[:n]}
}

// labelLast leaves a label on the last token alone, which is where a reward model scores a text.
func (d document) labelLast() {
	last := len(d.ids) - 1
	for t := range last {
		d.labels[t] = Ignore
	}
	d.labels[last] = d.ids[last]
}

// An example is a row of any kind but Texts.
type example struct {
	documents []document // whole; a pair has the chosen and then the rejected
	value     float32    // the label of Verdicts, or the margin of RatedPairs
	// For TopTokens: equally many ids for each label that counts, and their log-probabilities, which are minus infinity for
	// spare ones.
	topIDs      []int32
	topLogProbs []float32
}

// An unusable is the error for an example from which nothing could be learnt. It completes "the row has ...".
type unusable string

func (u unusable) Error() string { return "the row has " + string(u) }

const (
	sameAnswers  unusable = "the same chosen and rejected answer"
	emptyAnswer  unusable = "an empty answer" // a format must see to one that has only its ending
	cutToNothing unusable = "nothing to learn from once it is cut to the length limit"
)

// addExample keeps or drops an example. The length limit applies to each document. The start that a pair's documents share is
// stored once. If the example is unusable, nothing is added.
func (b *builder) addExample(e example) error {
	whole, longest := join(e.documents), 0
	for _, d := range e.documents {
		if err := b.checkVocabulary(d.ids, d.labels); err != nil {
			return err
		}
		longest = max(longest, len(d.ids))
	}
	if err := checkUsable(e.documents); err != nil {
		return err
	}
	fate, err := b.fateOf(longest)
	if err != nil {
		return err
	}
	stored := whole
	if fate == kept && longest > b.spec.SequenceLen {
		cut := make([]document, len(e.documents))
		for i, d := range e.documents {
			cut[i] = d.cut(b.spec.SequenceLen)
			if b.spec.Kind == RatedPairs {
				cut[i].labelLast()
			}
		}
		if checkUsable(cut) != nil {
			return cutToNothing
		}
		stored = join(cut)
	}
	d := b.newDraft(len(whole.ids), fate)
	d.longest = longest
	if fate == kept {
		b.keep(&d, stored.ids, stored.labels)
		d.shared, d.first, d.firstLabels = stored.shared, stored.first, stored.firstLabels
		b.appendExtras(&d, e)
	}
	b.rows = append(b.rows, d)
	return nil
}

func checkUsable(documents []document) error {
	switch {
	case slices.ContainsFunc(documents, func(d document) bool { return !d.hasLabel() }):
		return emptyAnswer
	case len(documents) == 2 && slices.Equal(documents[0].ids, documents[1].ids):
		return sameAnswers
	}
	return nil
}

// A joined example is its first document, and then any second one without the start that they share.
type joined struct {
	document
	shared, first, firstLabels int32 // as in a size
}

func join(documents []document) (j joined) {
	first, last := documents[0], documents[len(documents)-1]
	limit := min(first.firstLabel(), last.firstLabel())
	for int(j.shared) < limit && first.ids[j.shared] == last.ids[j.shared] {
		j.shared++
	}
	j.document, j.first = first, int32(len(first.ids))
	for _, label := range first.labels[first.firstLabel():] {
		if label != Ignore {
			j.firstLabels++
		}
	}
	if len(documents) == 2 {
		j.document = document{slices.Concat(first.ids, last.ids[j.shared:]), slices.Concat(first.labels, last.labels[j.shared:])}
		if len(last.ids) > 0 && j.shared == 0 {
			j.labels[j.first] = Ignore // nothing comes before it
		}
	}
	return j
}

// appendExtras follows the words of a kept row with its values, and with each label's top ids and their log-probabilities.
func (b *builder) appendExtras(d *draft, e example) {
	start := len(b.words)
	add := func(word uint32) { b.words = binary.LittleEndian.AppendUint32(b.words, word) }
	if len(b.spec.columns()) > len(b.values) {
		add(math.Float32bits(e.value))
	}
	for _, value := range b.values {
		add(math.Float32bits(value))
	}
	if len(e.topIDs) > 0 {
		d.top = int32(len(e.topIDs)) / join(e.documents).firstLabels
		for i := range d.top * d.labels { // a truncated row has lost its last labels
			add(uint32(e.topIDs[i]))
			add(math.Float32bits(e.topLogProbs[i]))
		}
	}
	d.bytes += len(b.words) - start
}

// readValues reads the spec's Columns for the rows that the record becomes.
func (c *converter) readValues() error {
	c.values = c.values[:0]
	for _, name := range c.spec.Columns {
		v := c.find(name)
		if v == nil {
			return c.missing(name, "the objective reads it, so give every row a number there")
		}
		value, ok := parseFinite(strings.NewReplacer("true", "1", "false", "0").Replace(strings.ToLower(string(v))))
		if !ok {
			return fmt.Errorf("column %q must be a number or a boolean, since the objective reads it, not %s", name, table.Describe(v))
		}
		c.values = append(c.values, value)
	}
	return nil
}

// parseFinite reads a column's value as a number. It may be in quotes, since a CSV file has only text.
func parseFinite(value string) (_ float32, ok bool) {
	number, err := strconv.ParseFloat(strings.TrimSpace(strings.Trim(value, `"`)), 32)
	return float32(number), err == nil && arith.IsFinite(number)
}
