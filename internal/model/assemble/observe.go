package assemble

import (
	"strings"

	"github.com/shoal/shoal/internal/text/tokenizer"
)

// maxObservedRows is how many rows, spread over all of them, are looked at for their endings.
const maxObservedRows = 1000

// answerEnds has the last two tokens of each answer in some rows. An answer is a run of tokens that bear loss.
type answerEnds [][2]int32

// ObserveRows learns how answers end from the training rows, if some are already formatted so that no template tells.
// A label is negative where it bears no loss. The call must come before that of [Files.Stops].
func (m *Model) ObserveRows(rows int, row func(int) (ids, labels []int32)) {
	if !m.Spec.Preformatted || m.Head.IsClassifier() { // whose labels are not tokens
		return
	}
	count := min(rows, maxObservedRows)
	for i := range count {
		_, labels := row(int(int64(i) * int64(rows) / int64(count)))
		for at := 1; at < len(labels); at++ {
			if labels[at-1] >= 0 && labels[at] >= 0 && (at+1 == len(labels) || labels[at+1] < 0) {
				m.observed = append(m.observed, [2]int32{labels[at-1], labels[at]})
			}
		}
	}
}

// endings returns the added token that ends most answers, if there is one. White space may follow it. A token that
// ends fewer may be part of what they say, such as the name of a class.
func (ends answerEnds) endings(t *tokenizer.Tokenizer) []int32 {
	counts := map[int32]int{}
	isSpace := func(id int32) bool { return strings.TrimSpace(t.Decode([]int32{id}, false)) == "" }
	for _, pair := range ends {
		last := pair[1]
		if isSpace(last) {
			last = pair[0]
		}
		counts[last]++
		if counts[last] > len(ends)/2 && t.IsAdded(last) && !isSpace(last) {
			return []int32{last}
		}
	}
	return nil
}
