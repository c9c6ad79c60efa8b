package assemble

import (
	"cmp"
	"slices"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/format/pyjson"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/tensor"
)

const contextField = "max_position_embeddings"

// Context returns the length of the longest document that the trained model is meant for: its own, or that of the rows
// that it is trained on if they may be longer.
func (m *Model) Context() int {
	a := m.Architecture()
	if m.MaxPositions > 0 || !keepsAngles(a.Rope) || !keepsAngles(a.LocalRope) {
		return a.Context
	}
	return max(a.Context, m.Spec.SequenceLen, m.generation.context)
}

func (m *Model) raisesContext() bool { return m.Context() > m.Architecture().Context }

// keepsAngles reports whether a rope can be given a longer context, and still turn each position as it did.
func keepsAngles(r *family.Rope) bool {
	return r == nil || slices.Contains([]string{"default", "linear", "llama3", "yarn"}, r.Scaling)
}

func (m *Model) remarkOnContext(at site.Site) {
	if own := m.Architecture().Context; m.raisesContext() && m.Spec.SequenceLen > own {
		at.Notice(m.Spec.Keys.Errorf("sequence_len", "it is above the model's %s of %d, which is raised to %d in a "+
			"saved or merged model", contextField, own, m.Context()).Error())
	}
}

// SavedConfig returns the config.json to save beside weights of the given type.
func (m *Model) SavedConfig(dtype tensor.DType) []byte {
	config, _ := pyjson.Parse(m.Config(dtype)) // it has just been encoded
	m.Vocab.SetRoles(config)
	if m.raisesContext() {
		pinRopes(config, m.Architecture().Context)
		config.Set(contextField, m.Context())
	}
	return config.Text()
}

// pinRopes writes down the settings that the ropes in an object would otherwise derive from max_position_embeddings.
func pinRopes(o pyjson.Object, context int) {
	const originalField = "original_max_position_embeddings"
	for _, field := range []string{"rope_scaling", "rope_parameters", "full_attention", "sliding_attention"} {
		rope := pyjson.Get[pyjson.Object](o, field)
		if rope == nil {
			continue
		}
		pinRopes(rope, context) // there may be a rope for each type of layer
		kind := cmp.Or(pyjson.Get[string](rope, "rope_type"), pyjson.Get[string](rope, "type"))
		derives := kind == "yarn" || kind == "llama3"
		original := cmp.Or(pyjson.Get[int](o, originalField), pyjson.Get[int](rope, originalField), context)
		if derives && !rope.Has(originalField) {
			rope.Set(originalField, original)
		}
		if derives && !rope.Has("factor") {
			rope.Set("factor", float64(context)/float64(original))
		}
		o.Set(field, rope)
	}
}
