package family

import "slices"

// Architecture describes a model in numbers, for writing it in another engine's format.
type Architecture struct {
	// Type is the model_type of its saved config, with mistral for ministral.
	Type                     string
	Inner, Layers            int
	Heads, KVHeads, HeadSize int
	Context                  int // the longest document that it is meant for
	Epsilon                  float64
	Activation               string  // "silu", "gelu", "gelu_tanh" or "relu"
	ScoreScale               float64 // multiplies attention's scores, or is 0 if that differs between layers
	ScoreCap, LogitCap       float64 // 0 for none
	Windows                  []int   // for each layer, or nil; 0 is the whole document
	// Rope is nil if positions are learnt. LocalRope, if not nil, is that of the layers with a window.
	Rope, LocalRope *Rope
}

// Rope describes a rotary position embedding.
type Rope struct {
	Theta float64
	// Scaling is the rope_type, which may have a Factor and an Original context.
	Scaling  string
	Factor   float64
	Original int
	// Slowdowns divides each pair's unscaled angle. With longrope, LongSlowdowns does so past the original context.
	Slowdowns, LongSlowdowns []float32
	Gain                     float64
}

// Architecture describes the model.
func (m *Model) Architecture() Architecture { return m.architecture }

func (r *rope) describe() *Rope {
	if r == nil {
		return nil
	}
	d := r.origin
	d.Gain, d.Slowdowns = r.gain, slices.Clone(r.unscaled)
	for pair, angle := range r.angles {
		d.Slowdowns[pair] /= angle
	}
	return &d
}
