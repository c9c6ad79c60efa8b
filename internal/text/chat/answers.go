package chat

import (
	"fmt"
	"slices"

	"github.com/ardanlabs/jinja"
)

// A NoAnswerError names a column that should have an answer, and is empty or ends with another turn.
type NoAnswerError struct{ Column string }

func (e NoAnswerError) Error() string { return fmt.Sprintf("column %.40q has no answer", e.Column) }

// Answers holds a conversation for each answer of a row. Only the answer is trained in it.
type Answers struct {
	Encodings []Encoding
	// OtherPrompts says that the conversations part at a turn that is not the assistant's.
	OtherPrompts bool
}

// EncodeAnswers encodes the prompt in one column of a row with the answer in each of some others. A column may have a
// text, a message or a list of messages. If the answers are whole conversations, the prompt's name may be empty.
func (e *Encoder) EncodeAnswers(text []byte, prompt string, answers ...string) (Answers, error) {
	r := e.reader
	row, err := parseRow(text, slices.Concat(r.columns, answers, []string{prompt}))
	if err != nil {
		return Answers{}, err
	}
	sides := make([]side, len(answers))
	for i, name := range answers {
		if err := r.readSide(&sides[i], row, prompt, name); err != nil {
			return Answers{}, err
		}
	}
	parting, err := joinSides(sides)
	if err != nil {
		return Answers{}, err
	}
	var all Answers
	for _, s := range sides {
		all.OtherPrompts = all.OtherPrompts || s.turns[parting].role != assistant
		for i := range s.turns {
			s.turns[i].trained = s.turns[i].trained && i >= parting && s.turns[i].role == assistant
		}
		leftOut, err := r.complete(&s.conversation, row)
		if err != nil {
			return Answers{}, err
		}
		if !slices.ContainsFunc(s.turns, func(t turn) bool { return t.trained && !t.isEmpty() }) {
			return Answers{}, NoAnswerError{s.name}
		}
		encoding, err := e.encode(s.conversation, leftOut)
		if err != nil {
			return Answers{}, err
		}
		all.Encodings = append(all.Encodings, encoding)
	}
	return all, nil
}

// A side is the conversation that ends with one answer.
type side struct {
	conversation
	name           string // of the answer's column
	prompt, answer []turn // as the two columns have them
}

func (r *reader) readSide(s *side, row jinja.Value, prompt, name string) (err error) {
	s.name, s.columns = name, []string{name}
	if !filled(get(row, name)) && !get(row, name).IsNumber() {
		return NoAnswerError{name}
	}
	if prompt != "" {
		s.columns = append(s.columns, prompt)
		s.prompt, err = r.turnsIn(&s.conversation, r.asMessages(row, prompt), prompt, user)
		if err != nil {
			return err
		}
	}
	s.answer, err = r.turnsIn(&s.conversation, r.asMessages(row, name), name, assistant)
	return err
}

// asMessages undoes what a table does to a column: it spells a message as JSON, and takes a text of digits for a number.
func (r *reader) asMessages(row jinja.Value, name string) jinja.Value {
	column := get(row, name)
	if column.IsNumber() {
		return with(row, name, jinja.NewString(column.String()))
	}
	message, err := unquoted(column)
	if err == nil && r.isMessageList(listOf(message)) && message.AsDict().Has(r.contentKey(message)) {
		return with(row, name, message)
	}
	return row
}

// joinSides gives each side its turns, and returns the index of the first that is part of the answers.
func joinSides(sides []side) (parting int, _ error) {
	first := sides[0]
	// Many data sets have the question, or all of the chosen conversation, a second time in a column of its own.
	copied := first.isWhole() && allSaid(first.prompt, first.answer)
	parting = maxMessages * 2
	for i := range sides {
		s := &sides[i]
		if n := len(s.prompt); n > 1 && s.prompt[n-1].equals(&first.answer[len(first.answer)-1]) {
			s.prompt = s.prompt[:n-1]
		}
		start, err := s.join(copied)
		if err != nil {
			return 0, err
		}
		parting = min(parting, start, sharedTurns(sides[0].turns, s.turns))
	}
	return parting, nil
}

// isWhole reports whether the answer's column has the turns before the answer too.
func (s *side) isWhole() bool { return s.answer[0].role != assistant }

// join sets the turns, and returns where the answer starts at the latest. copied says that a whole conversation has all
// that the prompt does.
func (s *side) join(copied bool) (start int, _ error) {
	last := len(s.answer) - 1
	asked := len(s.prompt) > 0 && s.prompt[len(s.prompt)-1].role != assistant
	switch {
	case !s.isWhole() && len(s.prompt) == 0:
		return 0, fmt.Errorf("column %.40q has an answer, but the row has no prompt; set field_messages to its column", s.name)
	case !s.isWhole() && !asked:
		return 0, fmt.Errorf("%s ends the prompt, but is an answer itself; remove it, or set field_messages to another column",
			s.prompt[len(s.prompt)-1].place())
	case !s.isWhole():
		s.turns = slices.Concat(s.prompt, s.answer)
		return len(s.prompt), nil
	case s.answer[last].role != assistant:
		return 0, NoAnswerError{s.name}
	case copied || len(s.prompt) == 0:
		s.turns = s.answer
	case allSaid(s.answer[:last], s.prompt):
		s.turns = slices.Concat(s.prompt, s.answer[last:])
	case s.prompt[len(s.prompt)-1].role != user || s.answer[0].role == tool:
		s.turns = slices.Concat(s.prompt, s.answer)
	default:
		return 0, fmt.Errorf("column %.40q has a question other than that in %.40q; correct one of them, "+
			"or leave the second out on purpose with ignore_columns: [%.40[2]s]", s.name, s.prompt[0].column)
	}
	return len(s.turns) - 1, nil
}

// allSaid reports whether some turns have no text or call that others lack.
func allSaid(turns, others []turn) bool {
	return !slices.ContainsFunc(turns, func(t turn) bool {
		copies := func(other turn) bool { return t.equals(&other) }
		return !slices.ContainsFunc(others, copies) && (len(t.calls) > 0 || !says(others, jinja.NewString(t.text)))
	})
}

// sharedTurns returns how many turns two conversations start with alike.
func sharedTurns(a, b []turn) (n int) {
	for n < len(a) && n < len(b) && a[n].equals(&b[n]) {
		n++
	}
	return n
}

// equals reports whether two turns say the same.
func (t *turn) equals(other *turn) bool {
	return t.speaker == other.speaker && t.text == other.text && t.thought == other.thought &&
		t.value.String() == other.value.String() && slices.EqualFunc(t.calls, other.calls, jinja.Value.Equals)
}
