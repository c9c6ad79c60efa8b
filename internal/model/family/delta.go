package family

import (
	"math"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// deltaNet keeps, for each head, a matrix that maps keys to values. Each token lets it decay, moves its answer to the token's
// key towards the token's value, and reads it with a query.
type deltaNet struct {
	deltaConfig
	in          projections
	convolution *convolution
	decay       decay
	norm        mixer
	out         *nn.Linear
}

type deltaConfig struct {
	keyHeads, heads, keySize, valueSize int
	// packed says that two layers give all the inputs, interleaved by key head.
	packed bool
	gate   func(graph.Value) graph.Value
}

// Forward implements mixer.
func (d *deltaNet) Forward(p *pass, x graph.Value) graph.Value {
	in := d.inputs(x)
	qkv, gate, beta, pace := d.convolution.apply(p, in[:3]...), in[3], in[4], in[5]
	// Unit length is an RMSNorm with a smaller gain. The query is divided by the root of its size once more.
	size := float64(d.keySize)
	q := fixedNorm{1e-6 / size, 1 / size}.Forward(p, splitHeads(qkv[0], d.keySize))
	k := fixedNorm{1e-6 / size, 1 / math.Sqrt(size)}.Forward(p, splitHeads(qkv[1], d.keySize))
	v := splitHeads(qkv[2], d.valueSize)
	read := d.recur(p, q, k, v, d.decay.logarithm(d.decay.step(pace)), graph.Sigmoid(wide(beta)))
	return d.out.Forward(graph.Mul(joinHeads(d.norm.Forward(p, read)), d.gate(gate)))
}

// inputs returns the query, key, value, gate, beta and pace, each with a row for each token.
func (d *deltaNet) inputs(x graph.Value) (inputs []graph.Value) {
	if !d.packed {
		return d.in.Forward(x)
	}
	group := d.heads / d.keyHeads
	for i, sizes := range [][]int{{d.keySize, d.keySize, group * d.valueSize, group * d.valueSize}, {group, group}} {
		for _, part := range partition(splitHeads(d.in[i].Forward(x), total(sizes...)), 2, sizes...) {
			inputs = append(inputs, joinHeads(part))
		}
	}
	return inputs
}

func (d *deltaNet) recur(p *pass, q, k, v, logDecay, beta graph.Value) graph.Value {
	if p.cache == nil {
		return p.across(func(whole unfolder) graph.Value {
			return graph.DeltaRule(whole(q), whole(k), whole(v), whole(logDecay), whole(beta), whole(p.positions))
		})
	}
	return p.carry(store{"delta", []int{d.heads, d.keySize, d.valueSize}, 1}, func(states graph.Value) (out, next graph.Value) {
		return graph.SlottedDeltaRule(q, k, v, logDecay, beta, p.positions, p.slots, states)
	})
}

// decay is how fast the states of a recurrence's heads fade.
type decay struct{ bias, logRate *nn.Param }

// step returns the float32 length of time that each token stands for, from its projection [tokens heads].
func (d decay) step(pace graph.Value) graph.Value {
	return graph.Softplus(graph.Add(wide(pace), d.bias.ValueAs(pace.Graph(), tensor.Float32)))
}

// logarithm returns that of the share of a state that outlasts a step.
func (d decay) logarithm(step graph.Value) graph.Value {
	return graph.Mul(step, graph.Neg(graph.Exp(d.logRate.ValueAs(step.Graph(), tensor.Float32))))
}

// decay builds one whose rates start between two bounds.
func (b layerBuilder) decay(heads int, bias nn.Init, slowest, fastest float64) decay {
	return decay{
		bias:    b.model.Params.New(b.name("dt_bias"), bias, heads),
		logRate: b.vector("A_log", nn.Init{Mean: (fastest + slowest) / 2, Uniform: (fastest - slowest) / 2, Log: true}, heads),
	}
}

func (c *decoderConfig) readDelta(f *fields) {
	c.conv.read(f, "linear_conv_kernel_dim", 4)
	c.delta = deltaConfig{
		keyHeads:  f.size("linear_num_key_heads", 16, maxHeads),
		heads:     f.size("linear_num_value_heads", 32, maxHeads),
		keySize:   f.size("linear_key_head_dim", 128, maxHeadSize),
		valueSize: f.size("linear_value_head_dim", 128, maxHeadSize),
		gate:      graph.SiLU,
	}
	f.checkMultiple("linear_num_value_heads", c.delta.heads, "linear_num_key_heads", c.delta.keyHeads)
}

func (b layerBuilder) deltaNet() mixer {
	b = b.in("linear_attn").fork()
	b.offsetNorms = false
	d := &deltaNet{deltaConfig: b.delta}
	b.model.kvHeads = append(b.model.kvHeads, d.keyHeads)
	keys, values := d.keyHeads*d.keySize, d.heads*d.valueSize
	d.decay = b.decay(d.heads, nn.Init{Mean: 1}, 0.01, 16)
	d.convolution = b.convolution("conv1d", b.activation, keys, keys, values)
	project := func(name string, sections ...int) {
		d.in = append(d.in, b.columnwise(name, b.width, false, sections...))
	}
	if d.packed {
		project("in_proj_qkvz", 2*keys+2*values)
		project("in_proj_ba", 2*d.heads)
	} else {
		project("in_proj_qkv", keys, keys, values)
		project("in_proj_z", values)
		project("in_proj_b", d.heads)
		project("in_proj_a", d.heads)
	}
	d.norm = b.norm("norm", d.valueSize)
	d.out = b.rowwise("out_proj", values, b.width, false)
	return d
}
