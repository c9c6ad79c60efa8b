// Package arm64 turns routines that avo has recorded into arm64 assembly, so that NEON shares the description of AVX2.
//
// A routine must use 128-bit vectors and 64-bit integers. Each instruction becomes arm64 ones on the same virtual
// registers, which avo then allocates; an instruction with no rule here is an error. The meaning is that of x86,
// with these exceptions:
//
//   - VMAXPS and VMINPS give a NaN if either operand is one.
//   - A mask must be all ones or all zeros in each lane, and that of a VMASKMOVPS must select leading lanes.
//   - An instruction on the lowest lane clears the others.
//   - A conditional jump or move must come straight after the instruction whose flags it tests.
package arm64

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// lowering rewrites one routine. The Opcode of a new instruction is its whole text, with a placeholder for the number
// of each register that is still to be allocated.
type lowering struct {
	*constants
	nodes     []ir.Node
	registers map[reg.ID]reg.Register // by placeholder
	local     map[reg.ID]bool         // those that are born and die in one straight run of code
	factors   map[reg.ID]bool         // broadcasts that only ever multiply, for which one lane is enough
	renamed   map[reg.ID]reg.Register
	sums      addressCache
	usesPool  bool
}

func lower(f *ir.Function, pool *constants) error {
	l := &lowering{
		constants: pool, registers: map[reg.ID]reg.Register{}, renamed: map[reg.ID]reg.Register{},
		local: localRegisters(f), factors: factorRegisters(f),
	}
	for at := 0; at < len(f.Nodes); at++ {
		i, ok := f.Nodes[at].(*ir.Instruction)
		switch {
		case !ok:
			l.nodes, l.sums = append(l.nodes, f.Nodes[at]), addressCache{}
		case l.loadPair(f.Nodes[at:]):
			at++
		case len(i.Suffixes) > 0 || !l.vector(i) && !l.integer(i, f.Nodes[:at], f.Nodes[at+1:]):
			return fmt.Errorf("%s: %s has no NEON form here; give it a rule in asmgen/arm64, or skip the routine "+
				"if v.neon()", f.Name, describe(i))
		}
	}
	if l.usesPool {
		l.nodes = slices.Insert(l.nodes, 0, ir.Node(&ir.Instruction{Opcode: "MOVD $" + poolSymbol + "(SB), " + poolBase}))
	}
	f.Nodes = l.nodes
	return nil
}

func describe(i *ir.Instruction) string {
	text := i.OpcodeWithSuffixes()
	for _, op := range i.Operands {
		text += " " + op.Asm()
	}
	return text
}

// A placeholder says whether the instruction reads, writes or modifies a register, and has the register's ID.
var placeholder = regexp.MustCompile(`\{([rwm])(\d+)\}`)

func parsePlaceholder(text string) (access byte, id reg.ID) {
	n, err := strconv.Atoi(text[2 : len(text)-1])
	if err != nil {
		panic(err)
	}
	return text[1], reg.ID(n)
}

func (l *lowering) use(access byte, op operand.Op) string {
	r := op.(reg.Register)
	if successor, ok := l.renamed[r.ID()]; ok {
		r = successor
	}
	l.registers[r.ID()] = r
	return fmt.Sprintf("{%c%d}", access, r.ID())
}

func (l *lowering) reads(r operand.Op) string    { return l.use('r', r) }
func (l *lowering) writes(r operand.Op) string   { return l.use('w', r) }
func (l *lowering) modifies(r operand.Op) string { return l.use('m', r) }

// emit appends an instruction.
func (l *lowering) emit(format string, args ...any) *ir.Instruction {
	i := &ir.Instruction{Opcode: fmt.Sprintf(format, args...)}
	for _, text := range placeholder.FindAllString(i.Opcode, -1) {
		access, id := parsePlaceholder(text)
		r := l.registers[id]
		i.Operands = append(i.Operands, r)
		if access != 'w' {
			i.Inputs = append(i.Inputs, r)
		}
		if access != 'r' {
			i.Outputs = append(i.Outputs, r)
			l.sums.forget(id)
		}
	}
	l.nodes = append(l.nodes, i)
	return i
}

// assign gives dst the value of a temporary. Where it can, it does so by renaming dst from here on, which spares a
// polynomial a move for each of its terms.
func (l *lowering) assign(dst operand.Op, temporary reg.Register) {
	if id := dst.(reg.Register).ID(); l.local[id] {
		l.renamed[id] = temporary
	} else {
		l.move(temporary, dst)
	}
}

func localRegisters(f *ir.Function) map[reg.ID]bool {
	local, home, block := map[reg.ID]bool{}, map[reg.ID]int{}, 0
	for _, node := range f.Nodes {
		i, ok := node.(*ir.Instruction)
		if !ok || i.IsBranch {
			block++
			continue
		}
		for _, r := range i.Registers() {
			id := r.ID()
			if first, seen := home[id]; seen {
				local[id] = local[id] && first == block
			} else {
				home[id], local[id] = block, id.IsVirtual() && !slices.ContainsFunc(i.InputRegisters(), is(id))
			}
		}
	}
	return local
}

func is(id reg.ID) func(reg.Register) bool {
	return func(r reg.Register) bool { return r.ID() == id }
}

func factorRegisters(f *ir.Function) map[reg.ID]bool {
	factors := map[reg.ID]bool{}
	for _, i := range f.Instructions() {
		for position, op := range i.Operands {
			r, ok := op.(reg.Register)
			if !ok {
				continue
			}
			_, seen := factors[r.ID()]
			if position != 1 || i.Opcode != "VFMADD231PS" {
				factors[r.ID()] = !seen && position == 1 && i.Opcode == "VBROADCASTSS"
			}
		}
	}
	return factors
}
