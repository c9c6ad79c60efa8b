package export

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/text/tokenizer"
)

// Ollama 0.24 runs qwen3 and gemma3 on an engine of its own, and the other architectures on an older llama.cpp. These
// checks are for what those take for granted, and no key in a GGUF can change.

// minOllamaWindow is the smallest window beside which one token more is taken to be negligible. Google's are 512 or more.
const minOllamaWindow = 128

func (a *architecture) checkOllama() error {
	if !a.isGemma() {
		return nil
	}
	slides := 0 < a.window() && a.window() < a.Context
	factor := cmp.Or(a.Rope.Factor, 1)
	ropesDiffer := a.name == "gemma3" && (a.LocalRope.Theta != a.Rope.Theta || factor != 1)
	for layer, size := range a.Windows {
		isFullThere := (layer+1)%a.period == 0
		if isFullThere != (size == 0) && (slides || ropesDiffer) {
			return fmt.Errorf("its %s always has one layer of full attention in every %d, and this model has another pattern",
				a.name, a.period)
		}
	}
	if a.name != "gemma3" || a.window() >= a.Context {
		return nil
	}
	switch {
	case slides && a.window() < minOllamaWindow:
		return fmt.Errorf("its gemma3 sees one token more than the sliding window, which matters in one of only %d", a.window())
	// It knows Google's sizes by their depth, and overrules what their files say.
	case a.Layers == 26 && a.LogitCap > 0:
		return errors.New("it ignores final_logit_softcapping in a gemma3 of 26 layers")
	case slices.Contains([]int{34, 48, 62}, a.Layers) && factor != 8:
		return fmt.Errorf("it scales the rope of a gemma3 of %d layers by 8, and this model's factor is %v", a.Layers, factor)
	}
	return nil
}

func (m *Model) checkOllamaTokenizer(a *architecture, d tokenizer.Description) error {
	switch {
	case a.name == "qwen3" && (!d.ByteLevel || splitName(d) != "qwen2"):
		return errors.New("its qwen3 always splits text as Qwen's tokenizer does, and this model's tokenizer does not")
	case a.name == "gemma3" && d.ByteLevel && splitName(d) != "gpt-2":
		return errors.New("its gemma3 splits text only as Gemma's or GPT-2's tokenizer does, and this model's tokenizer does not")
	case a.name == "gemma3" && !d.ByteLevel && m.addsSpace(d):
		return errors.New("its gemma3 puts no space before a text, as this model's tokenizer does")
	}
	return nil
}
