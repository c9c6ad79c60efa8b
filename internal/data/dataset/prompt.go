package dataset

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Prompt returns the text before the answer in a row of type [Alpaca] or [Custom]. Alpaca has no system prompt.
func (s Source) Prompt(system, instruction, input string) string {
	if s.Type == Alpaca {
		return alpacaPrompt(instruction, input)
	}
	return s.Custom.withDefaults().prompt(cmp.Or(system, s.Custom.SystemPrompt), instruction, input)
}

// alpacaPrompt returns the prompt of the Stanford Alpaca format.
func alpacaPrompt(instruction, input string) string {
	const (
		task    = "Below is an instruction that describes a task"
		request = ". Write a response that appropriately completes the request.\n\n### Instruction:\n"
		respond = "\n\n### Response:\n"
	)
	if input == "" {
		return task + request + instruction + respond
	}
	return task + ", paired with an input that provides further context" + request + instruction +
		"\n\n### Input:\n" + input + respond
}

// exchange trains on the output of a row of type [Alpaca] or [Custom].
func exchange(e encoder, spec *Spec, source Source) format {
	f, prompt := CustomFormat{}.withDefaults(), source.Prompt
	remedy := "type alpaca needs instruction and output, and reads input if it is there"
	if source.Type == Custom {
		f = source.Custom.withDefaults()
		prompt, remedy = f.prompt, "set field_instruction and field_output to the columns that hold the prompt and the answer"
	}
	return func(c *converter) error {
		if err := c.require(remedy, f.FieldInstruction, f.FieldOutput); err != nil {
			return err
		}
		system := f.SystemPrompt
		var err1 error
		if source.Type == Custom && c.has(f.FieldSystem) {
			system, err1 = c.text(f.FieldSystem)
		}
		instruction, err2 := c.text(f.FieldInstruction)
		input, err3 := c.text(f.FieldInput)
		output, err4 := c.text(f.FieldOutput)
		if err := cmp.Or(err1, err2, err3, err4); err != nil {
			return err
		}
		return c.addExchange(e, spec, prompt(system, instruction, input), output)
	}
}

// addExchange tokenises a prompt and its output apart, as axolotl does, so that no token spans the two.
func (c *converter) addExchange(e encoder, spec *Spec, prompt, output string) (err error) {
	c.ids, _, err = e.AppendInput(c.ids, prompt, spec.SequenceLen)
	if err != nil {
		return err
	}
	c.label(spec.TrainOnInputs)
	start := len(c.ids)
	c.ids, _, err = e.appendEnded(c.ids, output, spec.SequenceLen)
	if err != nil {
		return err
	}
	if bos, ok := e.BOS(); ok && len(c.ids) > start && c.ids[start] == bos {
		c.ids = slices.Delete(c.ids, start, start+1)
	}
	c.label(true)
	return c.add(c.ids, c.labels)
}

func (f CustomFormat) withDefaults() CustomFormat {
	return CustomFormat{
		SystemPrompt:     f.SystemPrompt,
		FieldSystem:      cmp.Or(f.FieldSystem, "system"),
		FieldInstruction: cmp.Or(f.FieldInstruction, "instruction"),
		FieldInput:       cmp.Or(f.FieldInput, "input"),
		FieldOutput:      cmp.Or(f.FieldOutput, "output"),
		SystemFormat:     cmp.Or(f.SystemFormat, "{system}"),
		Format:           cmp.Or(f.Format, "{instruction} {input} "),
		NoInputFormat:    cmp.Or(f.NoInputFormat, "{instruction} "),
	}
}

// braces matches what Python's str.format does not copy: a doubled brace, a placeholder or a stray brace.
var braces = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[{}]`)

func (f CustomFormat) check() error {
	check := func(key, text string, placeholders ...string) error {
		for _, found := range braces.FindAllString(text, -1) {
			if found != "{{" && found != "}}" && !slices.Contains(placeholders, found) {
				return fmt.Errorf("%s has %.40q, but may use only %s, and {{ or }} for a brace; "+
					"the field_ keys say which columns fill them", key, found, strings.Join(placeholders, " and "))
			}
		}
		return nil
	}
	return cmp.Or(
		check("system_format", f.SystemFormat, "{system}"),
		check("format", f.Format, "{instruction}", "{input}"),
		check("no_input_format", f.NoInputFormat, "{instruction}"))
}

func (f CustomFormat) prompt(system, instruction, input string) string {
	text := f.Format
	if input == "" {
		text = f.NoInputFormat
	}
	values := map[string]string{"{{": "{", "}}": "}", "{system}": system, "{instruction}": instruction, "{input}": input}
	fill := func(text string) string {
		return braces.ReplaceAllStringFunc(text, func(found string) string { return values[found] })
	}
	if system == "" {
		return fill(text)
	}
	return fill(f.SystemFormat) + fill(text)
}
