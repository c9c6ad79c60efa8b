package data

import "cmp"

// Prompt returns the text before the answer in a row of type [Alpaca] or [Custom]. Alpaca has no system prompt.
func (s Source) Prompt(system, instruction, input string) string {
	if s.Type == Alpaca {
		return alpacaPrompt(instruction, input)
	}
	return s.Custom.withDefaults().prompt(cmp.Or(system, s.Custom.SystemPrompt), instruction, input)
}
