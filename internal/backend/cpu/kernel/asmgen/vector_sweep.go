package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// group is the vectors that one turn of a sweep handles.
type group struct {
	v       *isa
	index   reg.Register // of its first element
	vectors int
	tail    *tail // set only in a last group of one vector
}

// sweep emits loops that run body on all n elements: in groups of unroll vectors, then a vector at a time, then
// under a mask. Body thus does the same arithmetic on every element, wherever the range ends.
func (v *isa) sweep(n reg.Register, unroll int, body func(g group)) {
	index, limit := GP64(), GP64()
	XORQ(index, index)
	loop := func(vectors int) {
		again, test := v.label("sweep"), v.label("test")
		LEAQ(Mem{Base: n, Disp: -vectors * v.lanes}, limit)
		JMP(LabelRef(test))
		Label(again)
		body(group{v, index, vectors, nil})
		ADDQ(U32(vectors*v.lanes), index)
		Label(test)
		CMPQ(index, limit)
		JLE(LabelRef(again))
	}
	if unroll > 1 {
		loop(unroll)
	}
	loop(1)
	done := v.label("swept")
	MOVQ(n, limit)
	SUBQ(index, limit)
	JE(LabelRef(done))
	body(group{v, index, 1, v.tail(limit)})
	Label(done)
}

func (g group) address(d dtype, base reg.Register, vector int) Mem {
	return Mem{Base: base, Index: g.index, Scale: uint8(d.size()), Disp: vector * g.v.lanes * d.size()}
}

// load returns one of the group's vectors in the array at base.
func (g group) load(d dtype, base reg.Register, vector int) reg.VecVirtual {
	return g.v.load(d, g.address(d, base, vector), g.tail)
}

// store writes one of the group's vectors in the array at base.
func (g group) store(d dtype, x, base reg.Register, vector int) {
	g.v.store(d, x, g.address(d, base, vector), g.tail)
}

// argument returns a general register that holds a pointer or integer parameter.
func argument(name string) reg.Register { return Load(Param(name), GP64()) }

// accumulators returns count registers that start as initial.
func (v *isa) accumulators(count int, initial float32) []reg.VecVirtual {
	all := make([]reg.VecVirtual, count)
	for i := range all {
		all[i] = v.copy(v.constant(initial))
	}
	return all
}

// returnFolded folds all lanes of all accumulators into the float32 result of that number.
func (v *isa) returnFolded(instruction func(...Op), all []reg.VecVirtual, result int) {
	for _, other := range all[1:] {
		instruction(other, all[0], all[0])
	}
	v.reduce(instruction, all[0])
	VMOVSS(all[0].AsX(), address(ReturnIndex(result))) // avo's Store would mix in an SSE instruction
}
