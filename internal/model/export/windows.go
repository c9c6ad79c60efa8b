package export

import (
	"errors"
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/model/family"
)

// window returns that of the layers which slide, or 0 if none does.
func (a *architecture) window() int { return slices.Max(append([]int{0}, a.Windows...)) }

// fullLayers marks those that see the whole document.
func (a *architecture) fullLayers() []bool {
	return marked(a.Layers, func(layer int) bool { return a.Windows == nil || a.Windows[layer] == 0 })
}

// setWindows limits the context to the window where llama.cpp would not slide: up to there, nothing differs. In Gemma 2 and 3
// it slides only if some layer does not.
func setWindows(a *architecture) error {
	window := a.window()
	switch {
	case a.name == "gemma4":
		return nil // it has a list of its own
	case a.period > 0 && window > 0 && slices.Contains(a.Windows, 0):
		return a.setPeriod()
	case a.period > 0 && window > 0 && !a.isGemma():
		return fmt.Errorf("its %s needs a layer of full_attention", a.name)
	case window > 0:
		a.limitContext(window, fmt.Sprintf("llama.cpp has no sliding window for a %s like this one", a.name))
	}
	a.Windows = make([]int, a.Layers)
	switch a.name {
	case "phi3":
		a.set("attention.sliding_window", 0) // Ollama needs the key
	case "gemma2", "gpt-oss":
		a.set("attention.sliding_window", a.Context) // they have no way to say that there is none
	case "gemma3":
		a.set("attention.sliding_window", 0)
		if window > 0 {
			a.Rope = a.LocalRope
		}
		a.LocalRope = &family.Rope{Theta: a.Rope.Theta, Scaling: "default"} // Ollama still gives it to most layers
	case "cohere2":
		return errors.New("its cohere2 needs a layer of sliding_attention")
	}
	return nil
}

// setPeriod describes a model whose layers slide, but for the last of each period.
func (a *architecture) setPeriod() error {
	period, even := periodOf(a.fullLayers())
	if !even {
		return errors.New("it needs the full_attention layers of layer_types to come at even intervals")
	}
	if period != a.period {
		a.set("attention.sliding_window_pattern", period)
	}
	a.set("attention.sliding_window", a.window())
	return nil
}
