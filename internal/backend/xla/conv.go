package xla

import (
	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// convolution is a Conv or its gradient, as a sum of shifted copies that XLA fuses into one kernel. Every term is selected
// and not multiplied by a mask, so the padding may hold anything.
type convolution struct {
	*lowering
	taps, tokens            int
	weight, positions, bias hlo.Value
	earlier                 func(distance int) hlo.Value // for each token, the row of x at a distance before it
}

func (l *lowering) newConvolution(args []hlo.Value) *convolution {
	x := args[0].To(hlo.F32)
	c := &convolution{
		lowering: l, taps: args[1].Dims[1], tokens: x.Dims[0], weight: args[1].To(hlo.F32), positions: args[2], bias: args[3],
	}
	c.earlier = c.shifting(x.Fit(0, c.tokens+c.taps-1).Shift(c.taps - 1))
	return c
}

// shifting returns earlier for the rows of x, which follow one fewer others than there are taps.
func (c *convolution) shifting(rows hlo.Value) func(distance int) hlo.Value {
	return func(distance int) hlo.Value { return rows.Slice(0, c.taps-1-distance, c.taps-1-distance+c.tokens) }
}

// within returns x for the tokens whose document reaches that far back, and zeros for the others.
func (c *convolution) within(distance int, x hlo.Value) hlo.Value {
	return x.Where(c.positions.AtLeast(distance).Spread(x.Dims, 0), 0)
}

// weigh multiplies x by the tap for a distance.
func (c *convolution) weigh(distance int, x hlo.Value) hlo.Value {
	return x.Mul(c.weight.Slice(1, c.taps-1-distance, c.taps-distance).Reshape(x.Dims[1]).Spread(x.Dims, 1))
}

// sum returns the result before the activation.
func (c *convolution) sum() hlo.Value {
	y := c.weigh(0, c.earlier(0))
	for distance := 1; distance < c.taps; distance++ {
		y = y.Add(c.within(distance, c.weigh(distance, c.earlier(distance))))
	}
	if c.bias.Exists() {
		y = y.Add(c.bias.To(hlo.F32).Spread(y.Dims, 1))
	}
	return y
}

func (c *convolution) result(n *ir.Node) hlo.Value {
	y := c.sum()
	if n.Attr.(ir.Convolving).SiLU {
		return y.Mul(y.Apply("logistic"))
	}
	return y
}

func (l *lowering) conv(n *ir.Node, args []hlo.Value) hlo.Value {
	l.verifyOrder(n, 2)
	return l.newConvolution(args).result(n)
}

func (l *lowering) convGrad(n *ir.Node, args []hlo.Value) []hlo.Value {
	c, slope := l.newConvolution(args), args[4].To(hlo.F32)
	if n.Attr.(ir.Convolving).SiLU {
		y := c.sum()
		gate := y.Apply("logistic")
		slope = slope.Mul(gate.Mul(y.Sub(y.Mul(gate)).Add(1)))
	}
	unpadded := func(x hlo.Value) hlo.Value { return l.masked(x, n.Args[0].Shape, 0, 0) }
	dx, dTaps := c.weigh(0, slope), make([]hlo.Value, c.taps)
	for distance := range c.taps {
		if distance > 0 && distance < c.tokens {
			dx = dx.Add(c.weigh(distance, c.within(distance, unpadded(slope)).Shift(-distance)))
		}
		dTap := c.within(distance, unpadded(slope.Mul(c.earlier(distance)))).Sum(0)
		dTaps[c.taps-1-distance] = dTap.Reshape(dTap.Dims[0], 1)
	}
	return []hlo.Value{dx, hlo.Concat(1, dTaps...), unpadded(slope).Sum(0)}
}

// verifyOrder checks that the positions in an argument are those of whole documents.
func (l *lowering) verifyOrder(n *ir.Node, arg int) {
	positions := l.value(n.Args[arg])
	l.verify(checkOfPositions(n, arg, inDocuments), positions, func() hlo.Value { return follows(positions).Or(positions.Equal(0)) })
}
