package ir

// Softplus returns log(1 + exp(x)) as max(x, 0) + log(1 + e), where e = exp(-|x|). Adding 1 would round a small e away, so
// the logarithm is the series of 2 atanh(e / (2 + e)), whose argument is at most 1/3.
func (b *Builder) Softplus(x *Value) *Value {
	const lastPower = 15 // the next term is below float32's precision
	negative := b.Apply(Less, x, b.Scalar(0))
	e := b.Apply(Exp, b.Apply(Select, negative, x, b.Apply(Neg, x)))
	z := b.Apply(Div, e, b.Apply(Add, e, b.Scalar(2)))
	square, series := b.Apply(Mul, z, z), b.Scalar(2.0/lastPower)
	for power := lastPower - 2; power > 0; power -= 2 {
		series = b.Apply(Add, b.Apply(Mul, series, square), b.Scalar(2/float64(power)))
	}
	return b.Apply(Add, b.Apply(Select, negative, b.Scalar(0), x), b.Apply(Mul, z, series))
}
