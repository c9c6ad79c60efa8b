package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// blockSize is tensor.BlockSize.
const blockSize = 64

// minifloat is an 8-bit float format. Package quant defines them, and explains the arithmetic.
type minifloat struct {
	name   string
	signed bool
}

const droppedBits = 20

// top returns the code of the largest magnitude.
func (f minifloat) top() uint32 {
	if f.signed {
		return 0x7f
	}
	return 0xff
}

// bias returns the difference between the top bits of a float32 and its code.
func (f minifloat) bias() uint32 { return 128<<3 - 1 - f.top() }

func quantizeFamily(v *isa) {
	for _, f := range []minifloat{{"E4M3", true}, {"UE5M3", false}} {
		v.blocksRoutine("encode"+f.name, func(values, codes, scale Mem) { v.encodeBlock(f, values, codes, scale) })
		v.blocksRoutine("decode"+f.name, func(values, codes, scale Mem) { v.decodeBlock(f, values, codes, scale) })
	}
	for _, rounded := range dtypes() {
		for _, f := range []codeFormat{{nibbles, rounded}, {int8Codes, rounded}, {fp8Codes, rounded}} {
			expand(v, f)
			expandTransposed(v, f)
		}
	}
}

// blocksRoutine emits a kernel.blocksFunc for one-byte codes.
func (v *isa) blocksRoutine(name string, block func(values, codes, scale Mem)) {
	v.function(name, "func(values []float32, codes []byte, scales []float32)")
	values, codes := Load(Param("values").Base(), GP64()), Load(Param("codes").Base(), GP64())
	scale := Load(Param("scales").Base(), GP64())
	v.repeat(address(Param("scales").Len()), func() {
		block(Mem{Base: values}, Mem{Base: codes}, Mem{Base: scale})
		ADDQ(U32(4*blockSize), values)
		ADDQ(U8(blockSize), codes)
		ADDQ(U8(4), scale)
	})
	v.ret()
}

func (v *isa) encodeBlock(f minifloat, values, codes, scale Mem) {
	const exponent, leastNormal = 0x7f800000, 1 << 23
	largest, factor := v.copy(v.bits(leastNormal)), v.copy(v.bits(exponent))
	for i := 0; i < blockSize; i += v.lanes {
		power := v.vec()
		VANDPS(values.Offset(4*i), factor, power)
		VPMAXSD(power, largest, largest)
	}
	v.reduce(VPMAXSD, largest)
	VMOVSS(largest.AsX(), scale)
	VPSUBD(largest, factor, factor)
	for i := 0; i < blockSize; i += v.bytes() {
		var four [4]reg.Register
		for j := range four {
			four[j] = v.encode(f, v.copy(values.Offset(4*(i+j*v.lanes))), factor)
		}
		VMOVUPS(v.lowBytes(four), codes.Offset(i))
	}
}

// encode returns the code of each lane of x, and overwrites x.
func (v *isa) encode(f minifloat, x, factor reg.Register) reg.Register {
	const doubled, half = 8, 1 << (droppedBits - 1)
	code := v.vec()
	VMULPS(factor, x, code)
	VANDPS(v.bits(^signBit), code, code)
	VPSUBD(v.bits((f.bias()+doubled)<<droppedBits-half), code, code)
	VPSRAD(U8(droppedBits), code, code)
	VPMINSD(v.bits(f.top()), code, code)
	if !f.signed {
		VPMAXSD(v.bits(1), code, code)
		v.keep(v.compare(x, greater, v.bits(0)), code)
		return code
	}
	VPMAXSD(v.bits(0), code, code)
	VPSRLD(U8(24), x, x)
	VANDPS(v.bits(0x80), x, x)
	VORPS(x, code, code)
	return code
}

// lowBytes returns the lanes of four vectors, each below 256, as one vector of bytes.
func (v *isa) lowBytes(x [4]reg.Register) reg.Register {
	VPACKUSDW(x[1], x[0], x[0])
	VPACKUSDW(x[3], x[2], x[2])
	VPACKUSWB(x[2], x[0], x[0])
	if v.neon() {
		return x[0]
	}
	// Those instructions work within each 128 bits, and so interleave the vectors.
	pieces := v.lanes / 4
	order := v.table(fmt.Sprint("deinterleave", v.lanes), v.lanes, func(i int) uint32 {
		return uint32(i%pieces*4 + i/pieces)
	})
	VPERMD(x[0], v.copy(order), x[0])
	return x[0]
}

func (v *isa) decodeBlock(f minifloat, values, codes, scale Mem) {
	factor := v.broadcast(scale)
	for i := 0; i < blockSize; i += v.lanes {
		code, x := v.vec(), v.vec()
		VPMOVZXBD(codes.Offset(i), code)
		VANDPS(v.bits(f.top()), code, x)
		nonzero := v.greaterInt(x, v.bits(0))
		VPADDD(v.bits(f.bias()), x, x)
		VPSLLD(U8(droppedBits), x, x)
		v.keep(nonzero, x)
		if f.signed {
			VPSLLD(U8(24), code, code)
			VANDPS(v.bits(signBit), code, code)
			VORPS(code, x, x)
		}
		VMULPS(factor, x, x)
		VMOVUPS(x, values.Offset(4*i))
	}
}
