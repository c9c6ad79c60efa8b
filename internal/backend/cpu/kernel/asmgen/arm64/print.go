package arm64

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/pass"
)

// Assembly returns the text of a file of routines that no pass has seen yet. It replaces their instructions.
func Assembly(file *ir.File, warning string) ([]byte, error) {
	pool := newConstants(file)
	err := pass.Concat(
		pass.FunctionPass(pass.PruneJumpToFollowingLabel),
		pass.FunctionPass(pass.PruneDanglingLabels),
		pass.FunctionPass(func(f *ir.Function) error { return lower(f, pool) }),
		pass.FunctionPass(pass.LabelTarget),
		pass.FunctionPass(pass.CFG),
		pass.FunctionPass(pass.Liveness),
		pass.FunctionPass(pass.AllocateRegisters),
	).Execute(file)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	fmt.Fprintf(&text, "// %s\n\n#include \"textflag.h\"\n", warning)
	pool.print(&text)
	for _, f := range file.Functions() {
		printFunction(&text, f)
	}
	return text.Bytes(), nil
}

func (c *constants) print(text *bytes.Buffer) {
	if len(c.pool) == 0 {
		return
	}
	text.WriteByte('\n')
	for i, value := range c.pool {
		for at := 0; at < vectorBytes; at += 8 {
			fmt.Fprintf(text, "DATA %s+%d(SB)/8, $%#016x\n", poolSymbol, i*vectorBytes+at,
				binary.LittleEndian.Uint64(value[at:]))
		}
	}
	fmt.Fprintf(text, "GLOBL %s(SB), RODATA|NOPTR, $%d\n", poolSymbol, len(c.pool)*vectorBytes)
}

func printFunction(text *bytes.Buffer, f *ir.Function) {
	fmt.Fprintf(text, "\n// %s\nTEXT ·%s(SB), %s, $%d-%d\n", f.Stub(), f.Name, f.Attributes.Asm(), f.FrameBytes(),
		f.ArgumentBytes())
	for _, node := range f.Nodes {
		switch node := node.(type) {
		case ir.Label:
			fmt.Fprintf(text, "\n%s:\n", node)
		case *ir.Comment:
			fmt.Fprintf(text, "\t// %s\n", strings.Join(node.Lines, "\n\t// "))
		case *ir.Instruction:
			line := placeholder.ReplaceAllStringFunc(node.Opcode, func(found string) string {
				_, id := parsePlaceholder(found)
				return fmt.Sprint(f.Allocation.LookupDefault(id).Index())
			})
			fmt.Fprintf(text, "\t%s\n", encoded(line))
		}
	}
}

// encodings has the instructions that Go's assembler lacks, without their registers.
var encodings = map[string]uint32{
	"VFMLA V.S[0], V.S4, V.S4": 0x4f801000,
	"VFCVTL V.H4, V.S4":        0x0e217800,
	"VFCVTN V.S4, V.H4":        0x0e216800,
	"VSHLL $16, V.H4, V.S4":    0x2e613800,
}

var vectorRegister = regexp.MustCompile(`V(\d+)`)

// encoded returns a line of assembly as a word if the assembler cannot read it.
func encoded(line string) string {
	word, ok := encodings[vectorRegister.ReplaceAllString(line, "V")]
	if !ok {
		return line
	}
	registers := vectorRegister.FindAllStringSubmatch(line, -1)
	for i, shift := range []int{16, 5, 0}[3-len(registers):] {
		number, _ := strconv.Atoi(registers[i][1]) // It matched digits.
		word |= uint32(number) << shift
	}
	return fmt.Sprintf("WORD $%#08x // %s", word, line)
}
