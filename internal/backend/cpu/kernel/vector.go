package kernel

import (
	"unsafe"

	"github.com/shoal/shoal/tensor"
)

// VectorOp is an elementwise operation on 32-bit lanes. Arithmetic is IEEE-exact and never contracted, so a
// chain of ops gives the same bits in one Loop as in several. Special values follow PyTorch.
type VectorOp uint8

// The operations, on arguments a, b and c.
const (
	OpConst VectorOp = iota // LoopStep.Bits

	OpNeg
	OpAbs
	OpSign // 0 for a NaN
	OpSqrt
	OpExp
	OpLog
	OpSin
	OpCos
	OpTanh
	OpErf
	OpSigmoid
	OpSilu
	OpGelu
	OpGeluTanh
	OpRoundBFloat16 // rounds, and stays a float32
	OpRoundFloat16  // rounds, and stays a float32
	OpIntToFloat    // of a signed integer
	OpUniform       // Uniform(a)

	OpSiluGrad     // b * silu'(a)
	OpGeluGrad     // b * gelu'(a)
	OpGeluTanhGrad // the same, of the tanh approximation
	OpAdd
	OpSub
	OpMul
	OpDiv
	OpMaximum // NaN if either is
	OpMinimum // NaN if either is
	OpLess    // 1 or 0
	OpEqual   // 1 or 0
	OpIntAdd  // wraps around
	OpIntSub  // wraps around
	OpHash    // Hash(a, b)
	// OpRoundRandom rounds a away from zero with the probability that the dropped bits give, if b is random:
	// (a + b&mask) &^ mask on the bits, where LoopStep.Bits masks the low bits of the mantissa. A NaN stays one.
	OpRoundRandom

	OpSelect // b if a is not zero, otherwise c

	// NewLoop merges a product into its only use. The product is still rounded.
	opMulAdd     // a*b + c
	opMulSub     // a*b - c
	opMulSubFrom // c - a*b

	vectorOpCount
)

// Arity returns the number of arguments that op takes.
func (op VectorOp) Arity() int {
	switch {
	case op == OpConst:
		return 0
	case op < OpSiluGrad:
		return 1
	case op < OpSelect:
		return 2
	}
	return 3
}

// splatLanes is the length of a splat: a run of equal lanes that stands for a scalar.
const splatLanes = 32

// A vectorFunc computes dst[i] = f(a[i], b[i], c[i]) for i below n; dst may be one of the arguments. Bits 0 to 2
// of splats mark the arguments that are splats. On its way the routine may prefetch from the address ahead, moving
// on by aheadStep bytes for every 16 elements.
type vectorFunc func(dst, a, b, c *byte, n int, splats uint, ahead uintptr, aheadStep int)

// dtypeCount is the length of a table indexed by tensor.DType.
const dtypeCount = tensor.Int32 + 1

// vectorRoutines are the elementwise routines and reductions of one level.
type vectorRoutines struct {
	vectorOps [vectorOpCount]vectorFunc
	toLanes   [dtypeCount]vectorFunc // widens from the type; a copy for those of 32 bits
	fromLanes [dtypeCount]vectorFunc // rounds to the type; likewise
	splat     vectorFunc             // dst[i] = a[0]

	// moments returns the sum and the sum of squares of n elements, accumulated in float64.
	moments [dtypeCount]func(x *byte, n int) (sum, squares float64)
}

// apply runs f on n elements, without splats or prefetching.
func (f vectorFunc) apply(dst, a, b *byte, n int) {
	f(dst, a, b, a, n, 0, uintptr(unsafe.Pointer(a)), 0)
}

// firstByte returns the address of x's first element.
func firstByte(x []float32) *byte { return (*byte)(unsafe.Pointer(unsafe.SliceData(x))) }

// elementsAt views n elements at p.
func elementsAt[T float32 | uint16](p *byte, n int) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(p)), n)
}

// span returns the address of element start of x, having checked that n elements, at least one, follow.
func (x Buf) span(start, n int) *byte {
	size := x.DType.Size()
	_ = x.Data[(start+n)*size-1]
	return &x.Data[start*size]
}

// rowBuffer returns where to compute the elements of x from start on: in x itself if it is float32, otherwise in
// spare, whose length sets their number.
func rowBuffer(x Buf, start int, spare []float32) []float32 {
	if x.DType == tensor.Float32 {
		return elementsAt[float32](x.span(start, len(spare)), len(spare))
	}
	return spare
}

// loadRow returns len(spare) elements of x from start on as float32, widened into spare if need be.
func (s *Set) loadRow(x Buf, start int, spare []float32) []float32 {
	row := rowBuffer(x, start, spare)
	if src := x.span(start, len(row)); src != firstByte(row) {
		s.toLanes[x.DType].apply(firstByte(row), src, src, len(row))
	}
	return row
}

// storeRow rounds row into x from element start on, unless it is there already.
func (s *Set) storeRow(x Buf, start int, row []float32) {
	if dst, src := x.span(start, len(row)), firstByte(row); dst != src {
		s.fromLanes[x.DType].apply(dst, src, src, len(row))
	}
}

// addRows sets dst to a + b.
func (s *Set) addRows(dst, a, b []float32) {
	s.vectorOps[OpAdd].apply(firstByte(dst), firstByte(a[:len(dst)]), firstByte(b[:len(dst)]), len(dst))
}

// roundingOp returns the op that rounds to dtype, if dtype is a 16-bit type.
func roundingOp(dtype tensor.DType) (op VectorOp, ok bool) {
	if dtype == tensor.BFloat16 {
		return OpRoundBFloat16, true
	}
	return OpRoundFloat16, dtype == tensor.Float16
}
