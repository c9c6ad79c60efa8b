package kernel

import "slices"

// simplified returns a program with the same results, to the bit, in fewer passes over a strip. Values keep their
// numbers, and steps that are no longer needed stay, unused.
func (spec LoopSpec) simplified() LoopSpec {
	spec.Steps, spec.Outputs = slices.Clone(spec.Steps), slices.Clone(spec.Outputs)
	spec.skipFinalRounding()
	spec.mergeProducts()
	return spec
}

// madeBy returns the arguments of the step that defines value, if that step applies op.
func (spec LoopSpec) madeBy(value int, op VectorOp) (args [3]int, ok bool) {
	if step := value - len(spec.Inputs); step >= 0 && spec.Steps[step].Op == op {
		return spec.Steps[step].Args, true
	}
	return args, false
}

// skipFinalRounding stores the unrounded value wherever the store rounds in the same way.
func (spec LoopSpec) skipFinalRounding() {
	for i, output := range spec.Outputs {
		round, narrow := roundingOp(output.DType)
		if args, rounded := spec.madeBy(output.Value, round); narrow && rounded {
			spec.Outputs[i].Value = args[0]
		}
	}
}

// mergeProducts moves each product that is only added or subtracted into that step.
func (spec LoopSpec) mergeProducts() {
	uses := make([]int, len(spec.Inputs)+len(spec.Steps))
	for _, step := range spec.Steps {
		for _, arg := range step.Args[:step.Op.Arity()] {
			uses[arg]++
		}
	}
	for _, output := range spec.Outputs {
		uses[output.Value]++
	}
	for i, step := range spec.Steps {
		if step.Op != OpAdd && step.Op != OpSub {
			continue
		}
		merged := [2]VectorOp{opMulAdd, opMulAdd} // by the side that the product is on
		if step.Op == OpSub {
			merged = [2]VectorOp{opMulSub, opMulSubFrom}
		}
		for side, arg := range step.Args[:2] {
			if factors, ok := spec.madeBy(arg, OpMul); ok && uses[arg] == 1 {
				spec.Steps[i] = LoopStep{Op: merged[side], Args: [3]int{factors[0], factors[1], step.Args[1-side]}}
			}
		}
	}
}
