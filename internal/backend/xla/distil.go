package xla

import (
	"math"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// distilling is a Distil or its gradient. Those of its values that the node lacks do not exist.
type distilling struct {
	*softmax
	attr                         ir.Distilling
	ids, teacherX, teacherWeight hlo.Value
	covered                      hlo.Value // how many of the weight's rows the tempered softmaxes take
	// These go by the results of a Distil.
	saved, dys [ir.TeacherLogSumResult + 1]hlo.Value
}

// distilLogits is how many of the student's logits a block has. With a teacher's beside them, they take the usual room.
func distilLogits(d *Device, n *ir.Node) int {
	if n.Args[ir.DistilTeacherX] != nil {
		return d.tuning.logits / 2
	}
	return d.tuning.logits
}

func distilScratch(d *Device, n *ir.Node) int {
	const twoFloatsAndGradient = 4 + 4 + 2 // the second is the teacher's logit, or what the ids are scattered into
	return twoFloatsAndGradient * min(distilLogits(d, n), n.Args[0].Shape[0].Size*n.Args[1].Shape[0].Size)
}

func (l *lowering) distil(n *ir.Node, args []hlo.Value) []hlo.Value {
	d := &distilling{attr: n.Attr.(ir.Distilling)}
	d.softmax = l.newSoftmax(n, d.attr.Softmax, args, distilLogits(l.device, n))
	d.covered = l.Int(d.attr.Classes).Sub(d.firstClass).Min(d.classes)
	picks := hlo.Type{Element: hlo.F32}
	if n.Args[ir.DistilIDs] != nil {
		if !d.SomeClasses {
			l.verifyRange(n, "id", ir.DistilIDs, args[ir.DistilIDs], wholeOf(d.Window, n.Args[1].Shape[0]))
		}
		d.ids = d.rowsOf(ir.DistilIDs).Sub(d.firstClass)
		picks.Dims = d.ids.Dims
	}
	if weight := n.Args[ir.DistilTeacherWeight]; weight != nil {
		as := hlo.ElementOf(d.attr.TeacherAs)
		d.teacherX, d.teacherWeight = d.rowsOf(ir.DistilTeacherX).To(as), l.clean(weight).To(as)
	}
	for i, result := range []int{ir.LogSumResult, ir.TemperedLogSumResult, ir.TeacherLogSumResult} {
		d.saved[result] = d.rowsOf(ir.DistilSaved + i)
	}
	for result := range ir.TeacherLogSumResult {
		d.dys[result] = d.rowsOf(ir.DistilDys + result)
	}
	perRow := d.statistic()
	return d.sweep(args, []hlo.Type{perRow, perRow, perRow, picks, perRow, perRow},
		func(first hlo.Value, results []hlo.Value) []hlo.Value {
			b := distilBlock{distilling: d, first: first, results: results, dims: []int{d.block, d.weight.Dims[0]}}
			b.add()
			return b.results
		})
}

// distilBlock is the work on one block of rows.
type distilBlock struct {
	*distilling
	first   hlo.Value
	results []hlo.Value
	dims    []int // of its logits
}

func (b *distilBlock) own(x hlo.Value) hlo.Value    { return x.Block(0, b.first, b.block) }
func (b *distilBlock) perRow(x hlo.Value) hlo.Value { return x.Spread(b.dims, 0) }
func (b *distilBlock) dy(result int) hlo.Value      { return b.perRow(b.own(b.dys[result])) }

// give fills in the block's part of a result of the Distil, unless an earlier node has.
func (b *distilBlock) give(result int, rows hlo.Value) {
	if !b.saved[ir.LogSumResult].Exists() {
		b.results[logSumsAt+result] = b.results[logSumsAt+result].WithBlock(0, b.first, rows)
	}
}

// chances returns the softmax of the logits that count, and gives their logSumExp as a result if it is not saved.
func (b *distilBlock) chances(logits, counts hlo.Value, result int) hlo.Value {
	logits = logits.Where(counts, math.Inf(-1))
	var logSums hlo.Value
	if b.saved[result].Exists() {
		logSums = b.own(b.saved[result])
	} else {
		logSums = logSumExp(logits)
		b.give(result, logSums)
	}
	return logits.Sub(b.perRow(logSums)).Exp().Where(counts, 0)
}

func (b *distilBlock) add() {
	x, cooling := b.own(b.x), 1/float64(b.attr.Temperature)
	logits, slope := softCap(x.Dot(b.weight, hlo.F32, 0, []int{1}, []int{1}), b.SoftCap)
	class := b.Iota(b.dims[1]).Spread(b.dims, 1)
	exists, covered := class.Less(b.classes), class.Less(b.covered)
	chosen := class.Equal(b.perRow(b.own(b.labels))).And(exists)
	b.give(ir.PickedResult, logits.Where(chosen, 0).Sum(1))
	plain := b.chances(logits, exists, ir.LogSumResult)
	student := b.chances(logits.Mul(cooling), covered, ir.TemperedLogSumResult)

	var teacher, places hlo.Value
	if b.teacherX.Exists() {
		theirs, _ := softCap(b.own(b.teacherX).Dot(b.teacherWeight, hlo.F32, 0, []int{1}, []int{1}), b.attr.TeacherCap)
		teacher = b.chances(theirs.Mul(cooling), covered, ir.TeacherLogSumResult)
		b.give(ir.GapResult, teacher.Mul(theirs.Sub(logits)).Sum(1).Mul(cooling))
	}
	if b.ids.Exists() {
		ids := b.own(b.ids)
		held := ids.Within(0, b.classes)
		places = b.Iota(b.block).Mul(b.dims[1]).Spread(ids.Dims, 0).Add(ids).Where(held, nowhere)
		b.give(ir.PicksResult, logits.Reshape(b.dims[0]*b.dims[1]).Take(0, places).Mul(cooling).Where(held, 0))
	}
	if !b.isGrad() {
		return
	}
	dTempered := student.Mul(b.dy(ir.TemperedLogSumResult))
	if teacher.Exists() {
		dTempered = dTempered.Sub(teacher.Mul(b.dy(ir.GapResult)))
	}
	if places.Exists() { // a row's ids differ, or at least those with a gradient do, so a GPU's order does not matter
		dTempered = dTempered.Reshape(b.dims[0]*b.dims[1]).AddRows(places, b.own(b.dys[ir.PicksResult])).Reshape(b.dims...)
	}
	dLogits := plain.Mul(b.dy(ir.LogSumResult)).Add(b.dy(ir.PickedResult).Where(chosen, 0)).Add(dTempered.Mul(cooling))
	b.results = b.addGradients(b.results, b.first, x, chain(dLogits, slope).To(x.Element))
}
