package passes

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
)

// combineClasses corrects the results of a softmax that are not plain sums over the classes, which an axis splits.
func (pl *placing) combineClasses(n *ir.Node, results []form, axis int) {
	if n.Op != ir.LinearSoftmax && n.Op != ir.Distil {
		return
	}
	pl.combineLogSumExp(&results[ir.LogSumResult], axis)
	if n.Op == ir.LinearSoftmax {
		return
	}
	pl.combineLogSumExp(&results[ir.TemperedLogSumResult], axis)
	gap, logSum := &results[ir.GapResult], &results[ir.TeacherLogSumResult]
	if own := logSum.local; own != nil {
		pl.combineLogSumExp(logSum, axis)
		// A rank's expectation counts by the probability that the teacher gives to its classes.
		share := pl.b.Apply(ir.Exp, pl.b.Apply(ir.Sub, own, pl.b.Finite(logSum.local)))
		gap.local = pl.b.Apply(ir.Mul, gap.local, share)
	}
}

// combineLogSumExp makes the logSumExp over all classes from that over each rank's.
func (pl *placing) combineLogSumExp(logSum *form, axis int) {
	rows, count := logSum.local.Shape[0], pl.axes[axis].Size
	all := pl.b.Emit(ir.AllGather, ir.Exchange{
		Axis: axis, Count: count, Split: ir.Whole, Join: 0, Shape: ir.Shape{ir.Fixed(count), rows}, Keep: true,
	}, pl.b.Reshape(logSum.local, ir.Fixed(1), rows))
	logSum.local = pl.b.LogSumExp(pl.b.Emit(ir.Transpose, []int{1, 0}, all))
	logSum.layout[axis] = mesh.Replicate
}
