package page

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
)

// maxShownRunes bounds a text, so that a page's size does not grow with its rows.
const maxShownRunes = 1200

// Answers is what some models wrote for the questions of each held-out set.
type Answers []AnswerSet

// An AnswerSet has a few of the Rows that were answered.
type AnswerSet struct {
	Name     string
	Rows     int
	Models   []Model
	Examples []Example
}

// A Model is a column of answers. Its Scores are over all the rows.
type Model struct{ Name, Scores string }

// An Example is a question with the answer of each model.
type Example struct {
	Source, Prompt, Expected string
	Answers                  []Answer
}

// An Answer is what one model wrote.
type Answer struct {
	Text, Scores string
	CutOff       bool
}

// HasExpected reports whether any example has an expected answer.
func (s AnswerSet) HasExpected() bool {
	return slices.ContainsFunc(s.Examples, func(e Example) bool { return e.Expected != "" })
}

// abridge leaves out the middle of a long text.
func abridge(text string) string {
	runes, half := []rune(text), maxShownRunes/2
	if len(runes) <= maxShownRunes {
		return text
	}
	return fmt.Sprintf("%s\n[… %d characters …]\n%s", string(runes[:half]), len(runes)-2*half, string(runes[len(runes)-half:]))
}

// Into returns a page that was written earlier, with these answers in place of any that it has. No text on a page can imitate
// the tags that this goes by, since all of it is escaped.
func (a Answers) Into(page []byte) ([]byte, error) {
	var section bytes.Buffer
	if err := layout().ExecuteTemplate(&section, "answers", a); err != nil {
		return nil, err
	}
	if before, rest, found := bytes.Cut(page, []byte("\n"+`<section class="answers">`)); found {
		_, after, _ := bytes.Cut(rest, []byte("</section>"))
		page = slices.Concat(before, after)
	}
	before, after, found := bytes.Cut(page, []byte("</main>"))
	if !found {
		return nil, errors.New("it is not a whole report")
	}
	return slices.Concat(before, []byte("</main>"), section.Bytes(), after), nil
}
