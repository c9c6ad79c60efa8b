package arm64

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These stand for instructions that x86 lacks.
const (
	widenHigh  = "WIDENHIGH"
	narrowHigh = "NARROWHIGH"
	lookUp     = "LOOKUP"
)

func record(opcode string, from operand.Op, to reg.Register) {
	build.Instruction(&ir.Instruction{
		Opcode: opcode, Operands: []operand.Op{from, to}, Inputs: []operand.Op{from}, Outputs: []operand.Op{to},
	})
}

// WidenHigh puts four 16-bit words in the high halves of the lanes of to.
func WidenHigh(words operand.Op, to reg.Register) { record(widenHigh, words, to) }

// NarrowHigh is the inverse of WidenHigh.
func NarrowHigh(from, words reg.Register) { record(narrowHigh, from, words) }

// TableRegisters returns the four registers that LookUp reads, which the instruction needs to be neighbours.
func TableRegisters() []reg.Register { return []reg.Register{reg.X28, reg.X29, reg.X30, reg.X31} }

// LookUp sets each byte of to to that byte of the table which the same byte of offsets selects.
func LookUp(offsets, to reg.Register) { record(lookUp, offsets, to) }
