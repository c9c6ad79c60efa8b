package cpu

import (
	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/compiler/passes"
	"github.com/shoal/shoal/tensor"
)

// lossCall is a LinearSoftmax, a Distil or the gradient of either, with its views grouped alike.
type lossCall struct {
	*call
	ir.Softmax
	// These go by the results of the forward op. Those that the node neither takes nor gives are empty.
	stats, dys [ir.TeacherLogSumResult + 1]view
	findsStats bool
}

func newLossCall(c *call) *lossCall {
	l := &lossCall{call: c, findsStats: true}
	saved := []int{ir.LogSumResult}
	inputs := 3
	switch attr := c.Attr.(type) {
	case ir.Softmax:
		l.Softmax = attr
	case ir.Distilling:
		l.Softmax, inputs = attr.Softmax, ir.DistilSaved
		saved = []int{ir.LogSumResult, ir.TemperedLogSumResult, ir.TeacherLogSumResult}
	}
	if !l.isGrad() {
		copy(l.stats[:], c.results)
		return l
	}
	copy(l.stats[:], c.results[2:])
	copy(l.dys[:], c.args[inputs+len(saved):c.Op.Addend().Arg])
	if c.Args[inputs] != nil {
		l.findsStats = false
		for i, result := range saved {
			l.stats[result] = c.args[inputs+i]
		}
	}
	return l
}

func (l *lossCall) isGrad() bool { return l.Op == ir.LinearSoftmaxGrad || l.Op == ir.DistilGrad }

func (l *lossCall) kernelArgs() *kernel.LossArgs {
	x, weight := &l.args[0], &l.args[1]
	args := &kernel.LossArgs{
		Rows: x.shape[0], Width: x.shape[1], Vocab: weight.shape[0], Stats: l.findsStats, SoftCap: l.SoftCap,
		X: x.Buf, Weight: operand(weight, 0, false, l.As), Labels: l.args[2].Int32s(),
		LogSumExp: l.stats[ir.LogSumResult].Float32s(), DLogSumExp: l.dys[ir.LogSumResult].Float32s(),
		Picked: l.stats[ir.PickedResult].Float32s(), DPicked: l.dys[ir.PickedResult].Float32s(),
	}
	if l.isGrad() {
		args.DX, args.DWeight = l.results[0].Buf, l.results[1].Float32s()
		args.DWeightAddend = l.args[l.Op.Addend().Arg].Float32s()
		args.WantDX, args.WantDWeight = l.Results[0] != nil, l.Results[1] != nil
	}
	if attr, distils := l.Attr.(ir.Distilling); distils {
		args.Tempered = l.tempered(attr)
	}
	return args
}

func (l *lossCall) tempered(attr ir.Distilling) *kernel.Tempered {
	t := &kernel.Tempered{
		Temperature: attr.Temperature, Classes: attr.Classes, IDs: l.args[ir.DistilIDs].Int32s(),
		LogSumExp: l.stats[ir.TemperedLogSumResult].Float32s(), DLogSumExp: l.dys[ir.TemperedLogSumResult].Float32s(),
		Picks: l.stats[ir.PicksResult].Float32s(), DPicks: l.dys[ir.PicksResult].Float32s(),
	}
	if ids := &l.args[ir.DistilIDs]; ids.value != nil {
		t.K = ids.shape[1]
	}
	if x := &l.args[ir.DistilTeacherX]; x.value != nil {
		t.Teacher = &kernel.Teacher{
			Width: x.shape[1], SoftCap: attr.TeacherCap,
			X: x.Buf, Weight: operand(&l.args[ir.DistilTeacherWeight], 0, false, attr.TeacherAs),
			LogSumExp: l.stats[ir.TeacherLogSumResult].Float32s(),
			Gap:       l.stats[ir.GapResult].Float32s(), DGap: l.dys[ir.GapResult].Float32s(),
		}
	}
	return t
}

// indexBytes is the part of the scratch that holds that many labels or ids as rows of this rank's weight.
func indexBytes(count int) int { return passes.Align(4 * count) }

func lossScratch(c *call) int {
	args := newLossCall(c).kernelArgs()
	bytes := indexBytes(args.Rows) + c.kernels.LossScratch(args, c.threads)
	if args.Tempered != nil {
		bytes += indexBytes(args.Rows * args.Tempered.K)
	}
	return bytes
}

func runLoss(c *call) error {
	l := newLossCall(c)
	args, scratch := l.kernelArgs(), c.scratch
	first, classes := c.window(l.Window, args.Vocab)
	localize := func(what string, indices *[]int32) error {
		if err := checkIndices(what, *indices, classes); err != nil && !l.SomeClasses {
			return err
		}
		rows := kernel.Buf{DType: tensor.Int32, Data: scratch}.Int32s()[:len(*indices)]
		for i, index := range *indices {
			rows[i] = index - int32(first)
		}
		*indices, scratch = rows, scratch[indexBytes(len(rows)):]
		return nil
	}
	if err := localize("label", &args.Labels); err != nil {
		return err
	}
	if t := args.Tempered; t != nil {
		t.Classes = min(max(t.Classes-first, 0), args.Vocab)
		if err := localize("id", &t.IDs); err != nil {
			return err
		}
	}
	c.kernels.Loss(c.pool, scratch, args)
	return nil
}
