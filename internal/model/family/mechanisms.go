package family

import (
	"cmp"
	"math"
)

// Mechanisms describes where a model departs from Llama, beyond its Architecture and the shapes of its parameters. The zero
// values are Llama's.
type Mechanisms struct {
	InputScale, BranchScale, LogitScale float64
	OffsetNorms                         bool // norms scale by 1 + weight, but for that of a recurrence

	AdjacentPairs  bool  // the rope pairs neighbours, and not elements half a head apart
	Unrotated      []int // the layers without a rope
	Chunked        []int // the layers that attend within runs of Chunk tokens
	Chunk          int
	Temperature    Temperature
	Clip           float64 // bounds queries, keys and values
	NormsAfterRope bool

	// Gemma 4's full layers have heads of their own, and its last layers reuse earlier keys and values.
	FullHeadSize, FullKVHeads, SharingLayers int

	Experts    Experts
	Latent     Latent
	Recurrence Recurrence
}

// Temperature multiplies a query by 1 + Rate × ln(1 + ⌊(position + Offset) / Period⌋).
type Temperature struct {
	Rate           float64
	Period, Offset int
}

// Experts describes the layers that route.
type Experts struct {
	Count, Chosen      int
	Inner, SharedInner int
	Groups, KeptGroups int
	Normalize          bool    // the chosen experts' weights add up to 1
	Factor             float64 // then multiplies them
}

// Latent describes latent attention: its two bottlenecks, and the sizes of the parts of a head.
type Latent struct{ QueryRank, Rank, Own, Rotated, Value int }

// Recurrence describes the delta rule or Mamba-2, and the convolution that either follows or that stands alone.
type Recurrence struct {
	Taps            int
	Heads, HeadSize int
	// Groups counts the heads of the keys, which in Mamba-2 are B and C. Each has StateSize elements.
	Groups, StateSize int

	// The rest is Mamba-2's.
	Activation     string
	LimitsStep     bool
	NormBeforeGate bool
}

// Mechanisms describes the model.
func (m *Model) Mechanisms() Mechanisms {
	c := m.settings
	if c == nil {
		return Mechanisms{}
	}
	e, l := c.experts, c.latent
	d := Mechanisms{
		InputScale: c.inputScale, BranchScale: c.branchScale, LogitScale: c.logitScale, OffsetNorms: c.offsetNorms,
		Unrotated: c.unrotated, Chunk: c.chunk, Clip: c.clip, NormsAfterRope: c.normsAfterRope,
		FullHeadSize: c.full.headSize, FullKVHeads: c.full.kvHeads, SharingLayers: c.sharingLayers,
		Experts:    Experts{e.count, e.chosen, e.inner, e.sharedInner, e.groups, e.keptGroups, e.normalize, cmp.Or(e.factor, 1)},
		Latent:     Latent{l.queryRank, l.rank, l.own, l.rotated, l.value},
		Recurrence: c.recurrence(),
	}
	warmth := c.unrotatedTemperature
	if c.rope != nil {
		d.AdjacentPairs, warmth = c.rope.adjacent, cmp.Or(warmth, c.rope.temperature)
	}
	if warmth != nil {
		d.Temperature = Temperature{warmth.rate, warmth.period, warmth.offset}
	}
	for layer, kind := range c.kinds {
		if kind == chunkedAttention {
			d.Chunked = append(d.Chunked, layer)
		}
	}
	return d
}

func (c *decoderConfig) recurrence() Recurrence {
	if m := c.mamba; m.heads > 0 {
		return Recurrence{
			Taps: c.conv.taps, Heads: m.heads, HeadSize: m.headSize, Groups: m.groups, StateSize: m.stateSize,
			Activation: m.activation.name, LimitsStep: m.shortest > 0 || !math.IsInf(m.longest, 1),
			NormBeforeGate: m.normBeforeGate && !m.unnormed,
		}
	}
	d := c.delta
	return Recurrence{Taps: c.conv.taps, Heads: d.heads, HeadSize: d.valueSize, Groups: d.keyHeads, StateSize: d.keySize}
}

// Number returns a constant from the config: a field, or the item at an index if the field is a list.
func (m *Model) Number(field string, index int, fallback float64) float64 {
	value := m.config.values[field]
	if items, isList := value.([]any); isList && index < len(items) {
		value = items[index]
	}
	if number, ok := asFloat(value); ok {
		return number
	}
	return fallback
}
