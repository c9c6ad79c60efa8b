package passes

import (
	"math"
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
)

// strategy is how the ranks along one axis share an op.
type strategy struct {
	kind  strategyKind
	label rune // for splitLabel
	terms int  // for keepPartial: the argument that is a sum of terms, or ir.EveryArg
}

type strategyKind uint8

const (
	replicate   strategyKind = iota // each rank does all of it
	splitLabel                      // each does a span of one label
	keepPartial                     // the op is linear, so each applies it to its own term
	perBatch                        // each does it for its own batch
	perRank                         // each does it for its own values, between Dispatch and Combine
)

func (s strategy) splits(label rune) bool { return s.kind == splitLabel && s.label == label }

// arg returns the placement in which the strategy takes argument i.
func (s strategy) arg(sig ir.Signature, i int) mesh.Placement {
	switch {
	case s.kind == keepPartial && (s.terms == ir.EveryArg || s.terms == i):
		return mesh.Partial
	case s.kind == splitLabel && slices.Contains(sig.Args[i], s.label):
		return mesh.Shard(slices.Index(sig.Args[i], s.label))
	}
	return mesh.Replicate
}

// result returns the placement in which the strategy leaves result i.
func (s strategy) result(n *ir.Node, sig ir.Signature, i int) mesh.Placement {
	switch {
	case s.kind == replicate:
		return mesh.Replicate
	case s.kind == perRank || s.kind == perBatch && n.Op != ir.SumBatches:
		return varying
	case s.kind == splitLabel && slices.Contains(sig.Results[i], s.label):
		return mesh.Shard(slices.Index(sig.Results[i], s.label))
	}
	return mesh.Partial
}

// choose picks n's strategy along an axis, given those along the later axes. It considers
// only what suits an argument as it lies, so nothing is sharded that no layout asked for.
func (pl *placing) choose(n *ir.Node, sig ir.Signature, strategies []strategy, axis int) strategy {
	if pl.axes[axis].Size == 1 {
		return strategy{}
	}
	if pl.axes[axis].Data && (n.Op == ir.SumBatches || ir.AnyBatch(n.Args) || ir.AnyBatch(n.Results)) {
		return strategy{kind: perBatch}
	}
	if pl.varies(n.Args, axis) {
		return strategy{kind: perRank}
	}
	var candidates []strategy
	for i, arg := range n.Args {
		if arg == nil {
			continue
		}
		placement := pl.layoutOfValue(arg)[axis]
		if dim, sharded := placement.Dim(); sharded && pl.canSplit(n, sig, strategies, axis, sig.Args[i][dim]) {
			candidates = append(candidates, strategy{kind: splitLabel, label: sig.Args[i][dim]})
		}
		if terms, isLinear := n.LinearIn(i); isLinear && placement == mesh.Partial {
			candidates = append(candidates, strategy{kind: keepPartial, terms: terms})
		}
	}
	best, least := strategy{}, pl.cost(n, sig, strategy{}, axis)
	for _, s := range slices.Backward(candidates) {
		if cost := pl.cost(n, sig, s, axis); cost <= least {
			best, least = s, cost
		}
	}
	return best
}

// canSplit reports whether an axis may split a label, beside the other axes that do.
func (pl *placing) canSplit(n *ir.Node, sig ir.Signature, strategies []strategy, axis int, label rune) bool {
	parts := pl.axes[axis].Size
	for other, s := range strategies {
		if other != axis && s.splits(label) {
			parts *= pl.axes[other].Size
		}
	}
	if pl.Reproducible && pl.axes[axis].Data && n.Op.Is(ir.Reducing) && !slices.Contains(sig.Results[0], label) {
		return false // it would change the order of a sum
	}
	return label != ir.Unsplit && sig.Multiples[label]%parts == 0
}

// cost estimates the bytes that must move along an axis for n to run under a strategy.
func (pl *placing) cost(n *ir.Node, sig ir.Signature, s strategy, axis int) float64 {
	total := 0.0
	for i, arg := range n.Args {
		if arg == nil {
			continue
		}
		bytes := float64(arg.Bytes())
		switch from, to := pl.layoutOfValue(arg)[axis], s.arg(sig, i); {
		case from == to:
		case to == mesh.Partial && arg.Rank() > 0:
			return math.Inf(1) // it would only put off a sum, and round its terms more often
		case from == mesh.Replicate:
		case from == mesh.Partial && to == mesh.Replicate:
			total += 2 * bytes
		case from == mesh.Partial || to == mesh.Replicate:
			total += bytes
		default:
			total += bytes / float64(pl.axes[axis].Size)
		}
	}
	return total
}
