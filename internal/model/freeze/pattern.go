package freeze

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/pyregex"
)

// peftPrefix starts the name of every parameter of a model that PEFT has wrapped.
const peftPrefix = "base_model.model."

// toEnd stands for the end of a range that has none.
const toEnd = math.MaxInt

// A pattern is an entry of unfrozen_parameters.
type pattern struct {
	regex *pyregex.Regex
	// prefixed says that the pattern may be written for PEFT's names. Others are not tried on those, since the
	// prefix would defeat a negative look-ahead.
	prefixed bool
	rows     *graph.Range // nil if the pattern has no range
	newRows  bool         // the range is [new]
}

var (
	trailingRange = regexp.MustCompile(`(?s)^(.+)\[(new|[0-9]*(?::[0-9]*)?)\]$`)
	// dotOrEscape matches each dot, together with what gives it a meaning other than axolotl's.
	dotOrEscape = regexp.MustCompile(`(?s)\\.|\.[+*]?`)
)

func parse(text string) (p pattern, err error) {
	if parts := trailingRange.FindStringSubmatch(text); parts != nil {
		text, p.newRows = parts[1], parts[2] == "new"
		if !p.newRows {
			p.rows, err = parseRange(parts[2])
			if err != nil {
				return pattern{}, err
			}
		}
	}
	p.prefixed = strings.Contains(text, "base_model")
	p.regex, err = pyregex.Prefix(dotOrEscape.ReplaceAllStringFunc(text, func(token string) string {
		if token == "." {
			return `\.`
		}
		return token
	}))
	return p, err
}

// parseRange reads what stands between the brackets.
func parseRange(text string) (*graph.Range, error) {
	from, to, isSlice := strings.Cut(text, ":")
	start, startErr := strconv.ParseInt(cmp.Or(from, "0"), 10, 32)
	end, endErr := strconv.ParseInt(cmp.Or(to, "0"), 10, 32)
	switch {
	case startErr != nil || endErr != nil:
		return nil, errors.New("no tensor has that many rows")
	case !isSlice && from != "":
		end = start + 1
	case to == "":
		end = toEnd
	}
	if start >= end {
		return nil, fmt.Errorf("the range [%s] has no rows; its start must be below its end", text)
	}
	return &graph.Range{Start: int(start), End: int(end)}, nil
}

func (p pattern) ranged() bool { return p.rows != nil || p.newRows }
