package arm64

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
)

// conditions has the arm64 names of the tests in x86's jumps and conditional moves.
var conditions = map[string]string{
	"E": "EQ", "EQ": "EQ", "Z": "EQ", "NE": "NE", "NZ": "NE", "L": "LT", "LT": "LT", "LE": "LE", "G": "GT", "GT": "GT",
	"GE": "GE", "A": "HI", "AE": "HS", "B": "LO", "BE": "LS",
}

// arithmetic has the instructions that change their last operand by their first.
var arithmetic = map[string]string{
	"ADDQ": "ADD", "SUBQ": "SUB", "ANDQ": "AND", "ORQ": "ORR", "XORQ": "EOR", "IMULQ": "MUL",
	"SHLQ": "LSL", "SHRQ": "LSR", "SARQ": "ASR",
}

// condition returns what a node tests, if it is a conditional jump or move.
func condition(node ir.Node) (string, bool) {
	if i, ok := node.(*ir.Instruction); ok {
		for _, prefix := range []string{"J", "CMOVQ"} {
			if name, found := strings.CutPrefix(i.Opcode, prefix); found && conditions[name] != "" {
				return conditions[name], true
			}
		}
	}
	return "", false
}

// followsItsFlags reports whether a test comes straight after an instruction that sets the flags as x86 would.
func followsItsFlags(test string, before []ir.Node) bool {
	setters := []string{"CMPQ", "SUBQ", "TESTQ", "ADDQ", "ANDQ", "INCQ", "DECQ"}
	if slices.Contains([]string{"HI", "HS", "LO", "LS"}, test) {
		setters = setters[:2]
	}
	for _, node := range slices.Backward(before) {
		if _, isTest := condition(node); !isTest {
			i, ok := node.(*ir.Instruction)
			return ok && slices.Contains(setters, i.Opcode)
		}
	}
	return false
}

// integer lowers an instruction on general registers, if it is one. Before and after are the nodes around it.
func (l *lowering) integer(i *ir.Instruction, before, after []ir.Node) bool {
	ops := i.Operands
	if test, ok := condition(i); ok {
		if i.IsBranch {
			l.jump("B"+test, i)
		} else {
			l.emit("CSEL %s, %s, R%s, R%s", test, l.inRegister(ops[0], scratch), l.reads(ops[1]), l.writes(ops[1]))
		}
		return followsItsFlags(test, before)
	}
	flags := ""
	if len(after) > 0 {
		if _, tested := condition(after[0]); tested {
			flags = "S"
		}
	}
	switch name := arithmetic[i.Opcode]; {
	case i.Opcode == "XORQ" && ops[0] == ops[1]:
		l.emit("MOVD ZR, R%s", l.writes(ops[0]))
	case name != "" && len(ops) == 2 && !operand.IsMem(ops[1]):
		l.emit("%s%s %s, R%s", name, flags, l.value(ops[0]), l.modifies(ops[1]))
	case i.Opcode == "INCQ" && !operand.IsMem(ops[0]):
		l.emit("ADD%s $1, R%s", flags, l.modifies(ops[0]))
	case i.Opcode == "DECQ" && !operand.IsMem(ops[0]):
		l.emit("SUB%s $1, R%s", flags, l.modifies(ops[0]))
	default:
		return l.otherInteger(i)
	}
	return true
}

func (l *lowering) otherInteger(i *ir.Instruction) bool {
	switch ops := i.Operands; i.Opcode {
	case "MOVQ":
		switch {
		case operand.IsMem(ops[1]):
			l.emit("MOVD %s, %s", l.inRegister(ops[0], scratch), l.memory(ops[1]))
		case operand.IsMem(ops[0]):
			l.emit("MOVD %s, R%s", l.memory(ops[0]), l.writes(ops[1]))
		default:
			l.emit("MOVD %s, R%s", l.value(ops[0]), l.writes(ops[1]))
		}
	case "LEAQ":
		if m := ops[0].(operand.Mem); m.Index != nil && m.Disp == 0 {
			l.emit("ADD %s, R%s, R%s", l.scaledIndex(m), l.reads(m.Base), l.writes(ops[1]))
		} else {
			base, displacement := l.locate(m)
			l.emit("ADD $%d, %s, R%s", displacement, base, l.writes(ops[1]))
		}
	case "IMUL3Q":
		l.emit("MUL %s, %s, R%s", l.inRegister(ops[0], scratch), l.inRegister(ops[1], pointer), l.writes(ops[2]))
	case "CMPQ":
		l.emit("CMP %s, %s", l.value(ops[1]), l.inRegister(ops[0], pointer))
	case "TESTQ":
		l.emit("TST %s, %s", l.value(ops[0]), l.inRegister(ops[1], pointer))
	case "PREFETCHT0":
		l.emit("PRFM %s, PLDL1KEEP", l.memory(ops[0]))
	case "PREFETCHT1":
		l.emit("PRFM %s, PLDL2KEEP", l.memory(ops[0]))
	case "JMP":
		l.jump("B", i)
	case "RET":
		l.emit("RET").IsTerminal = true
	default:
		return false
	}
	return true
}

func (l *lowering) jump(name string, original *ir.Instruction) {
	i := l.emit("%s %s", name, original.Operands[0].Asm())
	i.Operands, i.IsBranch, i.IsConditional = original.Operands, true, original.IsConditional
}

// value returns an operand as an immediate or a register, having loaded it into scratch if it is in memory.
func (l *lowering) value(op operand.Op) string {
	if _, ok := op.(operand.Constant); ok {
		return fmt.Sprintf("$%d", immediate(op))
	}
	return l.inRegister(op, scratch)
}

// inRegister returns the register that holds an operand, which is spare if it was in none.
func (l *lowering) inRegister(op operand.Op, spare string) string {
	switch op.(type) {
	case operand.Constant:
		l.emit("MOVD $%d, %s", immediate(op), spare)
	case operand.Mem:
		l.emit("MOVD %s, %s", l.memory(op), spare)
	default:
		return "R" + l.reads(op)
	}
	return spare
}

func immediate(op operand.Op) int {
	n, err := strconv.ParseInt(strings.TrimPrefix(op.Asm(), "$"), 0, 64)
	if err != nil {
		panic(err)
	}
	return int(n)
}
