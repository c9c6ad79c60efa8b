package kernel

import (
	"unsafe"

	"github.com/shoal/shoal/tensor"
)

// Access says which of an input's elements belongs to a row and column of a [*, Width] problem.
type Access uint8

// The ways to read an input.
const (
	Full      Access = iota // [row*Width+col]
	PerRow                  // [row]
	PerColumn               // [col]
	Single                  // [0]
)

// The limits on a LoopSpec.
const (
	MaxLoopInputs  = 32
	MaxLoopSteps   = 64
	MaxLoopOutputs = MaxLoopInputs + MaxLoopSteps
)

// LoopSpec is an elementwise program in SSA form. Its values are the inputs, widened to 32-bit lanes (Int32 as raw
// bits), and then the result of each step.
type LoopSpec struct {
	Inputs  []LoopInput
	Steps   []LoopStep
	Outputs []LoopOutput
}

// LoopInput describes a buffer that a Loop reads.
type LoopInput struct {
	DType  tensor.DType
	Access Access
}

// LoopStep applies Op to earlier values.
type LoopStep struct {
	Op   VectorOp
	Args [3]int // those past Op's arity are ignored
	Bits uint32 // the value of an OpConst, or the mask of an OpRoundRandom
}

// LoopOutput stores a value, rounded to DType. An output is Full. It may be the very memory of a Full input with
// elements of the same size: all inputs of an element are read before its outputs are written.
type LoopOutput struct {
	DType tensor.DType
	Value int
}

// LoopArgs binds a Loop to memory.
type LoopArgs struct {
	Width           int
	Inputs, Outputs [][]byte
}

// Block is a rectangle of a [*, Width] problem. A flat range is one row, and may be longer than Width.
type Block struct {
	Row, Col, Rows, Cols int

	// Tile, if not nil, stands for input 0, which must be Full and float32. Tile[0] is the element at Row, Col.
	Tile       []float32
	TileStride int
}

// Loop is a compiled LoopSpec. It is immutable, so threads and tensors can share it.
//
// A Loop is interpreted, one vector routine after another, over strips short enough to stay in the L1 cache. While
// the routines work on one strip they prefetch the next, so that arithmetic and memory traffic overlap.
type Loop struct {
	code      [phaseCount][]loopInstruction
	buffers   []loopBuffer // the inputs, then the outputs
	inputs    int
	constants []uint32 // a splat each
	scratch   int
	flat      bool // no input depends on the row or the column alone
}

// loopStrip is the number of elements in a strip.
const loopStrip = 512

// A loopPhase says how often a value changes, and so how often it is computed.
type loopPhase uint8

const (
	eachRun loopPhase = iota
	eachRow
	eachStrip
	phaseCount
)

// loopBuffer is an input or an output. Its steps are in bytes: rowStep+widthStep*Width lead to the next row.
type loopBuffer struct {
	size                        int
	rowStep, widthStep, colStep int
}

// loopPlace is an address: an offset in bytes from one of the loopBases.
type loopPlace struct {
	base   uint8
	offset int32
}

const (
	scratchBase = iota
	constantBase
	firstBufferBase
)

// loopBases holds the addresses of the scratch, the constants, and the current strip of each buffer.
type loopBases [firstBufferBase + MaxLoopInputs + MaxLoopOutputs]unsafe.Pointer

func (b *loopBases) address(p loopPlace) *byte { return (*byte)(unsafe.Add(b[p.base], p.offset)) }

// loopInstruction is one call of a vector routine.
type loopInstruction struct {
	routine   vectorFunc
	dst       loopPlace
	args      [3]loopPlace
	splats    uint
	lanes     int // the most elements that it computes
	ahead     loopPlace
	aheadStep int
}

// Scratch returns the bytes of scratch that one call of Run needs.
func (l *Loop) Scratch() int { return l.scratch }

// Run computes one block on the calling thread.
func (l *Loop) Run(scratch []byte, args *LoopArgs, b Block) {
	if b.Rows == 0 || b.Cols == 0 {
		return
	}
	var bases loopBases
	bases[scratchBase] = unsafe.Pointer(unsafe.SliceData(scratch[:l.scratch:len(scratch)]))
	bases[constantBase] = unsafe.Pointer(unsafe.SliceData(l.constants))
	l.bind(&bases, args, &b)
	if l.flat && b.Cols == args.Width && (b.Tile == nil || b.TileStride == args.Width) {
		b.Rows, b.Cols = 1, b.Rows*b.Cols
	}
	bases.execute(l.code[eachRun], splatLanes)
	for row := 1; ; row++ {
		bases.execute(l.code[eachRow], splatLanes)
		col := 0
		for ; col+loopStrip < b.Cols; col += loopStrip {
			bases.execute(l.code[eachStrip], loopStrip)
			for i := range l.buffers {
				bases.advance(i, loopStrip*l.buffers[i].colStep)
			}
		}
		bases.execute(l.code[eachStrip], b.Cols-col)
		if row == b.Rows {
			return
		}
		for i := range l.buffers {
			bases.advance(i, l.rowBytes(i, args, &b)-col*l.buffers[i].colStep)
		}
	}
}

// bind points bases at the first element of b in every buffer, having checked that each holds the last one too.
func (l *Loop) bind(bases *loopBases, args *LoopArgs, b *Block) {
	for i := range l.buffers {
		buffer, rowBytes := &l.buffers[i], l.rowBytes(i, args, b)
		start := b.Row*rowBytes + b.Col*buffer.colStep
		var data []byte
		switch {
		case i == 0 && b.Tile != nil:
			data = unsafe.Slice(firstByte(b.Tile), 4*len(b.Tile))
		case i < l.inputs:
			data = args.Inputs[i][start:]
		default:
			data = args.Outputs[i-l.inputs][start:]
		}
		_ = data[(b.Rows-1)*rowBytes+(b.Cols-1)*buffer.colStep+buffer.size-1]
		bases[firstBufferBase+i] = unsafe.Pointer(unsafe.SliceData(data))
	}
}

// rowBytes returns the distance between the rows of a buffer.
func (l *Loop) rowBytes(buffer int, args *LoopArgs, b *Block) int {
	if buffer == 0 && b.Tile != nil {
		return 4 * b.TileStride
	}
	return l.buffers[buffer].rowStep + l.buffers[buffer].widthStep*args.Width
}

func (b *loopBases) advance(buffer, bytes int) {
	b[firstBufferBase+buffer] = unsafe.Add(b[firstBufferBase+buffer], bytes)
}

func (b *loopBases) execute(code []loopInstruction, n int) {
	for i := range code {
		in := &code[i]
		in.routine(b.address(in.dst), b.address(in.args[0]), b.address(in.args[1]), b.address(in.args[2]),
			min(n, in.lanes), in.splats, uintptr(b[in.ahead.base])+uintptr(in.ahead.offset), in.aheadStep)
	}
}
