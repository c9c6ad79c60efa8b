// Package pyregex matches names against the regexes that users write for Python's re module, look-around included.
package pyregex

import (
	"errors"
	"fmt"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// Both a regex and the work of one match are bounded.
const (
	maxBytes     = 16 << 10
	matchTimeout = 2 * time.Second
)

// Regex is a regular expression.
type Regex struct{ compiled *regexp2.Regexp }

// Prefix compiles a regex that must match the start of a name, as in re.match.
func Prefix(expression string) (*Regex, error) { return compile(`\A`, expression, "") }

// Anywhere compiles a regex that may match any part of a text, as in re.search.
func Anywhere(expression string) (*Regex, error) { return compile("", expression, "") }

// Whole compiles a regex that must match all of a name, as in re.fullmatch.
func Whole(expression string) (*Regex, error) { return compile(`\A`, expression, `\z`) }

func compile(start, expression, end string) (*Regex, error) {
	if len(expression) > maxBytes {
		return nil, fmt.Errorf("the regex is longer than the limit of %d bytes", maxBytes)
	}
	// It is checked alone first, since the anchors' group would make sense of "a)(b".
	compiled, err := regexp2.Compile(expression, regexp2.RE2)
	if err == nil {
		compiled, err = regexp2.Compile(start+`(?:`+expression+`)`+end, regexp2.RE2)
	}
	if err != nil {
		return nil, fmt.Errorf("not a valid regex: %.160s", err.Error())
	}
	compiled.MatchTimeout = matchTimeout
	return &Regex{compiled}, nil
}

// Select returns the names that the regex matches.
func (r *Regex) Select(names []string) (matched []string, err error) {
	for _, name := range names {
		found, err := r.compiled.MatchString(name)
		if err != nil {
			return nil, errors.New("the regex backtracks too much; simplify its nested repeats")
		}
		if found {
			matched = append(matched, name)
		}
	}
	return matched, nil
}
