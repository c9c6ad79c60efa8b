package dataset

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/shoal/shoal/internal/data/corpus"
)

// The causes that only a format can see.
const (
	noBoolean    unusable = "a label that is neither true nor false"
	otherPrompts unusable = "different prompts before its two answers"
	noStepLeft   unusable = "no labelled step within max_completion_length"
	noGuesses    unusable = "no log-probabilities from the teacher"
)

func errEmpty(column string) error { return fmt.Errorf("%w in column %.40q", emptyAnswer, column) }

// Skipped counts the unusable rows of one cause, and says where the first is. Like [Amount], it has no name of its own.
type Skipped = struct {
	Rows  int
	First string
}

// take converts a record, and notes its place in each example that it loses. An unusable one is an error unless it may be skipped.
func (c *converter) take(object []byte, place corpus.Place, f format) error {
	start := len(c.rows)
	c.place = place
	err := c.convert(object, f)
	if cause, ok := errors.AsType[unusable](err); ok && c.source.SkipUnusable {
		d := c.newDraft(0, skipped)
		d.cause = cause
		c.rows, err = append(c.rows, d), nil
	} else if ok {
		return c.refuseUnusable(err, cause)
	}
	for i := start; i < len(c.rows); i++ {
		if d := &c.rows[i]; d.fate != kept && c.spec.Kind != Texts {
			d.place = strings.ToValidUTF8(place.String(), "\uFFFD") // The cache holds it as JSON.
		}
	}
	return err
}

func (c *converter) refuseUnusable(err error, cause unusable) error {
	remedy := cmp.Or(map[unusable]string{cutToNothing: c.spec.longerLimit(), noStepLeft: "raise that"}[cause], "correct it")
	return fmt.Errorf("%w; %s, or drop such rows with skip_unusable_rows: true in the data set's entry", err, remedy)
}
