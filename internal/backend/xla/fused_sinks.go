package xla

import "github.com/shoal/shoal/internal/backend/xla/hlo"

// addSinks returns the output and logSumExp with sinks, given the kernel's results without. A sink only takes a share of the
// softmax, and so shrinks the output.
func (f *fused) addSinks(out hlo.Value, statistics []hlo.Value) []hlo.Value {
	sinks := f.arg(sinksArg)
	ofKeys := f.Full(sinks.Type, 0)
	for i, d := range f.documents {
		byToken := statistics[i].Transpose(0, 2, 1).Reshape(d.slots*d.length, sinks.Dims[1])
		byToken = byToken.Take(0, d.slot.Mul(d.length).Add(d.position)).Fit(0, f.tokens)
		ofKeys = byToken.Where(d.isMember.Fit(0, f.tokens).Spread(sinks.Dims, 0), ofKeys)
	}
	top := ofKeys.Max(sinks)
	logSums := top.Add(ofKeys.Sub(top).Exp().Add(sinks.Sub(top).Exp()).Apply("log"))
	return []hlo.Value{out.To(hlo.F32).Mul(ofKeys.Sub(logSums).Exp().Spread(out.Dims, 0, 1)), logSums}
}

// throughSinks returns the gradient of the sinks, and dOut shrunk as the output was. Given that and the shrunk output, the
// kernel's gradients are those with sinks.
func (f *fused) throughSinks(dOut hlo.Value) (shrunk, dSinks hlo.Value) {
	wide, minusShare := dOut.To(hlo.F32), f.arg(sinksArg).Sub(f.arg(logSumsArg)).Exp().Apply("negate")
	shrunk = wide.Mul(minusShare.Add(1).Spread(dOut.Dims, 0, 1)).To(dOut.Element)
	return shrunk, wide.Mul(f.arg(outArg).To(hlo.F32)).Sum(2).Mul(minusShare)
}
