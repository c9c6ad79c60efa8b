// Package hlo writes StableHLO, the language that XLA compiles, as text. It checks nothing: XLA does.
package hlo

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/shoal/shoal/tensor"
)

// Element is the type of an array's elements.
type Element string

// The element types.
const (
	F64  Element = "f64"
	F32  Element = "f32"
	F16  Element = "f16"
	BF16 Element = "bf16"
	I32  Element = "i32"
	U32  Element = "ui32"
	U16  Element = "ui16"
	U8   Element = "ui8"
	Bool Element = "i1"
)

// ElementOf returns the element type for a tensor's.
func ElementOf(d tensor.DType) Element {
	return [...]Element{
		tensor.Float32: F32, tensor.BFloat16: BF16, tensor.Float16: F16, tensor.Int32: I32, tensor.Uint8: U8,
	}[d]
}

// Type is the type of an array.
type Type struct {
	Element Element
	Dims    []int
}

func (t Type) String() string {
	var b strings.Builder
	for _, size := range t.Dims {
		fmt.Fprintf(&b, "%dx", size)
	}
	return "tensor<" + b.String() + string(t.Element) + ">"
}

// A Value is an array in a module. The zero Value is none.
type Value struct {
	Type
	module *Module
	name   string
}

// Exists reports whether v is not the zero Value.
func (v Value) Exists() bool { return v.module != nil }

// A Module is one function that is being written.
type Module struct {
	// WidenProducts makes Dot convert its operands to F32, which changes no result.
	WidenProducts bool
	// TF32 lets Dot round F32 operands as a GPU's tensor cores need.
	TF32 bool
	// Brief, while it is set, tells a GPU's scheduler that the products and custom calls being written take no time. It then
	// starts a collective before all of them that it can, and not only before as many as it expects the fastest link to need.
	Brief bool

	body       bytes.Buffer
	values     int
	parameters []Value
}

func (m *Module) newValue(t Type) Value {
	m.values++
	return Value{t, m, "%v" + strconv.Itoa(m.values)}
}

// Parameter adds a parameter to the function.
func (m *Module) Parameter(t Type) Value {
	m.parameters = append(m.parameters, m.newValue(t))
	return m.parameters[len(m.parameters)-1]
}

// Finish returns the text of the module. Overwrites maps the index of a parameter to that of the result which takes over
// its memory.
func (m *Module) Finish(results []Value, overwrites map[int]int, replicas int) []byte {
	var parameters []string
	for i, p := range m.parameters {
		parameters = append(parameters, declare(p))
		if result, ok := overwrites[i]; ok {
			parameters[i] += fmt.Sprintf(" {tf.aliasing_output = %d : i32}", result)
		}
	}
	const frame = "module @shoal attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = %d : i32} {\n" +
		"func.func @main(%s) -> (%s) {\n%s\"func.return\"(%s) : (%[3]s) -> ()\n}\n}\n"
	return fmt.Appendf(nil, frame, replicas, strings.Join(parameters, ", "), join(results, typeOf),
		m.body.Bytes(), join(results, nameOf))
}

// cost returns the attribute that Brief adds, in nanoseconds.
func (m *Module) cost() string {
	if !m.Brief {
		return ""
	}
	return `, mhlo.frontend_attributes = {latency_metadata = "1000"}`
}

func nameOf(v Value) string  { return v.name }
func typeOf(v Value) string  { return v.String() }
func declare(v Value) string { return v.name + ": " + typeOf(v) }

func join[T any](items []T, spell func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = spell(item)
	}
	return strings.Join(texts, ", ")
}

func list(numbers []int) string { return join(numbers, strconv.Itoa) }

func array(numbers []int) string {
	if len(numbers) == 0 {
		return "array<i64>"
	}
	return "array<i64: " + list(numbers) + ">"
}

// A region is a function within an op. It may use the values around it, but its own must not leave it.
type region struct {
	parameters []Type
	body       func(parameters []Value) (results []Value)
}

