package optim

import (
	"hash/crc32"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// Precision is how an optimizer stores its state for a parameter. Anything narrower than
// float32 is rounded stochastically, so that a change below its resolution is not lost.
type Precision int

// The precisions.
const (
	Float32State Precision = iota
	BFloat16State
	// EightBitState stores each element in a byte, and a scale for each block of them. It
	// applies to matrices of at least 4096 elements; smaller parameters keep float32.
	EightBitState
)

const (
	leastQuantized    = 4096
	bfloat16Mantissa  = 7
	quantizedMantissa = 3
)

// slot is a kind of state that a rule keeps for each parameter.
type slot struct {
	name   string
	format tensor.Quantization // in eight bits
}

// stored is a tensor that an update reads and replaces: a weight, or one slot of its state.
type stored struct {
	values *graph.Variable
	// If scales is set, values holds the codes of a matrix of this format and width.
	scales  *graph.Variable
	format  tensor.Quantization
	columns int
}

func newState(name string, s slot, p Param) stored {
	name, shape := name+"."+s.name+"."+p.Variable.Name(), p.Variable.Shape()
	switch {
	case p.State == EightBitState && len(shape) == 2 && shape.Len() >= leastQuantized:
		codes, scales := s.format.Shapes(shape[0], shape[1])
		return stored{
			graph.NewVariable(name+" codes", tensor.Uint8, codes...),
			graph.NewVariable(name+" scales", tensor.Float32, scales...), s.format, shape[1],
		}
	case p.State == BFloat16State:
		return stored{values: graph.NewVariable(name, tensor.BFloat16, shape...)}
	}
	return stored{values: graph.NewVariable(name, tensor.Float32, shape...)}
}

// read returns the tensor as float32.
func (s stored) read(g *graph.Graph) graph.Value {
	if s.scales != nil {
		return graph.Dequantize(g.Read(s.values), g.Read(s.scales), s.format, s.columns)
	}
	return graph.Cast(g.Read(s.values), tensor.Float32)
}

// round returns x as a float32 that write stores exactly. Its randomness is a function of the
// step, the variable's name and the logical position, and so the same on any layout.
func (s stored) round(x, step graph.Value) graph.Value {
	bits := bfloat16Mantissa
	if s.scales != nil {
		bits = quantizedMantissa
	} else if s.values.DType() != tensor.BFloat16 {
		return x
	}
	name := tensor.FromInt32s([]int32{int32(crc32.ChecksumIEEE([]byte(s.values.Name())))})
	return graph.RoundStochastically(x, graph.Hash(x.Graph().Constant(name), step), bits)
}

func (s stored) write(x graph.Value) {
	g := x.Graph()
	if s.scales == nil {
		g.Write(s.values, graph.Cast(x, s.values.DType()))
		return
	}
	codes, scales := graph.Quantize(x, s.format)
	g.Write(s.values, codes)
	g.Write(s.scales, scales)
}
