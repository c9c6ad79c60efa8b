package xla

import (
	"math"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// softmax is a LinearSoftmax or its gradient. Its logits exist for one block of rows at a time.
type softmax struct {
	*lowering
	ir.Softmax
	node              *ir.Node
	block             int
	x, weight, labels hlo.Value
	classes           hlo.Value // how many of the weight's rows are not padding
	// These are absent unless the node has them.
	logSums, dLogSums, dPicked hlo.Value
}

// What the blocks fill in or add to, in the order of a gradient's results. XLA drops those that nothing takes.
const dxAt, dWeightAt, logSumsAt, pickedAt = 0, 1, 2, 3

func (l *lowering) linearSoftmax(n *ir.Node, args []hlo.Value) []hlo.Value {
	s := &softmax{lowering: l, Softmax: n.Attr.(ir.Softmax), node: n}
	rows, local, as := args[0].Dims[0], n.Args[1].Shape[0], hlo.ElementOf(s.As)
	if !s.SomeClasses {
		l.verifyRange(n, "label", 2, args[2], wholeOf(s.Window, local))
	}
	blocks, block := cut(rows, max(l.tuning.leastRows, l.tuning.logits/max(1, args[1].Dims[0])/bucketUnit*bucketUnit))
	perRow := func(arg int) hlo.Value {
		if arg >= len(args) || !args[arg].Exists() {
			return hlo.Value{}
		}
		return l.clean(n.Args[arg]).Fit(0, blocks*block)
	}
	first, classes := l.window(s.Window, local)
	s.block, s.classes = block, classes
	s.x, s.weight, s.labels = perRow(0).To(as), l.clean(n.Args[1]).To(as), perRow(2).Sub(first)
	s.logSums, s.dLogSums, s.dPicked = perRow(3), perRow(4), perRow(5)

	statistics := hlo.Type{Element: hlo.F32, Dims: s.x.Dims[:1]}
	dxType, dWeightType := hlo.Type{Element: hlo.F32}, hlo.Type{Element: hlo.F32} // scalars stand in for the unwanted
	if s.wants(dxAt) {
		dxType = hlo.Type{Element: hlo.ElementOf(s.Grads[dxAt]), Dims: s.x.Dims}
	}
	if s.wants(dWeightAt) {
		dWeightType.Dims = s.weight.Dims
	}
	results := []hlo.Value{l.Full(dxType, 0), l.Full(dWeightType, 0), l.Full(statistics, 0), l.Full(statistics, 0)}
	if addend := n.Op.Addend(); addend != nil && args[addend.Arg].Exists() {
		results[dWeightAt] = args[addend.Arg]
	}
	results = l.Loop(blocks, results, func(i hlo.Value, results []hlo.Value) []hlo.Value {
		return s.addBlock(i.Mul(block), results)
	})
	for i, result := range results {
		if i != dWeightAt && len(result.Dims) > 0 {
			results[i] = result.Fit(0, rows)
		}
	}
	if n.Op == ir.LinearSoftmax {
		return results[logSumsAt:]
	}
	return results
}

func (s *softmax) wants(grad int) bool {
	return s.node.Op == ir.LinearSoftmaxGrad && s.Grads[grad] != 0
}

func (s *softmax) addBlock(first hlo.Value, results []hlo.Value) []hlo.Value {
	own := func(x hlo.Value) hlo.Value { return x.Block(0, first, s.block) }
	x := own(s.x)
	logits, slope := softCap(x.Dot(s.weight, hlo.F32, 0, []int{1}, []int{1}), s.SoftCap)
	perRow := func(x hlo.Value) hlo.Value { return x.Spread(logits.Dims, 0) }
	class := s.Iota(logits.Dims[1]).Spread(logits.Dims, 1)
	exists := class.Less(s.classes)
	chosen := class.Equal(perRow(own(s.labels))).And(exists)
	logits = logits.Where(exists, math.Inf(-1))

	var logSums hlo.Value
	if s.logSums.Exists() {
		logSums = own(s.logSums)
	} else {
		top := logits.Largest(1)
		top = top.Where(top.Apply("abs").Less(math.Inf(1)), 0) // so that no classes sum to 0, and not to NaN
		logSums = top.Add(logits.Sub(perRow(top)).Exp().Sum(1).Apply("log"))
		results[logSumsAt] = results[logSumsAt].WithBlock(0, first, logSums)
		results[pickedAt] = results[pickedAt].WithBlock(0, first, logits.Where(chosen, 0).Sum(1))
	}
	if s.node.Op == ir.LinearSoftmax {
		return results
	}
	dLogits := logits.Sub(perRow(logSums)).Exp().Mul(perRow(own(s.dLogSums))).Where(exists, 0)
	dLogits = chain(dLogits.Add(perRow(own(s.dPicked)).Where(chosen, 0)), slope).To(x.Element)
	if s.wants(dxAt) {
		dx := dLogits.Dot(s.weight, productType(x, s.Grads[dxAt]), 0, []int{1}, []int{0})
		results[dxAt] = results[dxAt].WithBlock(0, first, dx.To(results[dxAt].Element))
	}
	if s.wants(dWeightAt) {
		results[dWeightAt] = results[dWeightAt].Add(dLogits.Dot(x, hlo.F32, 0, []int{0}, []int{0}))
	}
	return results
}

// softCap also returns the slope of the result, which does not exist if there is no cap.
func softCap(x hlo.Value, limit float32) (capped, slope hlo.Value) {
	if limit == 0 {
		return x, slope
	}
	t := x.Div(float64(limit)).Apply("tanh")
	return t.Mul(float64(limit)), t.Mul(t).Apply("negate").Add(1)
}

// chain multiplies a gradient by softCap's slope.
func chain(gradient, slope hlo.Value) hlo.Value {
	if !slope.Exists() {
		return gradient
	}
	return gradient.Mul(slope)
}