// emit writes an op in MLIR's generic form.
func (m *Module) emit(op string, types []Type, operands []Value, attributes string, regions ...region) []Value {
	results := m.newValues(types)
	fmt.Fprintf(&m.body, "%s = \"stablehlo.%s\"(%s)", join(results, nameOf), op, join(operands, nameOf))
	for i, r := range regions {
		parameters := m.newValues(r.parameters)
		fmt.Fprintf(&m.body, "%s{\n^entry(%s):\n", []string{" (", ", "}[min(i, 1)], join(parameters, declare))
		returned := r.body(parameters)
		fmt.Fprintf(&m.body, "\"stablehlo.return\"(%s) : (%s) -> ()\n}", join(returned, nameOf), join(returned, typeOf))
	}
	if len(regions) > 0 {
		m.body.WriteByte(')')
	}
	fmt.Fprintf(&m.body, " {%s} : (%s) -> (%s)\n", attributes, join(operands, typeOf), join(results, typeOf))
	return results
}

func (m *Module) newValues(types []Type) []Value {
	values := make([]Value, len(types))
	for i, t := range types {
		values[i] = m.newValue(t)
	}
	return values
}

func (m *Module) one(op string, t Type, attributes string, operands ...Value) Value {
	return m.emit(op, []Type{t}, operands, attributes)[0]
}

func typesOf(values []Value) []Type {
	types := make([]Type, len(values))
	for i, v := range values {
		types[i] = v.Type
	}
	return types
}

// Constant returns a tensor's values.
func (m *Module) Constant(t *tensor.Tensor) Value {
	typ := Type{ElementOf(t.DType()), t.Shape()}
	if len(t.Bytes()) == 0 {
		return m.Full(typ, 0)
	}
	return m.one("constant", typ, fmt.Sprintf(`value = dense<"0x%X"> : %v`, t.Bytes(), typ))
}

// Ints returns an I32 vector.
func (m *Module) Ints(values []int32) Value {
	return m.Constant(tensor.FromInt32s(values, len(values)))
}

// Scalar returns one number.
func (m *Module) Scalar(e Element, x float64) Value {
	literal := fmt.Sprint(int64(x))
	switch e {
	case F16, BF16:
		return m.Scalar(F32, x).To(e)
	case F32:
		literal = fmt.Sprintf("0x%08X", math.Float32bits(float32(x)))
	case F64:
		literal = fmt.Sprintf("0x%016X", math.Float64bits(x))
	case Bool:
		literal = fmt.Sprint(x != 0)
	}
	return m.one("constant", Type{Element: e}, fmt.Sprintf("value = dense<%s> : tensor<%s>", literal, e))
}

// Int returns an I32 scalar.
func (m *Module) Int(x int) Value { return m.Scalar(I32, float64(x)) }

// Full returns an array of one number.
func (m *Module) Full(t Type, x float64) Value { return m.Scalar(t.Element, x).Spread(t.Dims) }

// Iota returns the I32s from 0 up to size.
func (m *Module) Iota(size int) Value {
	return m.one("iota", Type{I32, []int{size}}, "iota_dimension = 0 : i64")
}

// Loop passes state through body for each I32 index up to count. Unless the count is a constant, the host waits for a GPU at
// each turn, to learn whether there is another. So a computed count must save more work than those waits cost.
func (m *Module) Loop(count Operand, state []Value, body func(index Value, state []Value) []Value) []Value {
	if constant, ok := count.(int); ok && constant == 1 {
		return body(m.Int(0), state)
	}
	operands := slices.Concat([]Value{m.Int(0)}, state)
	types := typesOf(operands)
	condition := func(p []Value) []Value { return []Value{p[0].Less(count)} }
	step := func(p []Value) []Value { return append([]Value{p[0].Add(1)}, body(p[0], p[1:])...) }
	return m.emit("while", types, operands, "", region{types, condition}, region{types, step})[1:]
}
