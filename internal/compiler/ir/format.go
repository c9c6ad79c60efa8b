package ir

import (
	"fmt"
	"strings"

	"github.com/shoal/shoal/tensor"
)

// String lists the function, a node a line.
func (f *Func) String() string {
	var text strings.Builder
	numbers := make(map[*Value]int, len(f.Nodes))
	for _, n := range f.Nodes {
		var results, args []string
		for result := range n.Values() {
			numbers[result] = len(numbers)
			results = append(results, fmt.Sprintf("%%%d %v", numbers[result], result.Type))
		}
		for arg := range n.Operands() {
			args = append(args, fmt.Sprintf("%%%d", numbers[arg]))
		}
		if len(results) > 0 {
			text.WriteString(strings.Join(results, ", ") + " = ")
		}
		fmt.Fprintf(&text, "%s(%s)\n", n.Label(), strings.Join(args, ", "))
	}
	return text.String()
}

// Label names the op, with the part of its attribute that the types do not show.
func (n *Node) Label() string {
	detail, _ := bindingOf(n)
	switch attr := n.Attr.(type) {
	case *tensor.Tensor:
		if len(attr.Shape()) == 0 {
			detail = fmt.Sprint(attr.Float32s()[0])
		}
	case *Callback:
		detail = attr.Name
	case *Fusion:
		names := make([]string, len(attr.Nodes))
		for i, member := range attr.Nodes {
			names[i] = member.Op.String()
		}
		detail = strings.Join(names, " ")
	case Exchange:
		if n.Op != Chunk && n.Op != Lead {
			detail = attr.Name()
		}
	case Selection:
		detail = fmt.Sprint(attr.Spans)
	}
	if detail == "" {
		return n.Op.String()
	}
	return n.Op.String() + "{" + detail + "}"
}
