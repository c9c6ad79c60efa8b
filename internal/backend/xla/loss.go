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
	blocks, block     int
	x, weight, labels hlo.Value
	firstClass        hlo.Value // which of all classes the weight's first row is
	classes           hlo.Value // how many of the weight's rows are not padding
	// These are absent unless the node has them.
	logSums, dLogSums, dPicked hlo.Value
}

// What the blocks fill in or add to, in the order of a gradient's results. XLA drops those that nothing takes.
const dxAt, dWeightAt, logSumsAt, pickedAt = 0, 1, 2, 3

func (l *lowering) linearSoftmax(n *ir.Node, args []hlo.Value) []hlo.Value {
	s := l.newSoftmax(n, n.Attr.(ir.Softmax), args, l.tuning.logits)
	s.logSums, s.dLogSums, s.dPicked = s.rowsOf(3), s.rowsOf(4), s.rowsOf(5)
	return s.sweep(args, []hlo.Type{s.statistic(), s.statistic()}, s.addBlock)
}

// newSoftmax takes the arguments that all losses have, and cuts their rows into blocks of about that many logits.
func (l *lowering) newSoftmax(n *ir.Node, attr ir.Softmax, args []hlo.Value, logits int) *softmax {
	s := &softmax{lowering: l, Softmax: attr, node: n}
	local, as := n.Args[1].Shape[0], hlo.ElementOf(s.As)
	if !s.SomeClasses {
		l.verifyRange(n, "label", 2, args[2], wholeOf(s.Window, local))
	}
	s.blocks, s.block = cut(args[0].Dims[0], max(l.tuning.leastRows, logits/max(1, args[1].Dims[0])/bucketUnit*bucketUnit))
	s.firstClass, s.classes = l.window(s.Window, local)
	s.x, s.weight, s.labels = s.rowsOf(0).To(as), l.clean(n.Args[1]).To(as), s.rowsOf(2).Sub(s.firstClass)
	return s
}

// rowsOf returns an argument, if the node has it, padded with zeros to whole blocks.
func (s *softmax) rowsOf(arg int) hlo.Value {
	if arg >= len(s.node.Args) || s.node.Args[arg] == nil {
		return hlo.Value{}
	}
	return s.clean(s.node.Args[arg]).Fit(0, s.blocks*s.block)
}

// statistic is the type of a result with a number for each row.
func (s *softmax) statistic() hlo.Type { return hlo.Type{Element: hlo.F32, Dims: s.x.Dims[:1]} }

// sweep returns the node's results, given the types of the forward op's and what each block does to them all.
func (s *softmax) sweep(
	args []hlo.Value, statistics []hlo.Type, addBlock func(first hlo.Value, results []hlo.Value) []hlo.Value,
) []hlo.Value {
	dxType, dWeightType := hlo.Type{Element: hlo.F32}, hlo.Type{Element: hlo.F32} // scalars stand in for the unwanted
	if s.wants(dxAt) {
		dxType = hlo.Type{Element: hlo.ElementOf(s.Grads[dxAt]), Dims: s.x.Dims}
	}
	if s.wants(dWeightAt) {
		dWeightType.Dims = s.weight.Dims
	}
	results := []hlo.Value{s.Full(dxType, 0), s.Full(dWeightType, 0)}
	for _, t := range statistics {
		results = append(results, s.Full(t, 0))
	}
	if addend := s.node.Op.Addend(); addend != nil && args[addend.Arg].Exists() {
		results[dWeightAt] = args[addend.Arg]
	}
	results = s.Loop(s.blocks, results, func(i hlo.Value, results []hlo.Value) []hlo.Value {
		return addBlock(i.Mul(s.block), results)
	})
	for i, result := range results {
		if i != dWeightAt && len(result.Dims) > 0 {
			results[i] = result.Fit(0, args[0].Dims[0])
		}
	}
	if !s.isGrad() {
		return results[logSumsAt:]
	}
	return results
}

func (s *softmax) isGrad() bool {
	return s.node.Op == ir.LinearSoftmaxGrad || s.node.Op == ir.DistilGrad
}

func (s *softmax) wants(grad int) bool { return s.isGrad() && s.Grads[grad] != 0 }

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
		logSums = logSumExp(logits)
		results[logSumsAt] = results[logSumsAt].WithBlock(0, first, logSums)
		results[pickedAt] = results[pickedAt].WithBlock(0, first, logits.Where(chosen, 0).Sum(1))
	}
	if s.node.Op == ir.LinearSoftmax {
		return results
	}
	dLogits := logits.Sub(perRow(logSums)).Exp().Mul(perRow(own(s.dLogSums))).Where(exists, 0)
	dLogits = chain(dLogits.Add(perRow(own(s.dPicked)).Where(chosen, 0)), slope).To(x.Element)
	return s.addGradients(results, first, x, dLogits)
}

// logSumExp returns that of each row.
func logSumExp(logits hlo.Value) hlo.Value {
	top := logits.Largest(1)
	top = top.Where(top.Apply("abs").Less(math.Inf(1)), 0) // so that no classes sum to 0, and not to NaN
	return top.Add(logits.Sub(top.Spread(logits.Dims, 0)).Exp().Sum(1).Apply("log"))
}

// addGradients adds those that are wanted to the results, for the block x that starts at a row.
func (s *softmax) addGradients(results []hlo.Value, first, x, dLogits hlo.Value) []hlo.Value {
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
