package arm64

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// form is an arm64 instruction, and the lanes that it works on.
type form struct{ name, lanes string }

// binaryForms has the instructions of two sources whose operands stand in the same order on both machines.
var binaryForms = map[string]form{
	"VADDPS": {"VFADD", "S4"}, "VSUBPS": {"VFSUB", "S4"}, "VMULPS": {"VFMUL", "S4"}, "VDIVPS": {"VFDIV", "S4"},
	"VMAXPS": {"VFMAX", "S4"}, "VMINPS": {"VFMIN", "S4"}, "VADDPD": {"VFADD", "D2"}, "VHADDPD": {"VFADDP", "D2"},
	"VANDPS": {"VAND", "B16"}, "VORPS": {"VORR", "B16"}, "VXORPS": {"VEOR", "B16"}, "VPXOR": {"VEOR", "B16"},
	"VPADDD": {"VADD", "S4"}, "VPSUBD": {"VSUB", "S4"}, "VPMULLD": {"VMUL", "S4"},
	"VPMAXSD": {"VSMAX", "S4"}, "VPMINSD": {"VSMIN", "S4"}, "VPCMPGTD": {"VCMGT", "S4"},
	"VUNPCKLPS": {"VZIP1", "S4"}, "VUNPCKHPS": {"VZIP2", "S4"}, "VUNPCKLPD": {"VZIP1", "D2"}, "VUNPCKHPD": {"VZIP2", "D2"},
}

// accumulatingForms has those that also read their result.
var accumulatingForms = map[string]form{
	"VFMADD231PS": {"VFMLA", "S4"}, "VFNMADD231PS": {"VFMLS", "S4"}, "VFMADD231PD": {"VFMLA", "D2"},
}

// unaryForms has the texts of the instructions of one source, and how much of that source they load.
var unaryForms = map[string]struct{ load, text string }{
	"VSQRTPS":      {"FMOVQ", "VFSQRT V%s.S4, V%s.S4"},
	"VCVTDQ2PS":    {"FMOVQ", "VSCVTF V%s.S4, V%s.S4"},
	"VCVTPS2PD":    {"FMOVD", "VFCVTL V%s.S2, V%s.D2"},
	"VCVTPH2PS":    {"FMOVD", "VFCVTL V%s.H4, V%s.S4"},
	"VPBROADCASTD": {"FMOVS", "VDUP V%s.S[0], V%s.S4"},
	widenHigh:      {"FMOVD", "VSHLL $16, V%s.H4, V%s.S4"},
	narrowHigh:     {"FMOVQ", "VSHRN $16, V%s.S4, V%s.H4"},
}

var shiftForms = map[string]string{"VPSLLD": "VSHL", "VPSRLD": "VUSHR", "VPSRAD": "VSSHR"}

// vector lowers an instruction on vectors, if it is one.
func (l *lowering) vector(i *ir.Instruction) bool {
	ops := i.Operands
	if f, ok := binaryForms[i.Opcode]; ok {
		if f.name == "VEOR" && ops[0] == ops[1] {
			l.zero(ops[2])
		} else {
			l.three(f, l.source(ops[0]), l.reads(ops[1]), l.writes(ops[2]))
		}
	} else if f, ok := accumulatingForms[i.Opcode]; ok {
		if l.factors[ops[1].(reg.Register).ID()] {
			l.emit("VFMLA V%s.S[0], V%s.S4, V%s.S4", l.reads(ops[1]), l.source(ops[0]), l.modifies(ops[2]))
		} else {
			l.three(f, l.source(ops[0]), l.reads(ops[1]), l.modifies(ops[2]))
		}
	} else if f, ok := unaryForms[i.Opcode]; ok {
		l.emit(f.text, l.partialSource(f.load, ops[0]), l.writes(ops[1]))
	} else if name, ok := shiftForms[i.Opcode]; ok && operand.IsIMM8(ops[0]) {
		l.emit("%s $%d, V%s.S4, V%s.S4", name, immediate(ops[0]), l.source(ops[1]), l.writes(ops[2]))
	} else {
		return l.arithmetic(i) || l.transfer(i) || l.shuffle(i)
	}
	return true
}

func (l *lowering) three(f form, b, a, result string) {
	l.emit("%s V%s.%[5]s, V%[3]s.%[5]s, V%[4]s.%[5]s", f.name, b, a, result, f.lanes)
}

