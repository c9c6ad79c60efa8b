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
	if pad, found := m.Padding(); found {
		config.Set(family.PadField, pad.ID)
	}
	if m.raisesContext() {
		pinRopes(config, m.Architecture())
		config.Set(contextField, m.Context())
	}
	return m.Wrap(config.Text())
}

// pinRopes writes down the settings that the ropes in an object would otherwise derive from max_position_embeddings.
func pinRopes(o pyjson.Object, a family.Architecture) {
	for field, rope := range map[string]*family.Rope{
		"rope_scaling": a.Rope, "rope_parameters": a.Rope, "full_attention": a.Rope, "sliding_attention": a.LocalRope,
	} {
		settings := pyjson.Get[pyjson.Object](o, field)
		if settings == nil || rope == nil {
			continue
		}
		pinRopes(settings, a) // there may be a rope for each type of layer
		kind := cmp.Or(pyjson.Get[string](settings, "rope_type"), pyjson.Get[string](settings, "type"))
		if kind == rope.Scaling && rope.Original > 0 {
			settings.Set("original_max_position_embeddings", rope.Original)
			settings.Set("factor", rope.Factor)
		}
		o.Set(field, settings)
	}
}
