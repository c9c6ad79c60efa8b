package hlo

import "fmt"

// An Operand is a Value, which may be a scalar, or an int or a float64 that stands for one.
type Operand any

// operand returns x as an array of that element type, unless it has its own.
func (m *Module) operand(x Operand, e Element) Value {
	switch x := x.(type) {
	case int:
		return m.Scalar(e, float64(x))
	case float64:
		return m.Scalar(e, x)
	}
	return x.(Value)
}

// alike spreads the scalars among values over the shape of the others.
func alike(values ...Value) []Value {
	var dims []int
	for _, v := range values {
		if len(v.Dims) > 0 {
			dims = v.Dims
		}
	}
	for i, v := range values {
		if len(v.Dims) == 0 {
			values[i] = v.Spread(dims)
		}
	}
	return values
}

// Apply applies the elementwise op with that name, such as "tanh" or "xor", to v and any other operand.
func (v Value) Apply(op string, other ...Operand) Value {
	operands := []Value{v}
	for _, x := range other {
		operands = append(operands, v.module.operand(x, v.Element))
	}
	operands = alike(operands...)
	return v.module.one(op, operands[0].Type, "", operands...)
}

// Add returns v + x.
func (v Value) Add(x Operand) Value { return v.Apply("add", x) }

// Sub returns v - x.
func (v Value) Sub(x Operand) Value { return v.Apply("subtract", x) }

// Mul returns v × x.
func (v Value) Mul(x Operand) Value { return v.Apply("multiply", x) }

// Div returns v / x.
func (v Value) Div(x Operand) Value { return v.Apply("divide", x) }

// Max returns the larger of v and x.
func (v Value) Max(x Operand) Value { return v.Apply("maximum", x) }

// Min returns the smaller of v and x.
func (v Value) Min(x Operand) Value { return v.Apply("minimum", x) }

// And returns the bits that both v and x have.
func (v Value) And(x Operand) Value { return v.Apply("and", x) }

// Or returns the bits that v or x has.
func (v Value) Or(x Operand) Value { return v.Apply("or", x) }

// Left shifts v's bits up.
func (v Value) Left(x Operand) Value { return v.Apply("shift_left", x) }

// Right shifts v's bits down, and fills with zeros.
func (v Value) Right(x Operand) Value { return v.Apply("shift_right_logical", x) }

// Exp returns e to the power v.
func (v Value) Exp() Value { return v.Apply("exponential") }

func (v Value) compare(direction string, x Operand) Value {
	operands := alike(v, v.module.operand(x, v.Element))
	attribute := fmt.Sprintf("comparison_direction = #stablehlo<comparison_direction %s>", direction)
	if v.Element == I32 { // without this, StableHLO's folding of constants takes them to be unsigned
		attribute += ", compare_type = #stablehlo<comparison_type SIGNED>"
	}
	return v.module.one("compare", Type{Bool, operands[0].Dims}, attribute, operands...)
}

// Less reports where v < x.
func (v Value) Less(x Operand) Value { return v.compare("LT", x) }

// AtLeast reports where v ≥ x.
func (v Value) AtLeast(x Operand) Value { return v.compare("GE", x) }

// Equal reports where v = x.
func (v Value) Equal(x Operand) Value { return v.compare("EQ", x) }

// Within reports where first ≤ v < end.
func (v Value) Within(first, end Operand) Value { return v.AtLeast(first).And(v.Less(end)) }

// Where returns v where the condition holds, and otherwise x.
func (v Value) Where(condition Value, x Operand) Value {
	operands := alike(condition, v, v.module.operand(x, v.Element))
	return v.module.one("select", operands[1].Type, "", operands...)
}

// To converts v's elements.
func (v Value) To(e Element) Value {
	if e == v.Element {
		return v
	}
	return v.module.one("convert", Type{e, v.Dims}, "", v)
}

// As reads v's bits as another type of their width.
func (v Value) As(e Element) Value { return v.module.one("bitcast_convert", Type{e, v.Dims}, "", v) }

// Erf returns the error function of v, which is an op of StableHLO's client dialect.
func (v Value) Erf() Value {
	result := v.module.newValue(v.Type)
	fmt.Fprintf(&v.module.body, "%s = \"chlo.erf\"(%s) : (%s) -> %[3]s\n", result.name, v.name, typeOf(v))
	return result
}