func (l *lowering) zero(x operand.Op) { l.emit("VMOVI $0, V%s.B16", l.writes(x)) }

// arithmetic has the computations that take more than a change of name.
func (l *lowering) arithmetic(i *ir.Instruction) bool {
	switch ops := i.Operands; i.Opcode {
	case "VFMADD213PS":
		l.multiplyAdd("VFMLA", ops[1], ops[2], ops[0], false, ops[2])
	case "VFNMADD213PS":
		l.multiplyAdd("VFMLS", ops[1], ops[2], ops[0], false, ops[2])
	case "VFMSUB213PS":
		l.multiplyAdd("VFMLA", ops[1], ops[2], ops[0], true, ops[2])
	case "VFMSUB231PS":
		l.multiplyAdd("VFMLA", ops[0], ops[1], ops[2], true, ops[2])
	case "VADDSS":
		l.emit("FADDS F%s, F%s, F%s", l.partialSource("FMOVS", ops[0]), l.reads(ops[1]), l.writes(ops[2]))
	case "VANDNPS":
		l.three(form{"VBIC", "B16"}, l.reads(ops[1]), l.source(ops[0]), l.writes(ops[2]))
	case "VPSRLVD":
		left := build.XMM()
		l.emit("VNEG V%s.S4, V%s.S4", l.source(ops[0]), l.writes(left))
		l.three(form{"VUSHL", "S4"}, l.reads(left), l.reads(ops[1]), l.writes(ops[2]))
	case "VCMPPS":
		return l.compare(immediate(ops[0]), l.reads(ops[2]), l.source(ops[1]), ops[3])
	case "VBLENDVPS":
		l.blend(ops[0], ops[1], ops[2], ops[3])
	default:
		return false
	}
	return true
}

// multiplyAdd sets dst to addend, negated or not, plus or minus the product of a and b.
func (l *lowering) multiplyAdd(name string, a, b, addend operand.Op, negated bool, dst operand.Op) {
	sum := build.XMM()
	if negated {
		l.emit("VFNEG V%s.S4, V%s.S4", l.source(addend), l.writes(sum))
	} else {
		l.move(addend, sum)
	}
	l.three(form{name, "S4"}, l.source(a), l.reads(b), l.modifies(sum))
	l.assign(dst, sum)
}

func (l *lowering) compare(predicate int, a, b string, mask operand.Op) bool {
	// Bit 4 only chooses whether a NaN signals, and bit 2 negates the test.
	const signalling, negated = 0x10, 0x04
	predicate &^= signalling
	switch predicate {
	case 0x00, 0x04:
		l.three(form{"VFCMEQ", "S4"}, a, b, l.writes(mask))
	case 0x01, 0x05: // less
		l.three(form{"VFCMGT", "S4"}, a, b, l.writes(mask))
	case 0x02, 0x06: // less or equal
		l.three(form{"VFCMGE", "S4"}, a, b, l.writes(mask))
	case 0x0d:
		l.three(form{"VFCMGE", "S4"}, b, a, l.writes(mask))
		return true
	case 0x0e:
		l.three(form{"VFCMGT", "S4"}, b, a, l.writes(mask))
		return true
	case 0x03: // unordered
		if a != b {
			return false
		}
		return l.compare(negated, a, a, mask)
	default:
		return false
	}
	if predicate&negated != 0 {
		l.emit("VNOT V%s.B16, V%s.B16", l.reads(mask), l.writes(mask))
	}
	return true
}

func (l *lowering) blend(mask, ifSet, otherwise, dst operand.Op) {
	switch dst {
	case otherwise:
		l.three(form{"VBIT", "B16"}, l.reads(mask), l.source(ifSet), l.modifies(dst))
	case ifSet:
		l.three(form{"VBIF", "B16"}, l.reads(mask), l.reads(otherwise), l.modifies(dst))
	default:
		x := build.XMM()
		l.move(ifSet, x)
		l.blend(mask, x, otherwise, x)
		l.assign(dst, x)
	}
}

