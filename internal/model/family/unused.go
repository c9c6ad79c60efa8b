package family

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/format/safetensors"
)

// explainUnused accepts the tensors that are carried to a saved model, which it returns, and those that are dropped:
// buffers, the layers that an override has cut off, and the output layer that a classifier once had.
func (m *Model) explainUnused(unused byFullName) (carried []safetensors.Info, notices []string, err error) {
	layers := len(m.decoder.layers)
	depth, parts := layers, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(unused)) {
		layer, part := m.family.layerOf(name), m.carriedPart(name)
		switch {
		case layer >= layers && m.isCut():
			depth = max(depth, layer+1)
		case part != "":
			carried, parts[part] = append(carried, unused[name]), true
		case slices.ContainsFunc(m.family.buffers, func(end string) bool { return strings.HasSuffix(name, end) }):
		case m.Head.IsClassifier() && IsLanguageHead(name):
		default:
			return nil, nil, fmt.Errorf("the model has no place for the stored tensor %s; %s",
				printable(unused[name].Name), mismatchRemedy)
		}
	}
	if len(carried) > 0 {
		notices = append(notices, fmt.Sprintf("only the text model is used; a saved model keeps the rest unchanged (%s: %s)",
			units.Plural(len(carried), "tensor"), strings.Join(slices.Sorted(maps.Keys(parts)), ", ")))
	}
	if depth > layers {
		notices = append(notices, fmt.Sprintf("%s sets %s, so only the first %d of the %d stored layers are used",
			overridesKey, m.family.depthField, layers, depth))
	}
	return carried, notices, nil
}

// isCut reports whether an override may have taken layers away.
func (m *Model) isCut() bool {
	return m.config.overridden(m.family.depthField) || m.config.overridden("num_hidden_layers")
}

// carriedPart names the part of the published model that a tensor belongs to, if shoal carries that without using it.
func (m *Model) carriedPart(name string) string {
	if module := m.family.carriedModule(name); module != "" {
		return module
	}
	layer, layers := m.family.layerOf(name), len(m.decoder.layers)
	if layer >= layers && m.family.predictsPastLast {
		return "the layer that predicts further tokens"
	}
	isKeyOrValue := strings.Contains(name, ".self_attn.k_") || strings.Contains(name, ".self_attn.v_")
	if layer >= max(0, layers-m.sharingLayers()) && layer < layers && isKeyOrValue {
		return "the keys and values of layers that share others'"
	}
	return ""
}

// sharingLayers counts the last layers, which reuse the keys and values of earlier ones.
func (m *Model) sharingLayers() int {
	count, _ := asInteger(m.config.values["num_kv_shared_layers"])
	return count
}

// carriedModule returns the carried module that the tensor with that full name lies in, or "".
func (d description) carriedModule(name string) string {
	module, _, _ := strings.Cut(strings.TrimPrefix(name, d.prefix), ".")
	if slices.Contains(d.carried, module) || slices.Contains(d.vision, module) {
		return module
	}
	return ""
}

// layerOf returns the index of the layer that a tensor belongs to, or -1.
func (d description) layerOf(name string) int {
	rest, inStack := strings.CutPrefix(name, d.prefix+d.stack)
	digits, _, _ := strings.Cut(rest, ".")
	if index, err := strconv.Atoi(digits); inStack && err == nil && index < maxLayers {
		return index
	}
	return -1
}
