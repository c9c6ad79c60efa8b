package xla

import (
	"slices"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// A region is the part of a function up to a call of Go, or up to the end.
type region struct {
	compiled // zero if there is nothing to compute
	sources  []source
	// The results are exports, then the new values of writes, and then a fault if there are checks.
	exports []*ir.Value
	writes  []*ir.Variable
	checks  []check
	then    *ir.Node // the Opaque that follows, if any

	attentions []string // the form of each
}

// A source is what a parameter is given. One of the fields is set.
type source struct {
	value    *ir.Value // an input, a rounded weight, or from an earlier region or call
	variable *ir.Variable
	dim      ir.Dim // its length
}

// An approach is the choices in lowering a function that can be taken back if XLA refuses the result.
type approach struct {
	fusion        fusion
	widenProducts bool
}

// compileRegions cuts a function at its calls of Go. It leaves out the nodes of its rounding.
func (p *Program) compileRegions(v variant, a approach) (regions []*region, _ error) {
	hoisted := hoistedRoundings(v.f)
	nodes := slices.DeleteFunc(slices.Clone(v.f.Nodes), func(n *ir.Node) bool { return hoisted[n] })
	for first := 0; first <= len(nodes); {
		end := len(nodes)
		if i := slices.IndexFunc(nodes[first:], func(n *ir.Node) bool { return n.Op == ir.Opaque }); i >= 0 {
			end = first + i
		}
		l := newLowering(p.device, p.grid, v.bucket, a)
		l.exports = exportsOf(nodes, first, end)
		var writes []*ir.Node
		if end < len(nodes) {
			l.then = nodes[end]
		} else {
			writes = slices.DeleteFunc(slices.Clone(nodes), func(n *ir.Node) bool { return n.Op != ir.Write })
		}
		if err := l.compileRegion(nodes[first:end], writes); err != nil {
			free(regions)
			return nil, err
		}
		regions, first = append(regions, l.region), end+1
	}
	return regions, nil
}

// compileRegion finishes a region whose exports are set.
func (l *lowering) compileRegion(nodes, writes []*ir.Node) (err error) {
	kept := slices.Clone(l.exports)
	for _, n := range writes {
		kept = append(kept, n.Args[0])
	}
	if err := ir.Catch(func() { l.lowerAll(nodes, kept) }); err != nil {
		return err
	}
	var results []hlo.Value
	for _, v := range kept {
		results = append(results, l.value(v))
	}
	overwrites := map[int]int{}
	for i, n := range writes {
		variable := n.Attr.(*ir.Variable)
		l.variable(variable)
		overwrites[slices.Index(l.sources, source{variable: variable})] = len(l.exports) + i
		l.writes = append(l.writes, variable)
	}
	if l.fault.Exists() {
		results = append(results, l.fault)
	}
	if len(results) > 0 {
		module := l.Finish(results, overwrites, l.grid.Size())
		l.compiled, err = l.device.compile(module, len(results), l.grid.Size(), l.bytes())
	}
	return err
}

// bytes returns the size of a region's parameters and exports.
func (r *region) bytes() (total int) {
	for _, s := range r.sources {
		if s.variable != nil {
			total += s.variable.Type().Bytes()
		} else if s.value != nil {
			total += s.value.Bytes()
		}
	}
	for _, v := range r.exports {
		total += v.Bytes()
	}
	return total
}

func free(regions []*region) {
	for _, r := range regions {
		if r.executable != nil {
			r.executable.Free()
		}
	}
}

// exportsOf returns the values that must outlast the region from first up to end: what it computes for later ones, and what
// goes to the host after it.
func exportsOf(nodes []*ir.Node, first, end int) (exports []*ir.Value) {
	inside := map[*ir.Node]bool{}
	for _, n := range nodes[first:end] {
		inside[n] = !n.Op.Is(ir.Leaf)
	}
	last, listed := end == len(nodes), map[*ir.Value]bool{}
	for i, n := range nodes {
		toHost := i == end || last && n.Op == ir.Output
		later := !last && (i > end || n.Op == ir.Output || n.Op == ir.Write)
		for arg := range n.Operands() {
			needsBuffer := arg.Node.Op == ir.Read || arg.Node.Op == ir.Constant
			if !listed[arg] && (toHost && needsBuffer || (toHost || later) && inside[arg.Node]) {
				exports, listed[arg] = append(exports, arg), true
			}
		}
	}
	return exports
}
