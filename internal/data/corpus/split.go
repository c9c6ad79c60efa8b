package corpus

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// A term is one of the slices of splits that a split expression adds up.
type term struct {
	split string
	slice
}

// A slice selects records as Python's does, by number or by percent.
type slice struct {
	from, to int // to is math.MaxInt if the slice runs to the end
	percent  bool
}

var termPattern = regexp.MustCompile(`^(\w[\w.-]*)(?:\[(?:(-?\d[\d_]*)(%?))?:(?:(-?\d[\d_]*)(%?))?\])?$`)

func parseSplit(text string) (terms []term, _ error) {
	for word := range strings.SplitSeq(strings.Join(strings.Fields(text), ""), "+") {
		t, ok := parseTerm(word)
		if !ok {
			return nil, fmt.Errorf("split %q is not of a form such as train, train[:1000] or train[10%%:20%%]+test, "+
				"with whole percents up to 100", text)
		}
		terms = append(terms, t)
	}
	return terms, nil
}

func parseTerm(word string) (t term, ok bool) {
	m := termPattern.FindStringSubmatch(word)
	if m == nil {
		return t, false
	}
	t, ok = term{m[1], slice{to: math.MaxInt, percent: m[3]+m[5] != ""}}, true
	for bound, digits := range map[*int]string{&t.from: m[2], &t.to: m[4]} {
		if digits != "" {
			n, err := strconv.Atoi(strings.ReplaceAll(digits, "_", ""))
			*bound, ok = n, ok && err == nil && (!t.percent || -100 <= n && n <= 100)
		}
	}
	return t, ok
}

func (s slice) isWhole() bool { return s.from == 0 && s.to == math.MaxInt }

// needsTotal reports whether the records must be counted before they can be sliced.
func (s slice) needsTotal() bool { return s.percent || s.from < 0 || s.to < 0 }

// bounds returns the first record selected from total, and the one after the last. Percents round to the nearest even
// record, as in the datasets library.
func (s slice) bounds(total int) (from, to int) {
	at := func(i int) int {
		if s.percent && i != math.MaxInt {
			i = int(math.RoundToEven(float64(i) * float64(total) / 100))
		}
		if i < 0 {
			i += total
		}
		return min(max(i, 0), total)
	}
	return at(s.from), at(s.to)
}
