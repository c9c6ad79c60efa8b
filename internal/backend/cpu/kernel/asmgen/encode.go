package main

import (
	"fmt"
	"regexp"
	"strconv"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Neither avo nor Go's assembler knows AVX512_BF16. Its instructions go through avo's register allocation by name,
// and are then spelled out in bytes.

// dotPairs adds to each lane of sum the product of the high halves of a and b, and then that of the low halves.
func dotPairs(a, b, sum reg.Register) { emitUnknown("VDPBF16PS", a, b, sum, sum) }

// narrowTwo fills the low and the high half of dst with two vectors rounded to bfloat16.
func narrowTwo(low, high, dst reg.Register) { emitUnknown("VCVTNE2PS2BF16", low, high, dst) }

func emitUnknown(opcode string, a, b, dst reg.Register, alsoRead ...operand.Op) {
	build.Instruction(&ir.Instruction{
		Opcode: opcode, ISA: []string{"AVX512BF16"}, Operands: []operand.Op{a, b, dst},
		Inputs: append([]operand.Op{a, b}, alsoRead...), Outputs: []operand.Op{dst},
	})
}

// encodeUnknown returns assembly with those instructions in their EVEX encoding.
func encodeUnknown(text []byte) []byte {
	encodings := map[string]struct{ prefix, opcode int }{"VDPBF16PS": {0b10, 0x52}, "VCVTNE2PS2BF16": {0b11, 0x72}}
	pattern := regexp.MustCompile(`(VDPBF16PS|VCVTNE2PS2BF16) +Z(\d+), Z(\d+), Z(\d+)`)
	return pattern.ReplaceAllFunc(text, func(line []byte) []byte {
		parts := pattern.FindStringSubmatch(string(line))
		var numbers [3]int
		for i := range numbers {
			numbers[i], _ = strconv.Atoi(parts[2+i]) // The pattern admits only digits.
		}
		rm, second, dst, e := numbers[0], numbers[1], numbers[2], encodings[parts[1]]
		// The prefix holds the high bits of the registers' numbers, inverted.
		not := func(register, bit int) int { return ^register >> bit & 1 }
		const escape, map0F38, width512 = 0x62, 0b010, 0b10 << 5
		p0 := not(dst, 3)<<7 | not(rm, 4)<<6 | not(rm, 3)<<5 | not(dst, 4)<<4 | map0F38
		p1 := (^second&15)<<3 | 1<<2 | e.prefix
		p2 := width512 | not(second, 4)<<3
		modRM := 0b11<<6 | (dst&7)<<3 | rm&7
		return fmt.Appendf(nil, "LONG $0x%02x%02x%02x%02x; WORD $0x%02x%02x // %s", p2, p1, p0, escape, modRM, e.opcode, line)
	})
}
