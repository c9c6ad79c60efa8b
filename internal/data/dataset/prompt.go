package dataset

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A Question is all that comes before the answer in a row of type [Alpaca] or [Custom].
type Question struct {
	System             string
	History            []Turn
	Instruction, Input string
}

// Parts says which of the optional parts of a [Question] some rows have. A model is prompted only with those it knows.
type Parts struct {
	System  bool `json:"system"`
	History bool `json:"history"`
	// Messages says that rows with no type went through the chat template.
	Messages bool `json:"messages,omitzero"`
}

func (p Parts) with(q Parts) Parts {
	return Parts{p.System || q.System, p.History || q.History, p.Messages || q.Messages}
}

// A Turn is an earlier exchange.
type Turn struct{ Instruction, Input, Output string }

// Prompt returns the text of a question. eos is the spelling of the token that ends each earlier answer.
func (s Source) Prompt(q Question, eos string) string {
	if s.Type == Alpaca {
		return alpacaPrompt(q, eos)
	}
	q.System = cmp.Or(q.System, s.Custom.SystemPrompt)
	if s.Answers != (AnswerFormat{}) {
		return s.Answers.prompt(q.System, q.Instruction)
	}
	return s.Custom.withDefaults().prompt(q, eos)
}

// alpacaPrompt returns the prompt of the Stanford Alpaca format. As in axolotl's alpaca_w_system and LLaMA-Factory's
// alpaca template, a system prompt takes the place of the preamble.
func alpacaPrompt(q Question, eos string) string {
	const (
		task    = "Below is an instruction that describes a task"
		request = ". Write a response that appropriately completes the request."
	)
	preamble := task + request
	if q.Input != "" {
		preamble = task + ", paired with an input that provides further context" + request
	}
	ask := func(parts []string, instruction, input string) []string {
		parts = append(parts, "\n\n### Instruction:\n", instruction)
		if input != "" {
			parts = append(parts, "\n\n### Input:\n", input)
		}
		return append(parts, "\n\n### Response:\n")
	}
	return q.spell(cmp.Or(q.System, preamble), ask, eos)
}

// spell returns the opening, each earlier turn with its answer, and the last question. ask appends a question's parts.
func (q Question) spell(opening string, ask func(parts []string, instruction, input string) []string, eos string) string {
	parts := append(make([]string, 0, 6), opening)
	for _, turn := range q.History {
		parts = append(ask(parts, turn.Instruction, turn.Input), strings.TrimSuffix(turn.Output, eos), eos)
	}
	return strings.Join(ask(parts, q.Instruction, q.Input), "")
}

func (f CustomFormat) withDefaults() CustomFormat {
	return CustomFormat{
		SystemPrompt:     f.SystemPrompt,
		FieldSystem:      cmp.Or(f.FieldSystem, "system"),
		FieldInstruction: cmp.Or(f.FieldInstruction, "instruction"),
		FieldInput:       cmp.Or(f.FieldInput, "input"),
		FieldOutput:      cmp.Or(f.FieldOutput, "output"),
		FieldHistory:     cmp.Or(f.FieldHistory, "history"),
		SystemFormat:     cmp.Or(f.SystemFormat, "{system}"),
		Format:           cmp.Or(f.Format, "{instruction} {input} "),
		NoInputFormat:    cmp.Or(f.NoInputFormat, "{instruction} "),
	}
}

// braces matches what Python's str.format does not copy: a doubled brace, a placeholder or a stray brace.
var braces = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[{}]`)

func checkPlaceholders(key, text string, placeholders ...string) error {
	for _, found := range braces.FindAllString(text, -1) {
		if found != "{{" && found != "}}" && !slices.Contains(placeholders, found) {
			return fmt.Errorf("%s has %.40q, but may use only %s, and {{ or }} for a brace; "+
				"the field_ keys say which columns fill them", key, found, strings.Join(placeholders, " and "))
		}
	}
	return nil
}

// fill replaces the placeholders in a text that has passed that check.
func fill(text string, values map[string]string) string {
	return braces.ReplaceAllStringFunc(text, func(found string) string {
		if found == "{{" || found == "}}" {
			return found[1:]
		}
		return values[found]
	})
}

func (f CustomFormat) check() error {
	return cmp.Or(
		checkPlaceholders("system_format", f.SystemFormat, "{system}"),
		checkPlaceholders("format", f.Format, "{instruction}", "{input}"),
		checkPlaceholders("no_input_format", f.NoInputFormat, "{instruction}"))
}

func (f CustomFormat) prompt(q Question, eos string) string {
	ask := func(parts []string, instruction, input string) []string {
		text := f.Format
		if input == "" {
			text = f.NoInputFormat
		}
		return append(parts, fill(text, map[string]string{"{instruction}": instruction, "{input}": input}))
	}
	if q.System == "" {
		return q.spell("", ask, eos)
	}
	return q.spell(fill(f.SystemFormat, map[string]string{"{system}": q.System}), ask, eos)
}
