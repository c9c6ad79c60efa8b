package family

const layerTypesField = "layer_types"

// The kinds of layer, as layer_types and rope_parameters name them.
const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
)

// readWindow returns the most keys that a query of a sliding layer sees, or 0 if there is no such limit.
func readWindow(f *fields, fallback int) int {
	if f.isNull("sliding_window") {
		return 0
	}
	return f.size("sliding_window", fallback, maxPositions)
}

// readWindows gives the window to the layers that slide. layer_types says which do, or else the family's rule.
func (c *decoderConfig) readWindows(f *fields, window int, slides func(layer int) bool) {
	if types := readLayerTypes(f, c.layers); types != nil {
		slides = func(layer int) bool { return types[layer] == slidingAttention }
	}
	c.windows = make([]int, c.layers)
	for layer := range c.windows {
		if !slides(layer) {
			continue
		}
		c.windows[layer] = window
		if window == 0 {
			f.conflictf("sliding_window", "is switched off, but layer %d uses sliding attention; set it to a number of "+
				"tokens, or list only %s in layer_types", layer, fullAttention)
		}
	}
}

// readLayerTypes returns a type for each layer, or nil.
func readLayerTypes(f *fields, layers int) []any {
	const earlyFullAttention = "attention"
	types := listForEachLayer(f, layers)
	for _, kind := range types {
		if kind != fullAttention && kind != earlyFullAttention && kind != slidingAttention {
			f.failf(layerTypesField, "%s is not supported; the supported types are %s and %s",
				show(kind), fullAttention, slidingAttention)
		}
	}
	return types
}

// listForEachLayer returns layer_types if it has an entry for each layer, and otherwise nil.
func listForEachLayer(f *fields, layers int) []any {
	types := f.list(layerTypesField)
	if len(types) > layers && (f.overridden("num_hidden_layers") || f.overridden("n_layer")) {
		types = types[:layers]
		f.values[layerTypesField] = types // or transformers would refuse the saved config
	}
	if types != nil && len(types) != layers {
		f.conflictf(layerTypesField, "lists %d layers, but num_hidden_layers is %d; give one for each in %s",
			len(types), layers, overridesKey)
		return nil
	}
	return types
}
