package export

import (
	"fmt"
	"slices"
)

// knownStops are the tokens at which llama.cpp stops because of their names, as does the copy of it inside Ollama.
var knownStops = []string{
	"<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>", "<EOT>",
}

// setStops gives the stop tokens the roles at which llama.cpp stops. The tokenizer's own EOS keeps its role, since
// templates refer to it.
func (m *Model) setStops(f *tokenizerFields) {
	unplaced := slices.Clone(m.StopTexts)
	if len(m.StopTokens) > 0 {
		eos, ok := m.Tokenizer.EOS()
		if !ok {
			eos = m.StopTokens[0]
		}
		eot := m.StopTokens[0]
		f.set("eos_token_id", int(eos))
		f.set("eot_token_id", int(eot))      // without it, Ollama's gemma3 stops at token 106
		f.set("eos_token_ids", m.StopTokens) // only Ollama's own engine reads this list
		// The last three roles are meant for filling in code, but their tokens end an answer too.
		roles := []string{"eom", "fim_pad", "fim_rep", "fim_sep"}
		for _, id := range m.StopTokens {
			switch text := m.Tokenizer.Token(id); {
			case id == eos || id == eot || slices.Contains(knownStops, text):
			case len(roles) > 0:
				f.set(roles[0]+"_token_id", int(id))
				roles = roles[1:]
			default:
				unplaced = append(unplaced, text)
			}
		}
	}
	for _, text := range unplaced {
		m.Warning(fmt.Sprintf("a GGUF cannot record that %[1]q ends an answer; Ollama learns it from the Modelfile, "+
			"but llama.cpp needs --reverse-prompt %[1]q", text))
	}
}
