package hlo

import (
	"fmt"
	"slices"
)

// A Layout lists an array's dimensions from the one that varies fastest in memory.
type Layout []int

// RowMajor returns the usual layout for that many dimensions.
func RowMajor(rank int) Layout {
	layout := Run(0, rank)
	slices.Reverse(layout)
	return layout
}

func (l Layout) attribute() string {
	return fmt.Sprintf("dense<[%s]> : tensor<%dxindex>", list(l), len(l))
}

// A CustomCall runs a kernel that the plugin knows by name. Its operands are row-major.
type CustomCall struct {
	Target   string
	Config   []byte // JSON, in ASCII
	Operands []Value
	Results  []Type
	Layouts  []Layout // of the results
}

// Call returns the results of a custom call.
func (m *Module) Call(c CustomCall) []Value {
	rowMajor := func(v Value) string { return RowMajor(len(v.Dims)).attribute() }
	attributes := fmt.Sprintf("call_target_name = %q, api_version = 2 : i32, backend_config = %q, "+
		"operand_layouts = [%s], result_layouts = [%s]",
		c.Target, c.Config, join(c.Operands, rowMajor), join(c.Layouts, Layout.attribute))
	return m.emit("custom_call", c.Results, c.Operands, attributes+m.cost())
}

// Barrier returns the same values, none of which can be used until all have been computed. On a GPU, XLA also sees no
// likeness between what is computed from them and from the originals.
func (m *Module) Barrier(values []Value) []Value {
	return m.emit("optimization_barrier", typesOf(values), values, "")
}

// Unless returns the same values if an I32 is zero, and otherwise zeros. It is a loop, so it works in place.
func (m *Module) Unless(x Value, values []Value) []Value {
	operands := slices.Concat([]Value{x}, values)
	types := typesOf(operands)
	condition := func(p []Value) []Value { return []Value{p[0].Equal(0).Apply("not")} }
	zeros := func(p []Value) []Value {
		for i, t := range types {
			p[i] = m.Full(t, 0)
		}
		return p
	}
	return m.emit("while", types, operands, "", region{types, condition}, region{types, zeros})[1:]
}
