package cpu

import (
	"slices"
	"unsafe"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/compiler/passes"
	"github.com/shoal/shoal/tensor"
)

// These fail to compile if the compiler may build a loop that the kernel cannot hold.
const (
	_ = uint(kernel.MaxLoopSteps - passes.MaxFusedSteps)
	_ = uint(kernel.MaxLoopInputs - passes.MaxFusedArgs)
)

var roundings = map[tensor.DType]kernel.VectorOp{
	tensor.BFloat16: kernel.OpRoundBFloat16, tensor.Float16: kernel.OpRoundFloat16,
}

// loop is an elementwise node, or a product's epilogue, as a kernel.Loop.
type loop struct {
	*kernel.Loop
	inputs  []loopInput
	split   int
	product *ir.Node // if set, its tile is input 0
}

type loopInput struct {
	value  *ir.Value
	access kernel.Access
}

// productOf returns the GEMM that n is or starts with, if any.
func productOf(n *ir.Node) *ir.Node {
	if first := n.Members()[0]; first.Op == ir.GEMM {
		return first
	}
	return nil
}

// newLoop returns nil for a node that needs no loop.
func newLoop(n *ir.Node, kernels *kernel.Set) *loop {
	l := &loop{product: productOf(n)}
	switch {
	case n.Op == ir.Fused:
		l.split = n.Attr.(*ir.Fusion).Split
	case n.Op.Is(ir.Elementwise) && n.Results[0].DType != tensor.Uint8:
	case n.Op == ir.GEMM && n.Results[0].DType != tensor.Float32: // the epilogue rounds
		l.split = n.Results[0].Rank() - 1
	default:
		return nil
	}
	l.collectInputs(n.Members())
	l.Loop = kernels.NewLoop(l.spec(n.Members(), n.Results))
	return l
}

// inputOf says how a member reads an argument that comes from outside the loop.
func inputOf(member *ir.Node, arg *ir.Value) loopInput {
	switch {
	case arg.Rank() == 0:
		return loopInput{arg, kernel.Single}
	case member.Op != ir.Broadcast:
		return loopInput{arg, kernel.Full}
	case member.Attr.(ir.Insertion).At == 0:
		return loopInput{arg, kernel.PerColumn}
	}
	return loopInput{arg, kernel.PerRow}
}

func (l *loop) collectInputs(nodes []*ir.Node) {
	for i, member := range nodes {
		if member == l.product {
			l.inputs = append(l.inputs, loopInput{access: kernel.Full})
			continue
		}
		for _, arg := range member.Args {
			inside := slices.ContainsFunc(nodes[:i], func(n *ir.Node) bool { return n.Results[0] == arg })
			if input := inputOf(member, arg); !inside && !slices.Contains(l.inputs, input) {
				l.inputs = append(l.inputs, input)
			}
		}
	}
}

func (l *loop) spec(nodes []*ir.Node, results []*ir.Value) kernel.LoopSpec {
	var spec kernel.LoopSpec
	for _, input := range l.inputs {
		dtype := tensor.Float32
		if input.value != nil {
			dtype = input.value.DType
		}
		spec.Inputs = append(spec.Inputs, kernel.LoopInput{DType: dtype, Access: input.access})
	}
	emit := func(op kernel.VectorOp, args [3]int) int {
		spec.Steps = append(spec.Steps, kernel.LoopStep{Op: op, Args: args})
		return len(spec.Inputs) + len(spec.Steps) - 1
	}
	// A 16-bit value is rounded when another step reads it; storing it rounds it anyway.
	exact, unrounded := map[*ir.Value]int{}, map[*ir.Value]int{}
	read := func(member *ir.Node, arg *ir.Value) int {
		raw, inside := unrounded[arg]
		if !inside {
			return slices.Index(l.inputs, inputOf(member, arg))
		}
		if _, done := exact[arg]; !done {
			exact[arg] = raw
			if arg.DType.Size() == 2 {
				exact[arg] = emit(roundings[arg.DType], [3]int{raw})
			}
		}
		return exact[arg]
	}
	for _, member := range nodes {
		var args [3]int // a product is input 0
		for i, arg := range member.Args {
			if member != l.product {
				args[i] = read(member, arg)
			}
		}
		result := member.Results[0]
		unrounded[result] = args[0]
		if member.Op == ir.Broadcast {
			exact[result] = args[0]
		} else if op := stepOf(member); op != 0 {
			unrounded[result] = emit(op, args)
		}
		if kept, ok := member.Attr.(ir.Mantissa); ok {
			spec.Steps[len(spec.Steps)-1].Bits = 1<<(23-kept) - 1
		}
	}
	for _, result := range results {
		spec.Outputs = append(spec.Outputs, kernel.LoopOutput{DType: result.DType, Value: unrounded[result]})
	}
	return spec
}

// stepOf returns 0 for a node that only passes a value on.
func stepOf(n *ir.Node) kernel.VectorOp {
	r := routines[n.Op]
	copies := n.Op == ir.Cast && n.Results[0].DType == tensor.Int32
	if r.intStep != 0 && n.Args[0].DType == tensor.Int32 && !copies {
		return r.intStep
	}
	return r.step
}

// readsOnlyElementwise reports whether the loop needs each element of v only to compute
// that same element, so that a result may overwrite it.
func (l *loop) readsOnlyElementwise(v *ir.Value) bool {
	if l.product != nil && slices.Contains(l.product.Args, v) {
		return false
	}
	return !slices.ContainsFunc(l.inputs, func(input loopInput) bool {
		return input.value == v && input.access != kernel.Full
	})
}

// loopCall is a loop bound to a call's memory.
type loopCall struct {
	*loop
	args       kernel.LoopArgs
	shape      tensor.Shape // of the results, kept current by the call
	whole      []*view      // the inputs and results of that shape
	rectangles bool         // some input is read by row or by column
}

func (l *loop) bind(c *call) *loopCall {
	bound := &loopCall{loop: l, shape: c.results[0].shape}
	for _, input := range l.inputs {
		var storage []byte
		if input.value != nil {
			v := c.viewOf(input.value)
			storage = v.storage
			if input.access == kernel.Full {
				bound.whole = append(bound.whole, v)
			}
		}
		bound.args.Inputs = append(bound.args.Inputs, storage)
		bound.rectangles = bound.rectangles || input.access == kernel.PerRow || input.access == kernel.PerColumn
	}
	for i := range c.results {
		result := &c.results[i]
		bound.args.Outputs = append(bound.args.Outputs, result.storage)
		inPlace := func(v *view) bool { return unsafe.SliceData(v.storage) == unsafe.SliceData(result.storage) }
		if !slices.ContainsFunc(bound.whole, inPlace) {
			bound.whole = append(bound.whole, result)
		}
	}
	return bound
}

// appendMatrices lists all that an epilogue streams through, from an element on.
func (l *loopCall) appendMatrices(matrices []kernel.Operand, first int) []kernel.Operand {
	for _, v := range l.whole {
		matrices = append(matrices, kernel.Operand{Buf: v.From(first), Stride: l.shape[len(l.shape)-1]})
	}
	return matrices
}
