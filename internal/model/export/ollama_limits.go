package export

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/text/tokenizer"
)

// Ollama 0.24 runs some architectures, such as qwen3 and gemma3, on an engine of its own, and the others on an older
// llama.cpp. These checks are for what those take for granted, and no key in a GGUF can change.

// minOllamaWindow is the smallest window beside which one token more is taken to be negligible. Google's are 512 or more.
const minOllamaWindow = 128

func (a *architecture) checkOllama() error {
	switch a.name {
	case "gemma2", "gemma3":
		return a.checkOllamaGemma()
	case "gemma4", "gpt-oss", "lfm2", "lfm2moe", "nemotron_h", "nemotron_h_moe":
		return fmt.Errorf("it formats or tokenizes the prompts of a %s in its own way, whatever the Modelfile says", a.name)
	case "deepseek2", "llama4", "mistral3":
		return fmt.Errorf("its code for %s reads other keys and tensors than llama.cpp's", a.name)
	case "cohere2", "olmo2":
		if a.window() > 0 {
			return a.checkFixedPeriod()
		}
	case "glm4":
		if a.Heads*a.HeadSize != a.model.Width {
			return errors.New("its glm4 assumes that head_dim is hidden_size / num_attention_heads")
		}
	case "qwen3next", "qwen35", "qwen35moe":
		if a.Rope.Scaling != "default" {
			return fmt.Errorf("its %s is not known to apply rope_type %s as the model does", a.name, a.Rope.Scaling)
		}
	}
	return nil
}

func (a *architecture) checkFixedPeriod() error {
	if a.Windows == nil || slices.Equal(a.fullLayers(), everyNth(a.period, a.Layers)) {
		return nil
	}
	return fmt.Errorf("its %s always has one layer of full attention in every %d, and this model has another pattern",
		a.name, a.period)
}

func (a *architecture) checkOllamaGemma() error {
	slides := 0 < a.window() && a.window() < a.Context
	factor := cmp.Or(a.Rope.Factor, 1)
	ropesDiffer := a.name == "gemma3" && (a.LocalRope.Theta != a.Rope.Theta || factor != 1)
	if slides || ropesDiffer {
		if err := a.checkFixedPeriod(); err != nil {
			return err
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
	split, isHybrid := splitName(d), slices.Contains([]string{"qwen3next", "qwen35", "qwen35moe"}, a.name)
	switch {
	case isHybrid && split == "qwen35":
	case strings.HasPrefix(a.name, "qwen3") && (!d.ByteLevel || split != "qwen2"):
		return fmt.Errorf("its %s always splits text as Qwen's tokenizer does, and this model's tokenizer does not", a.name)
	case split == "qwen35" || split == "tiny_aya":
		return fmt.Errorf("its %s lacks the pre-tokenizer %s", a.name, split)
	case a.name == "gemma3" && d.ByteLevel && split != "gpt-2":
		return errors.New("its gemma3 splits text only as Gemma's or GPT-2's tokenizer does, and this model's tokenizer does not")
	case a.name == "gemma3" && !d.ByteLevel && m.addsSpace(d):
		return errors.New("its gemma3 puts no space before a text, as this model's tokenizer does")
	}
	return nil
}