// transfer has the loads and stores.
func (l *lowering) transfer(i *ir.Instruction) bool {
	switch ops := i.Operands; i.Opcode {
	case "VZEROUPPER":
	case "VMOVUPS", "VMOVAPS":
		l.move(ops[0], ops[1])
	case "VMASKMOVPS":
		l.maskedMove(ops[0], ops[1], ops[2])
	case "VMOVSS":
		return l.storeLow("FMOVS", ops)
	case "VMOVSD":
		return l.storeLow("FMOVD", ops)
	case "VMOVQ":
		if !operand.IsR64(ops[0]) {
			return l.storeLow("FMOVD", ops)
		}
		l.emit("FMOVD R%s, F%s", l.reads(ops[0]), l.writes(ops[1]))
	case "VBROADCASTSS":
		if !operand.IsMem(ops[0]) {
			return false
		}
		l.emit("FMOVS %s, F%s", l.word(ops[0]), l.writes(ops[1]))
		if !l.factors[ops[1].(reg.Register).ID()] {
			l.emit("VDUP V%s.S[0], V%s.S4", l.reads(ops[1]), l.writes(ops[1]))
		}
	case "VPBROADCASTW":
		l.point(ops[0])
		l.emit("VLD1R (%s), [V%s.H8]", pointer, l.writes(ops[1]))
	case "VPINSRW":
		l.point(ops[1])
		l.emit("VLD1 (%s), V%s.H[%d]", pointer, l.modifies(ops[3]), immediate(ops[0]))
		return ops[2] == ops[3]
	case "VPEXTRW":
		l.point(ops[2])
		l.emit("VST1 V%s.H[%d], (%s)", l.reads(ops[1]), immediate(ops[0]), pointer)
	default:
		return false
	}
	return true
}

func (l *lowering) storeLow(store string, ops []operand.Op) bool {
	if len(ops) != 2 || !operand.IsMem(ops[1]) {
		return false
	}
	l.emit("%s F%s, %s", store, l.reads(ops[0]), l.memory(ops[1]))
	return true
}

// shuffle has the instructions that move lanes or change their width.
func (l *lowering) shuffle(i *ir.Instruction) bool {
	switch ops := i.Operands; i.Opcode {
	case "VPERMILPS":
		switch ops[0] {
		case operand.U8(0b01_00_11_10):
			l.emit("VEXT $8, V%[1]s.B16, V%[1]s.B16, V%s.B16", l.source(ops[1]), l.writes(ops[2]))
		case operand.U8(0b10_11_00_01):
			l.emit("VREV64 V%s.S4, V%s.S4", l.source(ops[1]), l.writes(ops[2]))
		default:
			return false
		}
	case "VPSLLDQ", "VPSRLDQ":
		zeros := build.XMM()
		l.zero(zeros)
		count, high, low := immediate(ops[0]), l.reads(zeros), l.reads(ops[1])
		if i.Opcode == "VPSLLDQ" {
			count, high, low = vectorBytes-count, low, high
		}
		l.emit("VEXT $%d, V%s.B16, V%s.B16, V%s.B16", count, high, low, l.writes(ops[2]))
	case "VPMOVZXBD":
		l.widenBytes("VUXTL", ops[0], ops[1])
	case "VPMOVSXBD":
		l.widenBytes("VSXTL", ops[0], ops[1])
	case "VPACKUSDW":
		l.pack("S4", "H4", "H8", ops)
	case "VPACKUSWB":
		l.pack("H8", "B8", "B16", ops)
	case "VCVTPS2PH":
		l.emit("VFCVTN V%s.S4, V%s.H4", l.reads(ops[1]), l.writes(ops[2]))
		return immediate(ops[0]) == 0 // to nearest
	case lookUp:
		t := TableRegisters()
		l.emit("VTBL V%s.B16, [V%s.B16, V%s.B16, V%s.B16, V%s.B16], V%s.B16",
			l.reads(ops[0]), l.reads(t[0]), l.reads(t[1]), l.reads(t[2]), l.reads(t[3]), l.writes(ops[1]))
	default:
		return false
	}
	return true
}

func (l *lowering) widenBytes(name string, from, to operand.Op) {
	l.emit("%s V%s.B8, V%s.H8", name, l.partialSource("FMOVS", from), l.writes(to))
	l.emit("%s V%s.H4, V%s.S4", name, l.reads(to), l.writes(to))
}

func (l *lowering) pack(wide, lowHalf, narrow string, ops []operand.Op) {
	x := build.XMM()
	l.emit("VSQXTUN V%s.%s, V%s.%s", l.reads(ops[1]), wide, l.writes(x), lowHalf)
	l.emit("VSQXTUN2 V%s.%s, V%s.%s", l.source(ops[0]), wide, l.modifies(x), narrow)
	l.assign(ops[2], x)
}
