package cpu

import (
	"testing"

	"github.com/shoal/shoal/internal/compiler/ir"
)

// withoutRoutine gives the reason for each op, other than a view, that has no entry in routines.
var withoutRoutine = map[ir.Op]string{
	ir.Read:         "it names a variable's storage",
	ir.Constant:     "it names a tensor's storage",
	ir.Fused:        "its members have routines",
	ir.Post:         "it joins a bucket",
	ir.MatMul:       "it becomes a GEMM",
	ir.SumBatches:   "the place pass removes it",
	ir.Redistribute: "the place pass removes it",
	ir.Own:          "the place pass removes it",
	ir.Disown:       "the place pass removes it",
	ir.Dispatch:     "the place pass removes it",
	ir.Combine:      "the place pass removes it",
	ir.AllGather:    "it becomes a Post and an Await",
	ir.AllReduce:    "it becomes a Post and an AwaitSum",
}

// An op without a routine would be passed over, and leave garbage in its results.
func TestEveryOpHasARoutine(t *testing.T) {
	for op := range ir.OpCount {
		r := routines[op]
		switch {
		case op.Is(ir.Elementwise):
			if r.step == 0 && op != ir.Cast { // a loop rounds any value to its type
				t.Errorf("%v has no step of a loop in routines.go", op)
			}
		case r.run == nil && !op.Is(ir.View) && withoutRoutine[op] == "":
			t.Errorf("%v has no routine in routines.go", op)
		case r.run != nil && withoutRoutine[op] != "":
			t.Errorf("%v has a routine, so take it out of withoutRoutine", op)
		}
	}
}
