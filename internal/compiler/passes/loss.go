package passes

import (
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
)

// lossGrad says where the arguments of a loss's gradient lie. They are those of the forward op, the statistics that it
// saved, the incoming gradients and an addend.
type lossGrad struct {
	forward    ir.Op
	saved, dys int
}

var lossGrads = map[ir.Op]lossGrad{
	ir.LinearSoftmaxGrad: {ir.LinearSoftmax, 3, 4},
	ir.DistilGrad:        {ir.Distil, ir.DistilSaved, ir.DistilDys},
}

// mergeLoss computes a loss and its gradient in one sweep over the logits, which saves making them twice: a quarter of
// the work on the model's largest matrix. It applies when the incoming gradients do not depend on the softmax, as for
// any weighted sum of cross-entropies and divergences from a teacher.
func mergeLoss(f *ir.Func) {
	renamed := renaming{}
	for _, grad := range f.Nodes {
		at, isLoss := lossGrads[grad.Op]
		if !isLoss {
			continue
		}
		forward := grad.Args[at.saved].Node
		mergeable := forward.Op == at.forward && renamed[forward.Results[0]] == nil &&
			slices.Equal(forward.Args, grad.Args[:at.saved]) && isLight(grad.Args[at.dys:], map[*ir.Node]bool{})
		if !mergeable {
			continue
		}
		args := slices.Clone(grad.Args)
		clear(args[at.saved:at.dys])
		merged := ir.NewNode(forward.Origin, grad.Op, grad.Attr, args...)
		renamed.add(grad.Results[:2], merged.Results)
		renamed.add(forward.Results, merged.Results[2:])
		f.Nodes[slices.Index(f.Nodes, forward)] = merged
	}
	for _, n := range f.Nodes {
		renamed.apply(n)
	}
}

// isLight reports whether values come from the leaves by light work alone. Then they
// depend on no softmax, and can be computed early.
func isLight(values []*ir.Value, checked map[*ir.Node]bool) bool {
	for _, v := range values {
		if v == nil || checked[v.Node] {
			continue
		}
		checked[v.Node] = true
		light := v.Node.Op.Is(ir.Leaf|ir.Cheap|ir.Reducing) || v.Node.Op == ir.Gather
		if !light || !isLight(v.Node.Args, checked) {
			return false
		}
	}
	return true
}
