package ir

import (
	"slices"
	"strings"
)

// Scan is the gated delta rule, or without beta Mamba-2's scan. It is a primitive, because no other op can express a loop
// over tokens. graph.DeltaRule defines it.

// checkScan checks what all scans share, and returns the shape of a state.
func checkScan(n *Node) Shape {
	q, v := n.Args[0], n.Args[2]
	n.require(q.Rank() == 3 && v.Rank() == 3, "%v and %v are not [tokens heads size]", q.Shape, v.Shape)
	tokens, keyHeads, heads := q.Shape[0], q.Shape[1], v.Shape[1]
	n.requireShape("k", n.Args[1], q.Shape...)
	n.requireShape("v", v, tokens, heads, v.Shape[2])
	for _, size := range []Dim{q.Shape[2], v.Shape[2]} {
		n.require(size.Extent == nil && size.Size > 0, "the size of a head (%v) must be a fixed number, at least 1", size)
	}
	n.require(heads.Extent == nil && keyHeads.Extent == nil && keyHeads.Size > 0 && heads.Size%keyHeads.Size == 0,
		"the value heads (%v) must be a fixed multiple of the key heads (%v)", heads, keyHeads)
	n.requireFloat32("logDecay", n.Args[3], tokens, heads)
	n.requireShape("positions", n.Args[4], tokens)
	n.requireFloat32("beta", n.Args[5], tokens, heads)
	return Shape{heads, q.Shape[2], v.Shape[2]}
}

func inferScan(n *Node) []Type {
	checkScan(n)
	return []Type{n.Args[2].Type}
}

func inferScanGrad(n *Node) []Type {
	forward, logDecay := inferScan(n), n.Args[3]
	n.requireShape("the output's gradient", n.Args[6], forward[0].Shape...)
	beta := n.requireFloat32("beta", n.Args[5], logDecay.Shape...)
	return []Type{n.Args[0].Type, n.Args[1].Type, n.Args[2].Type, logDecay.Type, beta}
}

// byScanHeads is labelled for a scan, whose key heads k split along with the heads h. A lone key head, as Mamba-2 often
// has, stays whole on every rank instead, and its gradients are partial sums.
func byScanHeads(text string) func(*Node) Signature {
	return func(n *Node) Signature {
		if n.Args[1].Shape[1].Size > 1 {
			return byKeyHeads(strings.ReplaceAll(text, "k", "h"))(n)
		}
		sig := labelled(strings.ReplaceAll(text, "k", "_"))(n)
		sig.Multiples['h'] = n.Args[2].Shape[1].Size
		return sig
	}
}

func scanGrad(p *pullback) []*Value {
	grads := p.EmitAll(ScanGrad, nil, slices.Concat(p.node.Args, []*Value{p.dy(0)})...)
	return slices.Insert(slices.Clone(grads), 4, nil) // positions have none
}

// scanFLOPs counts, that many times, the products of each token with the state: one to write it, one to read it, and one
// for the delta rule's correction. The products within a chunk are left out, since each back end chooses its own chunks.
func scanFLOPs(times float64) func(*Node, counter) float64 {
	return func(n *Node, count counter) float64 {
		products := 2.0
		if n.Args[5] != nil {
			products++
		}
		return 2 * times * products * count(n.Args[2].Shape...) * count(n.Args[0].Shape[2])
	}
}
