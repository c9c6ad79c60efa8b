package xla

import (
	"maps"
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
)

// hoistedRoundings returns the nodes that round variables which f does not write, such as a micro-step's weights. They form
// a region of their own, whose results serve every run of f until another function runs or a variable is edited. A rounding
// that goes into another variable is left where it is, since keeping it would take its memory twice.
func hoistedRoundings(f *ir.Func) map[*ir.Node]bool {
	written, stored, hoisted := map[any]bool{}, map[*ir.Value]bool{}, map[*ir.Node]bool{}
	for _, n := range f.Nodes {
		if n.Op == ir.Write {
			written[n.Attr], stored[beforeGathering(n.Args[0])] = true, true
		}
	}
	for _, n := range f.Nodes {
		if n.RoundsVariable() && !written[n.Args[0].Node.Attr] && !stored[n.Results[0]] {
			hoisted[n] = true
		}
	}
	return hoisted
}

func beforeGathering(v *ir.Value) *ir.Value {
	for v.Node.Op == ir.AllGather {
		v = v.Node.Args[0]
	}
	return v
}

func (p *Program) compileRounding(f *ir.Func) (*region, error) {
	hoisted := hoistedRoundings(f)
	nodes := slices.DeleteFunc(slices.Clone(f.Nodes), func(n *ir.Node) bool { return !hoisted[n] })
	l := newLowering(p.device, p.grid, fullBucket, approach{})
	for _, n := range nodes {
		l.exports = append(l.exports, n.Results[0])
	}
	return l.region, l.compileRegion(nodes, nil)
}

// round makes sure that the team holds the rounded weights of f, and those of no other function.
func (r *run) round(f *ir.Func) error {
	if r.roundedFor == f {
		return nil
	}
	r.dropRounded()
	region := r.program.roundings[f]
	if region == nil {
		return nil
	}
	if err := r.execute(region); err != nil {
		return err
	}
	for rank := range r.calls {
		for _, v := range region.exports {
			key := placed{rank, source{value: v}}
			r.rounded[key] = r.values[key]
			delete(r.values, key)
		}
	}
	r.roundedFor = f
	return nil
}

func (t *team) dropRounded() {
	t.client.Free(slices.Collect(maps.Values(t.rounded))...)
	clear(t.rounded)
	t.roundedFor = nil
}
