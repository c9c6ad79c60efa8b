package cpu

import (
	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// checkingPositions is r, once the positions in an argument have been found to be those of whole documents.
func checkingPositions(arg int, r routine) routine {
	run := r.run
	r.run = func(c *call) error {
		if err := kernel.CheckPositions(c.args[arg].Int32s(), false); err != nil {
			return err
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
		Delta: c.Args[5] != nil, Beta: c.args[5].Float32s(),
	}
	if c.Op != ir.ScanGrad {
		args.Out = c.results[0].Buf
		return args
	}
	args.DOut = c.args[6].Buf
	args.DQ, args.DK, args.DV = c.results[0].Buf, c.results[1].Buf, c.results[2].Buf
	args.DLogDecay, args.DBeta = c.results[3].Float32s(), c.results[4].Float32s()
	return args
}
