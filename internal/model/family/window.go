package family

import (
	"cmp"
	"slices"
	"strings"
)

const layerTypesField = "layer_types"

// The kinds of layer, as layer_types and rope_parameters name them.
const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
	chunkedAttention = "chunked_attention"
	indexedAttention = "indexed_attention"
	linearAttention  = "linear_attention"
)

// readWindow returns the most keys that a query of a sliding layer sees, or 0 if there is no such limit.
func readWindow(f *fields, fallback int) int {
	if f.isNull("sliding_window") {
		return 0
	}
	return f.size("sliding_window", fallback, maxPositions)
}

// readSwitchedWindow is readWindow for the families in which use_sliding_window must be on too.
func readSwitchedWindow(f *fields, fallback int) int {
	if f.flag("use_sliding_window", false) {
		return readWindow(f, fallback)
	}
	f.isNull("sliding_window") // which keeps an override of null in the saved config
	return 0
}

// readWindows gives the window to the layers that slide. layer_types says which do, or else the family's rule.
func (c *decoderConfig) readWindows(f *fields, window int, slides func(layer int) bool) {
	c.readKinds(f, layerTypesField, either(slides, slidingAttention, fullAttention), fullAttention, slidingAttention)
	c.setWindows(f, window)
}

// setWindows gives the window to the layers whose kind slides.
func (c *decoderConfig) setWindows(f *fields, window int) {
	c.windows = make([]int, c.layers)
	for layer, kind := range c.kinds {
		if kind != slidingAttention {
			continue
		}
		c.windows[layer] = window
		if window == 0 {
			f.conflictf("sliding_window", "is switched off, but layer %d uses sliding attention; set it to a number of "+
				"tokens, or list only %s in layer_types", layer, fullAttention)
		}
	}
}

// slideAll gives every layer the window, which may be 0, whatever layer_types says.
func (c *decoderConfig) slideAll(window int) { c.windows = slices.Repeat([]int{window}, c.layers) }

// either returns the rule that gives one kind to the layers that pass a test, and another to the rest.
func either(test func(layer int) bool, passing, others string) func(layer int) string {
	return func(layer int) string {
		if test(layer) {
			return passing
		}
		return others
	}
}

// allButEvery holds for all layers but the last of each period.
func allButEvery(period int) func(layer int) bool {
	return func(layer int) bool { return (layer+1)%period != 0 }
}

func (c *decoderConfig) readKinds(f *fields, name string, rule func(layer int) string, supported ...string) {
	c.kinds = readKinds(f, name, c.layers, rule, supported...)
}

// readKinds returns a kind for each layer: those that a field lists, or else those of the family's rule.
func readKinds(f *fields, name string, layers int, rule func(layer int) string, supported ...string) []string {
	earlier := map[string]string{
		"attention": fullAttention, "mamba": linearAttention, "qwen_sparse_attention": indexedAttention,
	}
	listed, kinds := listFor(f, name, layers), make([]string, layers)
	for layer := range kinds {
		kinds[layer] = rule(layer)
		if listed == nil {
			continue
		}
		kind, _ := listed[layer].(string)
		kind = cmp.Or(earlier[kind], kind)
		if slices.Contains(supported, kind) {
			kinds[layer] = kind
		} else {
			f.failf(name, "%s is not supported; the supported types are %s", show(listed[layer]), strings.Join(supported, " and "))
		}
	}
	return kinds
}

// readUnrotated finds the layers without a rope. Despite its name, no_rope_layers holds 0 for those and 1 for the others.
func (c *decoderConfig) readUnrotated(f *fields) {
	const name = "no_rope_layers"
	turns := allButEvery(f.size("no_rope_layer_interval", 4, maxLayers))
	if marks := f.indices(name); len(marks) >= c.layers {
		turns = func(layer int) bool { return marks[layer] != 0 }
	} else if len(marks) > 0 {
		f.conflictf(name, "lists %d layers, but num_hidden_layers is %d; give one for each in %s", len(marks), c.layers, overridesKey)
	}
	for layer := range c.layers {
		if !turns(layer) {
			c.unrotated = append(c.unrotated, layer)
		}
	}
}

// listForEachLayer returns layer_types if it has an entry for each layer, and otherwise nil.
func listForEachLayer(f *fields, layers int) []any { return listFor(f, layerTypesField, layers) }

// listFor returns a list if it has an entry for each layer, and otherwise nil.
func listFor(f *fields, name string, layers int) []any {
	types := f.list(name)
	if len(types) > layers && (f.overridden("num_hidden_layers") || f.overridden("n_layer")) {
		types = types[:layers]
		f.values[name] = types // or transformers would refuse the saved config
	}
	if types != nil && len(types) != layers {
		f.conflictf(name, "lists %d layers, but num_hidden_layers is %d; give one for each in %s", len(types), layers, overridesKey)
		return nil
	}
	return types
}
