package dataset

import "cmp"

// ReadQuestion returns the question in a row of a source of type [Alpaca] or [Custom], which needs no answer. It reports
// false if the source has another type, or the row no instruction.
func (s Source) ReadQuestion(row []byte) (q Question, found bool, _ error) {
	var r record
	if err := r.parse(row); err != nil || s.Type != Alpaca && s.Type != Custom {
		return q, false, err
	}
	f := s.Custom.withDefaults()
	f.FieldInstruction = cmp.Or(s.Answers.FieldPrompt, f.FieldInstruction)
	if s.Type == Alpaca {
		f.FieldSystem, f.FieldInput = r.either("system", "system_prompt"), r.either("input", "context")
	}
	if !r.has(f.FieldInstruction) {
		return q, false, nil
	}
	q, err := r.question(f)
	return q, true, err
}
