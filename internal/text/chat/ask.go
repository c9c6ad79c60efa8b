package chat

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// Asking says how a row is put to the model. The zero value takes all of it as it stands, whatever the encoder's data
// set calls its fields or leaves out, and lets the model choose what to do with any tools.
type Asking struct {
	// Column has the messages, or a text that is the user's. By default it is messages.
	Column string
	// AsTrained reads the row as one of the encoder's data set, and drops an answer at its end.
	AsTrained bool
	// MustCall begins the answer with a call, which is of Tool unless that is empty.
	MustCall bool
	Tool     string
}

// A Query is a conversation that awaits the assistant's turn.
type Query struct {
	Text  string
	Calls *Calls // reads the calls in an answer; nil if no tool is on offer, or their format is unknown
	// HasTools says that tools are on offer.
	HasTools bool
}

// Ask returns the question in a row, which is a JSON object. It fails if the text would lack any of it.
func (e *Encoder) Ask(row []byte, how Asking) (q Query, err error) {
	c, err := e.readQuestion(row, how)
	if err == nil {
		err = e.checkShown(c)
	}
	if err == nil {
		q.Text, err = e.template.prompt(e.style.dress(c, nil))
	}
	if err != nil {
		return q, withoutTrainingAdvice(err)
	}
	q.HasTools = len(c.tools) > 0
	if q.HasTools && e.callFormat() != nil {
		q.Calls = newCalls(e.callFormat(), c.tools)
	}
	if how.MustCall {
		err = e.beginCall(&q, c, how.Tool)
	}
	return q, err
}

func (e *Encoder) readQuestion(text []byte, how Asking) (c conversation, err error) {
	r := e.reader
	if !how.AsTrained {
		r, _ = newReader(&Options{}, e.template, e.style) // Only a setting can be wrong.
	}
	name := cmp.Or(how.Column, "messages")
	row, err := parseRow(text, append(slices.Clip(r.columns), name))
	if err != nil {
		return c, err
	}
	role := user // With none, a text is the JSON of messages, and an error about one does not name the column.
	if name == "messages" {
		role = ""
	}
	c.columns = []string{name}
	c.turns, err = r.turnsIn(&c, row, name, role)
	if err != nil {
		return c, err
	}
	if last := len(c.turns) - 1; how.AsTrained && last > 0 && c.turns[last].role == assistant {
		c.turns = c.turns[:last]
	}
	for i := range c.turns {
		c.turns[i].trained = false
	}
	_, err = r.complete(&c, row)
	return c, err
}

// checkShown fails if the template refuses a conversation, or leaves some of it out.
func (e *Encoder) checkShown(c conversation) error {
	text, err := e.template.render(e.style.dress(c, nil))
	if err != nil {
		return err
	}
	l := locator{Encoder: e, conversation: c, text: text}
	if _, err := l.locate(); !errors.Is(err, errUnsteady) { // Only the loss needs to know where the turns are.
		return err
	}
	return nil
}

// TextOf returns the text of a message's content, given as JSON, unless it has more than that.
func TextOf(content []byte) (string, bool) {
	v, _ := parseJSON(content) // What is not JSON has no text.
	return plainText(v)
}

var trainingAdvice = regexp.MustCompile(`(?s);[^;]*(to train without|with ignore_columns).*`)

// withoutTrainingAdvice replaces a remedy that is about a data set's entry, which a question does not have.
func withoutTrainingAdvice(err error) error {
	problem := trainingAdvice.ReplaceAllString(err.Error(), "")
	if problem == err.Error() {
		return err
	}
	return fmt.Errorf("%s; leave that out, or use a model or a chat_template that has a place for it", problem)
}

// beginCall makes the question's text run on into a call, as the template writes one after that conversation: up to the
// tool's name or, if that is given, up to the arguments.
func (e *Encoder) beginCall(q *Query, c conversation, name string) error {
	switch {
	case q.Calls == nil:
		return errors.New("a call is required, but no tool is on offer, or the chat template's calls cannot be read")
	case name != "" && !q.Calls.offers(name):
		return fmt.Errorf("a call of %.40q is required, but no tool has that name", name)
	}
	render := func(arguments jinja.Value) string {
		answered, answer := c, []turn{callsTurn(markedCall(arguments))}
		e.style.settleCalls(answer)
		answered.turns = slices.Concat(c.turns, answer)
		text, _ := e.template.render(e.style.dress(answered, nil)) // A refusal has no mark.
		return text
	}
	before, after, found := strings.CutLast(render(jinja.NewDict()), nameMark)
	_, other, _ := strings.CutLast(render(objectOf(keyMark, textValue)), nameMark)
	if !found {
		return errors.New("the chat template shows no call after these messages")
	}
	if name != "" { // An opening bracket is mostly one token with what follows it.
		before += name + strings.TrimRight(after[:sharedStart(after, other)], "{(")
		q.Calls.tools = map[string]jinja.Value{name: q.Calls.tools[name]}
	}
	// A space belongs to the token that follows it.
	q.Text = strings.TrimRight(before, " ")
	at := strings.LastIndex(q.Text, e.callFormat().opening)
	if at < 0 {
		return errors.New("the chat template opens a call in another way after these messages")
	}
	q.Calls.begun = q.Text[at:]
	return nil
}
