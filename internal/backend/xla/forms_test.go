package xla

import (
	"testing"

	"github.com/shoal/shoal/internal/compiler/ir"
)

// withoutForm gives the reason for each primitive, other than a leaf or an effect, that never reaches this back end.
var withoutForm = map[ir.Op]string{
	ir.MatMul:       "it becomes a GEMM",
	ir.SumBatches:   "the place pass removes it",
	ir.Redistribute: "the place pass removes it",
	ir.Own:          "the place pass removes it",
	ir.Disown:       "the place pass removes it",
	ir.Dispatch:     "the place pass removes it",
	ir.Combine:      "the place pass removes it",
	ir.Fused:        "XLA fuses by itself",
	ir.Post:         "XLA overlaps by itself",
	ir.Await:        "XLA overlaps by itself",
	ir.AwaitSum:     "XLA overlaps by itself",
}

func TestEveryOpHasAFormOrADecomposition(t *testing.T) {
	for op := range ir.OpCount {
		excused := op.IsComposite() || op.Is(ir.Leaf|ir.Effect) || withoutForm[op] != ""
		switch addend := op.Addend(); {
		case Keeps(op) && withoutForm[op] != "":
			t.Errorf("%v has a form, so take it out of withoutForm", op)
		case !Keeps(op) && !excused:
			t.Errorf("%v has neither a form in forms.go nor a decomposition", op)
		case !Keeps(op) && addend != nil && addend.Everywhere:
			t.Errorf("%v is decomposed here, which would drop its addend; give it a form, or unset Everywhere", op)
		}
	}
}
