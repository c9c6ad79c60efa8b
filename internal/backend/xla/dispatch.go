package xla

import (
	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

func addDispatchForms() {
	forms[ir.Resize] = form{one: (*lowering).resize}
}

// resize cleans its argument first, since the padding becomes rows of the result.
func (l *lowering) resize(n *ir.Node, _ []hlo.Value) hlo.Value {
	return l.clean(n.Args[0]).Fit(0, l.size(n.Attr.(ir.Dim)))
}
