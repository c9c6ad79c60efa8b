package arm64

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Avo allocates R0 to R15. The platform keeps R18, and Go R27 and up. The rest have these jobs.
const (
	scratch      = "R16"
	pointer      = "R17"
	firstSum     = 19
	sumRegisters = 6
	poolBase     = "R26"
)

const (
	vectorBytes = 16
	poolSymbol  = "constants<>"
)

// constants gathers a file's vectors in one pool, so that each is a single load from poolBase.
type constants struct {
	globals map[string][]byte
	pool    [][vectorBytes]byte
}

func newConstants(file *ir.File) *constants {
	c := &constants{globals: map[string][]byte{}}
	for _, section := range file.Sections {
		if g, ok := section.(*ir.Global); ok {
			data := make([]byte, g.Size)
			for _, d := range g.Data {
				binary.LittleEndian.PutUint64(data[d.Offset:], uint64(d.Value.(operand.U64)))
			}
			c.globals[g.Symbol.Name] = data
		}
	}
	return c
}

func (c *constants) offset(m operand.Mem) int {
	value := [vectorBytes]byte(c.globals[m.Symbol.Name][m.Disp:])
	if !slices.Contains(c.pool, value) {
		c.pool = append(c.pool, value)
	}
	return vectorBytes * slices.Index(c.pool, value)
}

// addressCache remembers sums of a base and a scaled index, since arm64 cannot add a displacement to them as well.
type addressCache struct {
	held [sumRegisters]addressSum
	next int
}

type addressSum struct {
	base, index reg.ID
	scale       uint8 // zero if the entry is empty
}

func (c *addressCache) forget(changed reg.ID) {
	for i, sum := range c.held {
		if sum.base == changed || sum.index == changed {
			c.held[i] = addressSum{}
		}
	}
}

// locate returns a register and a displacement that add up to an address.
func (l *lowering) locate(m operand.Mem) (base string, displacement int) {
	switch {
	case m.Symbol.Static && m.Index == nil:
		l.usesPool = true
		return poolBase, l.offset(m)
	case m.Base == reg.StackPointer && m.Index == nil:
		return "RSP", 8 + m.Disp // The return address comes first.
	case m.Index == nil:
		return "R" + l.reads(m.Base), m.Disp
	}
	sum := addressSum{m.Base.ID(), m.Index.ID(), m.Scale}
	slot := slices.Index(l.sums.held[:], sum)
	if slot < 0 {
		slot, l.sums.next = l.sums.next, (l.sums.next+1)%sumRegisters
		l.emit("ADD %s, R%s, R%d", l.scaledIndex(m), l.reads(m.Base), firstSum+slot)
		l.sums.held[slot] = sum
	}
	return fmt.Sprint("R", firstSum+slot), m.Disp
}

func (l *lowering) scaledIndex(m operand.Mem) string {
	if m.Scale == 1 {
		return "R" + l.reads(m.Index)
	}
	return fmt.Sprintf("R%s<<%d", l.reads(m.Index), bits.TrailingZeros8(m.Scale))
}

// memory returns the operand of a load or store.
func (l *lowering) memory(op operand.Op) string {
	m := op.(operand.Mem)
	if m.Base == reg.FramePointer {
		return m.Asm()
	}
	base, displacement := l.locate(m)
	if displacement == 0 {
		return "(" + base + ")"
	}
	return fmt.Sprintf("%d(%s)", displacement, base)
}

// word is memory for a load of 32 bits, which can add two registers by itself.
func (l *lowering) word(op operand.Op) string {
	if m := op.(operand.Mem); m.Index != nil && m.Disp == 0 && (m.Scale == 1 || m.Scale == 4) {
		return fmt.Sprintf("(R%s)(%s)", l.reads(m.Base), l.scaledIndex(m))
	}
	return l.memory(op)
}

// point puts an address in the register named pointer.
func (l *lowering) point(op operand.Op) {
	base, displacement := l.locate(op.(operand.Mem))
	l.emit("ADD $%d, %s, %s", displacement, base, pointer)
}

// source returns the placeholder of a register that holds a vector operand.
func (l *lowering) source(op operand.Op) string { return l.partialSource("FMOVQ", op) }

// partialSource is source for an operand of which an instruction reads only what load does.
func (l *lowering) partialSource(load string, op operand.Op) string {
	if !operand.IsMem(op) {
		return l.reads(op)
	}
	x := build.XMM()
	l.emit("%s %s, F%s", load, l.memory(op), l.writes(x))
	return l.reads(x)
}

// move copies a vector from or to a register.
func (l *lowering) move(from, to operand.Op) {
	switch {
	case operand.IsMem(to):
		l.emit("FMOVQ F%s, %s", l.reads(from), l.memory(to))
	case operand.IsMem(from):
		l.emit("FMOVQ %s, F%s", l.memory(from), l.writes(to))
	default:
		l.emit("VMOV V%s.B16, V%s.B16", l.reads(from), l.writes(to))
	}
}

// loadPair does the first two nodes at once, if they load neighbouring vectors.
func (l *lowering) loadPair(nodes []ir.Node) bool {
	var loads []*ir.Instruction
	for _, node := range nodes[:min(2, len(nodes))] {
		if i, ok := node.(*ir.Instruction); ok && i.Opcode == "VMOVUPS" && operand.IsMem(i.Operands[0]) {
			loads = append(loads, i)
		}
	}
	if len(loads) < 2 {
		return false
	}
	const reach = 1024
	first, second := loads[0].Operands, loads[1].Operands
	from := first[0].(operand.Mem)
	if from.Symbol.Name != "" || from.Disp >= reach || from.Offset(vectorBytes) != second[0] {
		return false
	}
	l.emit("FLDPQ %s, (F%s, F%s)", l.memory(from), l.writes(first[1]), l.writes(second[1]))
	return true
}

// maskedMove loads or stores lane by lane, and so touches no memory outside the mask.
func (l *lowering) maskedMove(from, mask, to operand.Op) {
	const lanes = 4
	storing := operand.IsMem(to)
	if storing {
		l.point(to)
	} else {
		l.point(from)
		l.zero(to)
	}
	for lane := range lanes {
		l.emit("VMOV V%s.S[%d], %s", l.reads(mask), lane, scratch)
		l.emit("CBZ %s, %d(PC)", scratch, 3*(lanes-lane)-1)
		if storing {
			l.emit("VST1.P V%s.S[%d], 4(%s)", l.reads(from), lane, pointer)
		} else {
			l.emit("VLD1.P 4(%s), V%s.S[%d]", pointer, l.modifies(to), lane)
		}
	}
}
