package cpu

import (
	"fmt"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// checkingPositions is r, once the positions in an argument have been found to be in order. The state, which makes them
// those of one document, is two arguments further on.
func checkingPositions(arg int, r routine) routine {
	run := r.run
	r.run = func(c *call) error {
		positions, continues := c.args[arg].Int32s(), c.Op != ir.ConvGrad && c.Args[arg+2] != nil
		for t, position := range positions {
			follows := t > 0 && position == positions[t-1]+1
			if continues && (position < 0 || t > 0 && !follows) {
				return fmt.Errorf("token %d has position %d; positions count up by one", t, position)
			}
			if !continues && position != 0 && !follows {
				return fmt.Errorf("token %d has position %d; positions count up from 0 in each document", t, position)
			}
		}
		return run(c)
	}
	return r
}

func convArgs(c *call) *kernel.ConvArgs {
	x, weight := &c.args[0], &c.args[1]
	args := &kernel.ConvArgs{
		Tokens: x.shape[0], Channels: x.shape[1], Taps: weight.shape[1], SiLU: c.Attr.(ir.Convolving).SiLU,
		X: x.Buf, Weight: weight.Buf, Positions: c.args[2].Int32s(), Bias: c.args[3].Buf,
	}
	switch c.Op {
	case ir.Conv:
		args.Out = c.results[0].Buf
		if c.Args[4] != nil {
			args.Slots, args.States = []int32{0}, c.results[1].Float32s()
			copy(args.States, c.args[4].Float32s())
		}
	case ir.SlottedConv:
		args.Out, args.Slots, args.States = c.results[0].Buf, c.args[5].Int32s(), c.results[1].Float32s()
	default:
		args.DOut, args.DX, args.DWeight, args.DBias = c.args[4].Buf, c.results[0].Buf, c.results[1].Buf, c.results[2].Buf
	}
	return args
}

func scanArgs(c *call) *kernel.ScanArgs {
	q, v := &c.args[0], &c.args[2]
	args := &kernel.ScanArgs{
		Tokens: q.shape[0], KeyHeads: q.shape[1], KeyDim: q.shape[2], Heads: v.shape[1], ValueDim: v.shape[2],
		Q: q.Buf, K: c.args[1].Buf, V: v.Buf, LogDecay: c.args[3].Float32s(), Positions: c.args[4].Int32s(),
		Delta: c.Args[5] != nil, Beta: c.args[5].Float32s(), State: c.args[6].Float32s(),
	}
	if c.Op != ir.ScanGrad {
		args.Out, args.NewState = c.results[0].Buf, c.results[1].Float32s()
		return args
	}
	args.DOut, args.DNewState = c.args[7].Buf, c.args[8].Float32s()
	args.DQ, args.DK, args.DV = c.results[0].Buf, c.results[1].Buf, c.results[2].Buf
	args.DLogDecay, args.DBeta, args.DState = c.results[3].Float32s(), c.results[4].Float32s(), c.results[5].Float32s()
	return args
}
