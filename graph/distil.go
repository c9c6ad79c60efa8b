package graph

import (
	"cmp"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// Logits stands for X·Weightᵀ, which the ops that take it make a chunk of rows at a time and never hold whole.
type Logits struct {
	X      Value // [rows width]
	Weight Value // [classes width]
	LogitOptions
}

func (l Logits) dtype() tensor.DType { return tensor.Wider(l.X.DType(), l.Weight.DType()) }

// DivergenceOptions adjusts LinearDivergence. The zero value is the usual form.
type DivergenceOptions struct {
	// Temperature divides both sets of logits. 0 means 1.
	Temperature float64
	// Classes, unless 0, leaves all but that many of the first classes out of both distributions.
	Classes int
}

// LinearDivergence returns, for each row, the float32 KL(teacher ‖ student). The two have the same rows and classes, but
// may differ in width. Only the student gets a gradient. It also returns what LinearCrossEntropy gives for the student
// and the labels, which costs little more here, and which the options do not affect.
func LinearDivergence(student, teacher Logits, labels Value, options DivergenceOptions) (divergence, crossEntropy Value) {
	const name = "LinearDivergence"
	args := []Value{student.X, student.Weight, labels, teacher.X, teacher.Weight}
	both := graphOf(args).several(name, 2, args, func(b *ir.Builder, args []*ir.Value) []*ir.Value {
		attr := distilling(student, options.Temperature)
		if options.Classes < 0 || options.Classes > attr.Classes {
			b.Failf(name, "cannot take %d of %d classes", options.Classes, attr.Classes)
		}
		attr.Classes = cmp.Or(options.Classes, attr.Classes)
		attr.TeacherAs, attr.TeacherCap = teacher.dtype(), float32(teacher.SoftCap)
		r := b.EmitAll(ir.Distil, attr, b.Cast(args[0], attr.As), args[1], args[2], nil, b.Cast(args[3], attr.TeacherAs), args[4])
		shift := b.Apply(ir.Sub, r[ir.TemperedLogSumResult], r[ir.TeacherLogSumResult])
		return []*ir.Value{b.Apply(ir.Add, r[ir.GapResult], shift), b.Apply(ir.Sub, r[ir.LogSumResult], r[ir.PickedResult])}
	})
	return both[0], both[1]
}

// LinearLogProbs returns the float32 log-probabilities [rows k] of the classes that the int32 ids [rows k] name, once the
// logits are divided by a temperature, for which 0 means 1. An id that is not a class fails the run. It also returns
// the cross-entropy of the labels, as LinearDivergence does.
func LinearLogProbs(logits Logits, ids, labels Value, temperature float64) (logProbs, crossEntropy Value) {
	args := []Value{logits.X, logits.Weight, labels, ids}
	both := graphOf(args).several("LinearLogProbs", 2, args, func(b *ir.Builder, args []*ir.Value) []*ir.Value {
		attr := distilling(logits, temperature)
		r := b.EmitAll(ir.Distil, attr, b.Cast(args[0], attr.As), args[1], args[2], args[3], nil, nil)
		logSums := b.Broadcast(r[ir.TemperedLogSumResult], 1, args[3].Shape[1])
		return []*ir.Value{b.Apply(ir.Sub, r[ir.PicksResult], logSums), b.Apply(ir.Sub, r[ir.LogSumResult], r[ir.PickedResult])}
	})
	return both[0], both[1]
}

func distilling(student Logits, temperature float64) ir.Distilling {
	attr := ir.Distilling{Temperature: float32(cmp.Or(temperature, 1))}
	attr.As, attr.SoftCap = student.dtype(), float32(student.SoftCap)
	if dims := student.Weight.Dims(); len(dims) > 0 { // the op refuses any weight but a matrix
		attr.Classes = dims[0].Size()
	}
	return attr
}
