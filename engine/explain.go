package engine

import (
	"fmt"
	"strings"

	"github.com/shoal/shoal/internal/compiler/ir"
)

// breaks describes the calls of graph.Opaque, in the order in which each graph meets them.
func (p *Program) breaks() (breaks []string) {
	for _, g := range p.graphs {
		for _, n := range p.funcs[g].Nodes {
			if n.Op == ir.Opaque {
				breaks = append(breaks, fmt.Sprintf("%s calls %s, from %v", p.funcs[g].Name, n.Attr.(*ir.Callback).Name, n.Source))
			}
		}
	}
	return breaks
}

// Explain describes the program for a person: its memory, its graph breaks, and for each graph
// its collectives and its ops in the order in which they run. A gather that no layout asked for
// is marked as implicit. Sizes are for one rank, at the bounds. The wording may change between
// releases.
func (p *Program) Explain() string {
	var text strings.Builder
	memory, breaks := p.Memory(), p.breaks()
	fmt.Fprintf(&text, "mesh: %v\nkernels: %s\nvariables: %d bytes\nworkspace: %d bytes\ngraph breaks: %d\n",
		p.mesh, p.Kernels(), memory.Variables, memory.Workspace, len(breaks))
	for _, b := range breaks {
		fmt.Fprintf(&text, "  %v\n", b)
	}
	for _, g := range p.graphs {
		f := p.funcs[g]
		fmt.Fprintf(&text, "\ngraph %s: %d ops, %d bytes sent\n", f.Name, len(f.Nodes), p.BytesSent(g, nil))
		for _, n := range f.Nodes {
			if n.Op.Is(ir.Sends) {
				fmt.Fprintf(&text, "  %s\n", p.describeCollective(n))
			}
		}
		text.WriteString(f.String())
	}
	return text.String()
}

func (p *Program) describeCollective(n *ir.Node) string {
	e := n.Attr.(ir.Exchange)
	text := fmt.Sprintf("%s along %s of %v: %.0f bytes", e.Name(), p.mesh.Axes()[e.Axis].Name, n.Args[0].Type,
		n.BytesSent(p.lengthsAt(0, nil)))
	if e.Implicit {
		text += fmt.Sprintf(" (implicit, for the op at %v)", n.Source)
	}
	return text
}
