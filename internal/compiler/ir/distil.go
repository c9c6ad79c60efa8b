package ir

import (
	"math"
	"slices"

	"github.com/shoal/shoal/tensor"
)

// Distilling describes a student's logits as Softmax does, and adds a second, tempered view of them.
//
// A Distil has LinearSoftmax's results, and then these of the logits divided by the temperature: their logSumExp, those
// that the ids name, the teacher's logSumExp, and the gap, which is the teacher's expectation of its logit less the
// student's. Divergences are made of those, and unlike a divergence they can be combined across shards of the classes.
type Distilling struct {
	Softmax
	Temperature float32
	// Classes is how many of the first classes the tempered softmaxes cover.
	Classes int
	// TeacherCap and TeacherAs are the SoftCap and As of the teacher's logits.
	TeacherCap float32
	TeacherAs  tensor.DType
}

// The arguments of a Distil that follow LinearSoftmax's, and those that its gradient adds.
const (
	DistilIDs = iota + 3
	DistilTeacherX
	DistilTeacherWeight
	DistilSaved                    // the three logSumExps, unless the gradient finds them itself
	DistilDys    = DistilSaved + 3 // the gradients of all results but the teacher's logSumExp
	DistilAddend = DistilDys + 5
)

// The results of a Distil.
const (
	LogSumResult = iota
	PickedResult
	TemperedLogSumResult
	PicksResult
	GapResult
	TeacherLogSumResult
)

func inferDistil(n *Node) []Type {
	attr, x, weight := n.Attr.(Distilling), n.Args[0], n.Args[1]
	ids, teacherX, teacherWeight := n.Args[DistilIDs], n.Args[DistilTeacherX], n.Args[DistilTeacherWeight]
	perRow := n.requireLogits(x, weight, attr.SoftCap)
	n.requireShape("labels", n.Args[2], x.Shape[0])
	n.require(attr.Temperature > 0 && attr.Temperature <= math.MaxFloat32, "the temperature must be a positive number")
	n.require((teacherX == nil) == (teacherWeight == nil), "a teacher needs both states and a weight")
	types := []Type{perRow, perRow, perRow, {}, {}, {}}
	if ids != nil {
		n.require(ids.Rank() == 2 && ids.Shape[0] == x.Shape[0] && ids.Shape[1].Extent == nil,
			"the ids %v are not a fixed number for each of %v rows", ids.Shape, x.Shape[0])
		types[PicksResult] = Type{tensor.Float32, ids.Shape}
	}
	if teacherX != nil {
		n.requireLogits(teacherX, teacherWeight, attr.TeacherCap)
		n.require(teacherX.Shape[0] == x.Shape[0], "the teacher has %v rows, and the student %v", teacherX.Shape[0], x.Shape[0])
		n.require(teacherWeight.Shape[0] == weight.Shape[0],
			"the teacher has %v classes, and the student %v", teacherWeight.Shape[0], weight.Shape[0])
		types[GapResult], types[TeacherLogSumResult] = perRow, perRow
	}
	return types
}

func inferDistilGrad(n *Node) []Type {
	forward, grads := inferDistil(n), n.Attr.(Distilling).Grads
	for v := range present(n.Args[DistilSaved:DistilDys]) {
		n.require(v.Equal(forward[0]), "a logSumExp is %v, not %v", v.Type, forward[0])
	}
	for i, dy := range n.Args[DistilDys:DistilAddend] {
		fits := dy == nil && forward[i].DType == 0 || dy != nil && dy.Equal(forward[i])
		n.require(fits, "the gradient of result %d is not %v", i, forward[i])
	}
	n.require(grads[1] == 0 || grads[1] == tensor.Float32, "the weight's gradient is %v, not float32", grads[1])
	if n.Args[DistilSaved] != nil {
		clear(forward)
	}
	return append([]Type{{grads[0], n.Args[0].Shape}, {grads[1], n.Args[1].Shape}}, forward...)
}

func distilGrad(p *pullback) []*Value {
	attr, results := p.node.Attr.(Distilling), p.node.Results
	attr.Grads = p.softmaxGrads()
	args := append(slices.Clone(p.node.Args), results[LogSumResult], results[TemperedLogSumResult], results[TeacherLogSumResult])
	for i, result := range results[:TeacherLogSumResult] {
		if result == nil {
			args = append(args, nil)
		} else {
			args = append(args, p.dy(i))
		}
	}
	return p.EmitAll(DistilGrad, attr, append(args, nil)...)[:2]
}

func decomposeDistil(b *Builder, attr any, args []*Value) []*Value {
	d := attr.(Distilling)
	temper := func(logits *Value) *Value { return b.Scale(logits, 1/float64(d.Temperature)) }
	covered := func(logits *Value) *Value {
		if d.Classes == logits.Shape[1].Size {
			return logits
		}
		return b.Emit(Slice, Between(1, 0, d.Classes), logits)
	}
	logits := b.logits(args[0], args[1], d.As, d.SoftCap)
	tempered := temper(logits)
	student := covered(tempered)
	results := append(b.Softmax(logits, args[2]), b.LogSumExp(student), nil, nil, nil)
	if ids := args[DistilIDs]; ids != nil {
		results[PicksResult] = b.Apply(Pick, tempered, b.requireWithin(ids, logits.Shape[1]))
	}
	if args[DistilTeacherX] != nil {
		teacher := b.logits(args[DistilTeacherX], args[DistilTeacherWeight], d.TeacherAs, d.TeacherCap)
		teacher = covered(temper(b.Apply(Detach, teacher)))
		logSum := b.LogSumExp(teacher)
		chances := b.Apply(Exp, b.Apply(Sub, teacher, b.perRow(logSum, teacher)))
		results[GapResult] = b.Reduce(Sum, b.Apply(Mul, chances, b.Apply(Sub, teacher, student)), 1, 2)
		results[TeacherLogSumResult] = logSum
	}
	return results
}

func decomposeDistilGrad(b *Builder, attr any, args []*Value) []*Value {
	wants := attr.(Distilling).Grads
	grads := b.differentiateComposite(Distil, attr, args[:DistilSaved], args[DistilDys:DistilAddend], wants[:])
	return append(grads, make([]*Value, TeacherLogSumResult+1)...)
}

func distilFLOPs(n *Node, count counter) float64 {
	flops := n.Attr.(Distilling).flops(n, count)
	if weight := n.Args[DistilTeacherWeight]; weight != nil {
		flops += 2 * count(n.Args[0].Shape[0]) * count(weight.Shape...)
	}
	return flops
}
