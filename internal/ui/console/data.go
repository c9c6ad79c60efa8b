package console

import (
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/train"
)

const (
	histogramBins  = 10
	histogramWidth = 40
	// A sample shows no more than this many tokens at each end of a stretch that is trained, or that is not.
	shownTokens = 100
)

// Data writes what became of each data set, the counts of tokenised rows, a histogram of their lengths and the first few of them.
func Data(w io.Writer, d *train.Data, samples int) error {
	var b strings.Builder
	for _, set := range d.DataSets {
		fmt.Fprintln(&b, escapeName(set.String()))
	}
	fmt.Fprintf(&b, "\n%-14s%10s%14s%14s\n", "", "rows", "tokens", "trained")
	for _, s := range d.Splits {
		fmt.Fprintf(&b, "%-14s%10d%14d%14d\n", s.Name, s.Rows, s.Tokens, s.Labels)
	}
	fmt.Fprintf(&b, "%-14s%10d\n", "dropped", d.Dropped)
	training := d.Splits[0]
	fmt.Fprintf(&b, "\nLengths of the training rows, in tokens\n%s", histogram(training.Lengths()))

	mark := highlightFor(w)
	for i := range min(samples, training.Rows) {
		fmt.Fprintf(&b, "\nRow %d %s\n", i+1, mark.sample(d, i))
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// histogram draws the lengths of at least one row in bins of equal width. No bin that has a row looks empty.
func histogram(lengths iter.Seq[int]) string {
	least, most := math.MaxInt, 0
	for length := range lengths {
		least, most = min(least, length), max(most, length)
	}
	width := (most-least)/histogramBins + 1
	counts := make([]int, (most-least)/width+1)
	for length := range lengths {
		counts[(length-least)/width]++
	}
	var b strings.Builder
	digits := len(strconv.Itoa(most))
	for bin, count := range counts {
		from := least + bin*width
		bar := strings.Repeat("#", arith.CeilDiv(count*histogramWidth, slices.Max(counts)))
		fmt.Fprintf(&b, "  %*d - %*d  %-*s  %d\n",
			digits, from, digits, min(from+width-1, most), histogramWidth, bar, count)
	}
	return b.String()
}

// A highlight sets trained tokens apart.
type highlight struct{ open, close, legend string }

func highlightFor(w io.Writer) highlight {
	if canDraw(w) && os.Getenv("NO_COLOR") == "" {
		return highlight{"\x1b[32m", "\x1b[0m", "in green"}
	}
	return highlight{"«", "»", "between « and »"}
}

// sample describes a training row, in words that follow its number, and shows it.
func (h highlight) sample(d *train.Data, i int) string {
	training := d.Splits[0]
	ids, labels := training.Row(i)
	size, shown := units.Plural(len(ids), "token"), h.row(ids, labels, d.Decode)
	if otherIDs, otherLabels := training.Rejected(i); len(otherIDs) > 0 {
		size = fmt.Sprintf("%s with its chosen answer and %d with its rejected one", size, len(otherIDs))
		shown = fmt.Sprintf("Chosen:\n%s\nRejected:\n%s", shown, h.row(otherIDs, otherLabels, d.Decode))
	}
	marked := "those that are trained on are"
	switch values := training.Values(i); d.Kind {
	case objective.Verdicts:
		size += fmt.Sprintf(" and the label %t", values[objective.Label] == 1)
	case objective.Prompts:
		return fmt.Sprintf("is a prompt of %s\n%s%s", size, shown, beside(training, i))
	case objective.Steps:
		marked, shown = "the label of each step is", h.steps(ids, labels, d.Decode)
	case objective.RatedPairs:
		marked = "the token that is scored is"
		if margin := values[objective.Margin]; margin != 0 {
			size += fmt.Sprintf(", a margin of %.6g", margin)
		}
	}
	return fmt.Sprintf("has %s, and %s shown %s\n%s", size, marked, h.legend, shown)
}

// beside shows what the rewards get with a prompt.
func beside(s train.Split, i int) (text string) {
	const most = 400
	expected, columns := s.ForRewards(i)
	if expected != "" {
		text = fmt.Sprintf("\nIts own answer: %.*q", most, expected)
	}
	if len(columns) > len("{}") {
		text += "\nIts other columns: " + visible(fmt.Sprintf("%.*s", most, columns))
	}
	return text
}

// steps puts each label after the token that has it.
func (h highlight) steps(ids, labels []int32, decode func([]int32) string) string {
	var b strings.Builder
	start := 0
	for t, label := range labels {
		if label != train.IgnoreLabel {
			text, broken := strings.CutSuffix(visible(abridge(ids[start:t+1], decode)), "\n")
			fmt.Fprintf(&b, "%s%s%t%s", text, h.open, label == 1, h.close)
			if broken {
				b.WriteByte('\n')
			}
			start = t + 1
		}
	}
	return strings.TrimSuffix(b.String()+visible(abridge(ids[start:], decode)), "\n")
}

// row decodes whole stretches, since a token alone may be only part of a character.
func (h highlight) row(ids, labels []int32, decode func([]int32) string) string {
	var b strings.Builder
	for start, end := 0, 0; start < len(ids); start = end {
		trained := func(t int) bool { return t > 0 && labels[t] != train.IgnoreLabel }
		for end < len(ids) && trained(end) == trained(start) {
			end++
		}
		text := visible(abridge(ids[start:end], decode))
		if trained(start) {
			text = h.open + text + h.close
		}
		b.WriteString(text)
	}
	return b.String()
}

func abridge(ids []int32, decode func([]int32) string) string {
	hidden := len(ids) - 2*shownTokens
	if hidden < shownTokens {
		return decode(ids)
	}
	return fmt.Sprintf("%s [... %d tokens ...] %s", decode(ids[:shownTokens]), hidden, decode(ids[len(ids)-shownTokens:]))
}

// visible escapes the characters with which a data file could drive the terminal or reorder its text. A line break is
// both shown and made, so that it is plain whether it is trained.
func visible(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
		if r == '\n' {
			b.WriteByte('\n')
		}
	}
	return b.String()
}
