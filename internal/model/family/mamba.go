package family

import (
	"cmp"
	"math"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// mamba is Mamba-2. Each head keeps a matrix that decays, gains each token's values along its B, and is read along its C.
type mamba struct {
	mambaConfig
	in, out     *nn.Linear
	convolution *convolution
	decay       decay
	skip        *nn.Param // how much of each head's values passes the recurrence by
	norm        mixer     // may be nil
}

type mambaConfig struct {
	heads, headSize, groups, stateSize int
	activation                         activation
	inBias, outBias                    bool
	shortest, longest                  float64 // bound the step
	stepBias                           nn.Init
	unnormed, normBeforeGate           bool
	// multipliers, unless nil, scale the gate, the values, B, C and the pace.
	multipliers []float64
}

// Forward implements mixer.
func (m *mamba) Forward(p *pass, x graph.Value) graph.Value {
	in := m.in.ForwardSections(x)
	for i, factor := range m.multipliers {
		in[i] = scale(in[i], factor)
	}
	gate, xbc, step := graph.SiLU(in[0]), m.convolution.apply(p, in[1:4]...), m.decay.step(in[4])
	if m.shortest > 0 || !math.IsInf(m.longest, 1) {
		step = clamp(step, m.shortest, m.longest)
	}
	values, b, c := splitHeads(xbc[0], m.headSize), splitHeads(xbc[1], m.stateSize), splitHeads(xbc[2], m.stateSize)
	read := m.recur(p, c, b, weigh(values, spread(step)), m.decay.logarithm(step))
	y := joinHeads(graph.Add(read, weigh(values, spread(m.skip.ValueAs(x.Graph(), tensor.Float32)))))
	if m.normBeforeGate {
		return m.out.Forward(graph.Mul(chain{m.norm}.Forward(p, y), gate))
	}
	return m.out.Forward(chain{m.norm}.Forward(p, graph.Mul(y, gate)))
}

func (m *mamba) recur(p *pass, c, b, x, logDecay graph.Value) graph.Value {
	if p.cache == nil {
		return p.across(func(whole unfolder) graph.Value {
			return graph.StateSpace(whole(c), whole(b), whole(x), whole(logDecay), whole(p.positions))
		})
	}
	return p.carry(store{"mamba", []int{m.heads, m.stateSize, m.headSize}, 1}, func(states graph.Value) (out, next graph.Value) {
		return graph.SlottedStateSpace(c, b, x, logDecay, p.positions, p.slots, states)
	})
}

// readMamba reads the fields as Granite and Falcon name them. inner, unless 0, replaces the size that mamba_expand gives.
func (c *decoderConfig) readMamba(f *fields, inner int) {
	c.conv.read(f, "mamba_d_conv", 4)
	c.conv.biased = f.flag("mamba_conv_bias", true)
	m := &c.mamba
	m.heads = f.size("mamba_n_heads", 128, maxHeads)
	m.groups = f.size("mamba_n_groups", 1, maxHeads)
	m.stateSize = f.size("mamba_d_state", 256, maxHeadSize)
	m.activation, m.stepBias = c.activation, nn.Init{Mean: 1}
	m.inBias = f.flag("mamba_proj_bias", false)
	m.outBias = m.inBias
	inner = cmp.Or(inner, f.size("mamba_expand", 2, maxHeads)*c.width)
	m.headSize = min(max(inner/m.heads, 1), maxHeadSize)
	if f.get("mamba_d_head") != "auto" {
		m.headSize = f.size("mamba_d_head", m.headSize, maxHeadSize)
	}
	if m.heads*m.headSize != inner {
		f.conflictf("mamba_n_heads", "(%d) times mamba_d_head (%d) must be the recurrence's width, %d", m.heads, m.headSize, inner)
	}
	f.checkMultiple("mamba_n_heads", m.heads, "mamba_n_groups", m.groups)
	m.readStepLimit(f, "time_step_limit")
	f.allow("mamba_chunk_size")
}

// readStepLimit reads the two bounds, the second of which is usually infinity.
func (m *mambaConfig) readStepLimit(f *fields, name string) {
	m.longest = math.Inf(1)
	bounds := f.list(name)
	if bounds == nil {
		return
	}
	var shortestRead, longestRead bool
	if len(bounds) == 2 {
		m.shortest, shortestRead = asExtended(bounds[0])
		m.longest, longestRead = asExtended(bounds[1])
	}
	if !shortestRead || !longestRead || !(m.shortest < m.longest) {
		f.failf(name, "must list a lower and a higher number, not %s", show(bounds))
	}
}

// asExtended is asFloat that takes infinity too: as transformers tags it, or as a number that is too large.
func asExtended(value any) (float64, bool) {
	tagged, _ := value.(map[string]any)
	if x, ok := asFloat(value); tagged["__float__"] != "Infinity" && !math.IsInf(x, 1) {
		return x, ok
	}
	return math.Inf(1), true
}

func (b layerBuilder) mambaMixer() mixer {
	b = b.in("mamba")
	m := &mamba{mambaConfig: b.mamba}
	b.model.kvHeads = append(b.model.kvHeads, m.heads)
	inner, state := m.heads*m.headSize, m.groups*m.stateSize
	m.decay = b.decay(m.heads, m.stepBias, 1, float64(m.heads))
	m.skip = b.vector("D", nn.Init{Mean: 1}, m.heads)
	m.convolution = b.convolution("conv1d", m.activation, inner, state, state)
	m.in = b.columnwise("in_proj", b.width, m.inBias, inner, inner, state, state, m.heads)
	if !m.unnormed {
		if m.groups == 1 { // so ranks trade their heads for whole rows, and gather nothing
			b.split("norm", nn.SequenceParallel)
		}
		m.norm = b.groupNorm("norm", inner, m.groups)
	}
	m.out = b.rowwise("out_proj", inner, b.width, m.outBias)
	return m
}
