package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/shoal/shoal/internal/backend/cpu/kernel/asmgen/arm64"
)

// tail selects the first lanes of a vector. A nil *tail selects them all.
type tail struct {
	count reg.Register
	mask  reg.Register
}

// tail selects the first count lanes, from none to all. The 64-bit register count must
// keep its value while the tail is in use.
func (v *isa) tail(count reg.Register) *tail {
	return &tail{count, v.greaterInt(v.broadcastInt(count), v.iota())}
}

// load returns a vector of elements widened to float32. Lanes outside t are zero, and
// their memory is not touched. With a tail it may change the flags.
func (v *isa) load(d dtype, from Mem, t *tail) reg.VecVirtual {
	x := v.vec()
	if d == f32 {
		switch {
		case t == nil:
			VMOVUPS(from, x)
		case v.avx512():
			VMOVUPS_Z(from, t.mask, x)
		default:
			VMASKMOVPS(from, t.mask, x)
		}
		return x
	}
	var words Op = from
	if t != nil {
		words = v.loadWords(from, t)
	}
	switch {
	case d == f16:
		VCVTPH2PS(words, x)
	case v.neon():
		arm64.WidenHigh(words, x)
	default:
		VPMOVZXWD(words, x)
		VPSLLD(U8(16), x, x)
	}
	return x
}

// store rounds the lanes of x that t selects into memory, and leaves x as it was.
// With a tail it may change the flags.
func (v *isa) store(d dtype, x reg.Register, to Mem, t *tail) {
	switch {
	case d != f32:
		v.storeWords(v.narrow(d, x), to, t)
	case t == nil:
		VMOVUPS(x, to)
	case v.avx512():
		VMOVUPS(x, t.mask, to)
	default:
		VMASKMOVPS(x, t.mask, to)
	}
}

// round replaces each float32 in x with the nearest value of type d, ties to even.
func (v *isa) round(d dtype, x reg.Register) {
	switch d {
	case bf16:
		VANDPS(v.bits(0xffff0000), v.roundHighWords(x), x)
	case f16:
		VCVTPH2PS(v.narrow(f16, x), x)
	}
}

// roundHighWords returns x with the nearest bfloat16 in the high half of each lane.
func (v *isa) roundHighWords(x reg.Register) reg.VecVirtual {
	rounded := v.vec()
	VPSRLD(U8(16), x, rounded)
	VANDPS(v.bits(1), rounded, rounded)
	VPADDD(v.bits(0x7fff), rounded, rounded)
	VPADDD(x, rounded, rounded)
	// The carry could turn a NaN into a number, so a NaN is only made quiet.
	isNaN := v.compare(x, unordered, x)
	if v.avx512() {
		VORPS(v.bits(1<<22), x, isNaN, rounded)
	} else {
		quiet := v.vec()
		VORPS(v.bits(1<<22), x, quiet)
		v.blend(isNaN, quiet, rounded, rounded)
	}
	return rounded
}

// halfVec returns a register that holds one 16-bit word for each lane.
func (v *isa) halfVec() reg.VecVirtual {
	if v.avx512() {
		return YMM()
	}
	return XMM()
}

// narrow returns x rounded to a 16-bit type, in a half-width register.
func (v *isa) narrow(d dtype, x reg.Register) reg.VecVirtual {
	words := v.halfVec()
	if d == f16 {
		const nearestEven = 0
		VCVTPS2PH(U8(nearestEven), x, words)
		return words
	}
	wide := v.roundHighWords(x)
	if v.neon() {
		arm64.NarrowHigh(wide, words)
		return words
	}
	VPSRLD(U8(16), wide, wide)
	if v.avx512() {
		VPMOVDW(wide, words)
	} else {
		VEXTRACTI128(U8(1), wide, words)
		VPACKUSDW(words, wide.AsX(), words)
	}
	return words
}

// AVX2 and NEON cannot mask 16-bit accesses, so their tails shift words through the register one by one.

func (v *isa) loadWords(from Mem, t *tail) reg.VecVirtual {
	words := v.halfVec()
	if v.avx512() {
		VMOVDQU16_Z(from, t.mask, words)
		return words
	}
	VPXOR(words, words, words)
	at := GP64()
	LEAQ(from, at)
	LEAQ(Mem{Base: at, Index: t.count, Scale: 2}, at)
	v.repeat(t.count, func() {
		SUBQ(U8(2), at)
		VPSLLDQ(U8(2), words, words)
		VPINSRW(U8(0), Mem{Base: at}, words, words)
	})
	return words
}

// storeWords may overwrite words.
func (v *isa) storeWords(words reg.Register, to Mem, t *tail) {
	switch {
	case t == nil && v.neon():
		VMOVQ(words, to)
	case t == nil:
		VMOVUPS(words, to)
	case v.avx512():
		VMOVDQU16(words, t.mask, to)
	default:
		at := GP64()
		LEAQ(to, at)
		v.repeat(t.count, func() {
			VPEXTRW(U8(0), words, Mem{Base: at})
			VPSRLDQ(U8(2), words, words)
			ADDQ(U8(2), at)
		})
	}
}

// repeat runs body count times, which may be none. Count is a 64-bit register or memory.
func (v *isa) repeat(count Op, body func()) {
	again, done, left := v.label("repeat"), v.label("repeated"), GP64()
	MOVQ(count, left)
	TESTQ(left, left)
	JLE(LabelRef(done))
	Label(again)
	body()
	DECQ(left)
	JNE(LabelRef(again))
	Label(done)
}

// whileRoom runs body and adds step to index for as long as index+step <= limit.
func (v *isa) whileRoom(index reg.Register, step int, limit Op, body func()) {
	again, done, next := v.label("while"), v.label("done"), GP64()
	Label(again)
	LEAQ(Mem{Base: index, Disp: step}, next)
	CMPQ(next, limit)
	JG(LabelRef(done))
	body()
	ADDQ(U32(step), index)
	JMP(LabelRef(again))
	Label(done)
}
