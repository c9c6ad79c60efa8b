package family

import (
	"fmt"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// A convolution mixes each channel with its own values at the last few tokens of the document.
type convolution struct {
	weight, bias *nn.Param // bias may be nil
	activation   activation
}

// apply convolves parts [tokens channels], which together have all the channels. They stay apart, so that tensor parallelism
// can split each by its heads.
func (c *convolution) apply(p *pass, parts ...graph.Value) []graph.Value {
	g, results := p.positions.Graph(), make([]graph.Value, len(parts))
	for i, weight := range c.weight.SectionValues(g, tensor.Float32) {
		options := graph.ConvOptions{SiLU: c.activation.name == "silu"}
		if c.bias != nil {
			options.Bias = c.bias.SectionValues(g, tensor.Float32)[i]
		}
		results[i] = convolve(p, store{name: fmt.Sprint("convolution.", i), headDim: 2}, parts[i], weight, options)
		if c.activation.apply != nil && !options.SiLU {
			results[i] = c.activation.apply(results[i])
		}
	}
	return results
}

// convolve is the convolution of x. With a cache, it gives the store its shape, and keeps the latest tokens there.
func convolve(p *pass, recent store, x, weight graph.Value, options graph.ConvOptions) graph.Value {
	if p.cache == nil {
		return p.across(func(whole unfolder) graph.Value {
			return graph.CausalConv(whole(x), weight, whole(p.positions), options)
		})
	}
	recent.shape = []int{weight.Dim(1).Size() - 1, weight.Dim(0).Size()}
	return p.carry(recent, func(states graph.Value) (out, next graph.Value) {
		return graph.SlottedCausalConv(x, weight, p.positions, p.slots, states, options)
	})
}

// convolutionConfig describes a model's convolutions.
type convolutionConfig struct {
	taps   int
	biased bool
}

func (c *convolutionConfig) read(f *fields, tapsField string, taps int) {
	c.taps = f.integer(tapsField, taps, 2, maxTaps)
}

// convolution builds one over parts with that many channels each. The activation may be the zero value.
func (b layerBuilder) convolution(name string, then activation, channels ...int) *convolution {
	b = b.in(name)
	param := func(name string, init nn.Init, shape ...int) *nn.Param {
		p := b.model.Params.New(b.name(name), init, shape...)
		p.SetSections(channels...)
		b.split(name, nn.Columnwise)
		return p
	}
	c := &convolution{weight: param("weight", b.init, total(channels...), b.conv.taps), activation: then}
	if b.conv.biased {
		c.bias = param("bias", nn.Init{}, total(channels...))
	}
	return c
}

// gatedConvolution is a mixer that gates a token before a convolution, and again after it.
type gatedConvolution struct {
	in, out     *nn.Linear
	convolution *convolution
}

// Forward implements mixer.
func (c *gatedConvolution) Forward(p *pass, x graph.Value) graph.Value {
	parts := c.in.ForwardSections(x)
	before, after, values := parts[0], parts[1], parts[2]
	return c.out.Forward(graph.Mul(after, c.convolution.apply(p, graph.Mul(before, values))[0]))
}

func (b layerBuilder) gatedConvolution() mixer {
	b = b.in("conv")
	return &gatedConvolution{
		convolution: b.convolution("conv", activation{}, b.width),
		in:          b.columnwise("in_proj", b.width, b.conv.biased, b.width, b.width, b.width),
		out:         b.rowwise("out_proj", b.width, b.width, b.conv.biased),
	}
}
