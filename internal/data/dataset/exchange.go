package dataset

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
)

// exchange trains on the output of a row of type [Alpaca] or [Custom].
func exchange(e encoder, source Source) format {
	eos, usual := e.Token(e.eos), source.Custom.withDefaults()
	return func(c *converter) error {
		f := usual
		if source.Type == Alpaca {
			f.FieldSystem, f.FieldInput = c.either("system", "system_prompt"), c.either("input", "context")
		}
		q, output, err := c.readExchange(f)
		if err != nil {
			return err
		}
		c.parts = c.parts.with(Parts{System: q.System != "", History: len(q.History) > 0})
		var prompt string
		if source.Type == Alpaca {
			prompt = alpacaPrompt(q, eos)
		} else {
			prompt = f.prompt(q, eos)
			err = c.checkPlaces(f, q, prompt)
		}
		read := []string{f.FieldInstruction, f.FieldInput, f.FieldOutput, f.FieldSystem, f.FieldHistory}
		unread := c.checkUnread(besideExchange, reading{read, holding(prompt, output), q.Instruction})
		if err := cmp.Or(err, unread, c.checkVerdict("kto_tag")); err != nil {
			return err
		}
		return c.addExchange(e, prompt, output)
	}
}

// either returns the usual name of a column, unless that has no text and the other name does.
func (r *record) either(usual, other string) string {
	if v := r.find(other); v.Kind() == '"' && !isBlank(v) && (!r.has(usual) || string(r.find(usual)) == `""`) {
		return other
	}
	return usual
}

func (c *converter) readExchange(f CustomFormat) (q Question, output string, _ error) {
	for _, n := range []namedColumn{{"field_instruction", f.FieldInstruction}, {"field_output", f.FieldOutput}} {
		if c.find(n.column) != nil {
			continue
		}
		if c.source.Type == Custom && c.source.Custom.FieldInstruction+c.source.Custom.FieldOutput != "" {
			return q, "", c.missing(n.column, "set "+n.key+" to one of them")
		}
		return q, "", c.missing(n.column, c.hint())
	}
	q, err := c.question(f)
	output, outputErr := c.text(f.FieldOutput)
	return q, output, cmp.Or(err, outputErr)
}

// question reads all that comes before the output.
func (r *record) question(f CustomFormat) (q Question, _ error) {
	var errs [4]error
	q.System = f.SystemPrompt
	if r.has(f.FieldSystem) {
		q.System, errs[0] = r.text(f.FieldSystem)
	}
	q.Instruction, errs[1] = r.text(f.FieldInstruction)
	q.Input, errs[2] = r.text(f.FieldInput)
	if !slices.Contains([]string{f.FieldSystem, f.FieldInstruction, f.FieldInput, f.FieldOutput}, f.FieldHistory) {
		q.History, errs[3] = r.history(f.FieldHistory)
	}
	return q, cmp.Or(errs[:]...)
}

// history reads earlier turns: pairs of a question and its answer, as LLaMA-Factory writes them, or messages.
func (r *record) history(name string) (turns []Turn, _ error) {
	if isBlank(r.find(name)) {
		return nil, nil
	}
	v := r.list(name)
	malformed := func() error {
		return fmt.Errorf(`column %q must list earlier turns, as in [["question", "answer"]]; rewrite it, or %s`,
			name, leaveOut(name))
	}
	var pairs [][]string
	if json.Unmarshal(v, &pairs) == nil {
		for _, pair := range pairs {
			if len(pair) == 2 {
				turns = append(turns, Turn{Instruction: pair[0], Output: pair[1]})
			} else if len(pair) > 0 {
				return nil, malformed()
			}
		}
		return turns, nil
	}
	var messages []struct {
		Role    string `json:"role"`
		Content string `json:"content"`
	}
	if json.Unmarshal(v, &messages, json.RejectUnknownMembers(true)) != nil {
		return nil, malformed()
	}
	for pair := range slices.Chunk(messages, 2) {
		if len(pair) < 2 || !strings.EqualFold(pair[0].Role, "user") || !strings.EqualFold(pair[1].Role, "assistant") {
			return nil, malformed()
		}
		turns = append(turns, Turn{Instruction: pair[0].Content, Output: pair[1].Content})
	}
	return turns, nil
}

// checkPlaces refuses a row with a column that was read, but that the format's strings left out of the prompt.
func (c *converter) checkPlaces(f CustomFormat, q Question, prompt string) error {
	check := func(column, text, key, placeholder string) error {
		if strings.Contains(prompt, text) || !c.has(column) || column == f.FieldOutput {
			return nil
		}
		return fmt.Errorf("column %.40q would be lost, as %s has no %s; add that, or %s",
			column, key, placeholder, leaveOut(column))
	}
	key := "format"
	if q.Input == "" {
		key = "no_input_format"
	}
	errs := []error{
		check(f.FieldSystem, q.System, "system_format", "{system}"),
		check(f.FieldInput, q.Input, key, "{input}"),
	}
	if !strings.Contains(prompt, q.Instruction) {
		errs = append(errs, fmt.Errorf("column %.40q would be lost, as %s has no {instruction}; add that", f.FieldInstruction, key))
	}
	if len(q.History) > 0 {
		errs = append(errs, check(f.FieldHistory, q.History[0].Instruction, "no_input_format", "{instruction}"))
	}
	return cmp.Or(errs...)
}

// addExchange tokenises a prompt and its output apart, as axolotl does, so that no token spans the two.
func (c *converter) addExchange(e encoder, prompt, output string) (err error) {
	c.ids, err = e.appendWhole(c.ids, prompt)
	if err != nil {
		return err
	}
	if err := c.askExchange(e, c.ids, prompt, output); err != nil {
		return err
	}
	c.label(c.spec.TrainOnInputs)
	start := len(c.ids)
	c.ids, err = e.appendEnded(c.ids, output)
	if err != nil {
		return err
	}
	if bos, ok := e.BOS(); ok && len(c.ids) > start && c.ids[start] == bos {
		c.ids = slices.Delete(c.ids, start, start+1)
	}
	c.label(true)
	return c.add(c.ids, c.labels)
}
