package ir

import (
	"slices"
	"strings"
	"testing"
)

// The ops that exist only once gradients have been taken and values placed.
var fromLaterPasses = []Op{GEMM, Fused, Chunk, Lead, AllGather, AllReduce, Post, Await, AwaitSum}

// withoutGradient gives the reason for each other op that takes floats but has neither a gradient nor a decomposition.
var withoutGradient = map[Op]string{
	Output:      "it has no result",
	Write:       "it has no result",
	Quantize:    "its codes are integers",
	Dequantize:  "quantized weights are frozen",
	ScanGrad:    "no op can express its loop, so it has no decomposition to differentiate",
	Resize:      "decompositions give it only integers, and the place pass comes after the gradients",
	SlottedScan: "it is only for decoding",
	Sample:      "it is only for decoding",
}

// placedByHand lists the ops that the place pass deals with itself, since they say where a value lies.
var placedByHand = []Op{Read, Write, Output, Redistribute, Own, Disown, Dispatch, Combine}

func TestEveryOpHasItsRules(t *testing.T) {
	names := map[string]bool{}
	for op, info := range ops {
		op := Op(op)
		if info.name == "" {
			t.Errorf("the op after %v has no entry in table.go", op-1)
			continue
		}
		if names[info.name] {
			t.Errorf("two ops are named %v", op)
		}
		names[info.name] = true
		if info.infer == nil {
			t.Errorf("%v has no shape rule; give it infer", op)
		}
		if slices.Contains(fromLaterPasses, op) {
			continue
		}
		differentiable, reason := info.grad != nil || info.decompose != nil, withoutGradient[op]
		if !differentiable && reason == "" && strings.ContainsAny(info.args, "fFaA*") {
			t.Errorf("%v has no gradient; give it grad or decompose, or a reason in withoutGradient", op)
		}
		if differentiable && reason != "" {
			t.Errorf("%v has a gradient, so take it out of withoutGradient", op)
		}
		if info.sign == nil && !slices.Contains(placedByHand, op) {
			t.Errorf("%v has no placement rule; give it sign", op)
		}
	}
}
