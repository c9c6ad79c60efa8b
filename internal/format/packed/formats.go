package packed

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/tensor"
)

// The names that files give to types.
const (
	bytesType    = "U8"
	fp8Type      = "F8_E4M3"
	exponentType = "F8_E8M0"
)

// recognise returns the matrix whose codes a tensor holds, or nil if it holds none.
func recognise(r *safetensors.Reader, codes safetensors.Info, options Options) (*matrix, error) {
	m := &matrix{reader: r, name: codes.Name, codes: codes.Name, parts: []string{codes.Name}}
	has := func(name string) bool {
		_, ok := r.Lookup(name)
		return ok
	}
	name, typeName := codes.Name, codes.TypeName()
	unblocked, inBlocks := strings.CutSuffix(name, "_blocks")
	unpacked, isPacked := strings.CutSuffix(name, "_packed")
	switch {
	case has(name + nf4State):
		m.transposed = options.InputsFirst
		return m, m.openBitsAndBytes(codes)
	case typeName == fp8Type && has(name+"_scale_inv"):
		return m, m.openFP8(codes, name+"_scale_inv", options.Tile)
	case typeName == fp8Type && has(name+"_scale"):
		return m, m.openFP8(codes, name+"_scale", options.Tile)
	case typeName != bytesType:
	case inBlocks:
		m.name = unblocked
		return m, m.openMXFP4(codes)
	case isPacked && strings.HasSuffix(unpacked, ".weight"):
		m.name = unpacked
		return m, m.openFP4(codes.Shape, unpacked+"_global_scale", func(scale, global float32) float32 { return scale / global })
	case has(name + "_scale_2"):
		return m, m.openFP4(codes.Shape, name+"_scale_2", func(scale, global float32) float32 { return scale * global })
	}
	return nil, nil
}

// part returns another of the matrix's tensors.
func (m *matrix) part(name string) (safetensors.Info, error) {
	info, ok := m.reader.Lookup(name)
	if !ok {
		return info, fmt.Errorf("lacks its %.200q", name)
	}
	m.parts = append(m.parts, name)
	return info, nil
}

// setShape takes the shape of the codes, one or two of which are in a byte.
func (m *matrix) setShape(kind tensor.Quantization, shape tensor.Shape) error {
	last := len(shape) - 1
	if last != 1 && last != 2 || shape.Len() == 0 {
		return fmt.Errorf("has shape %v, which is neither a matrix nor a stack of them", shape)
	}
	m.kind, m.stack, m.rows, m.columns = kind, shape[:last-1], shape[last-1], shape[last]*8/kind.Bits()
	m.lowFirst = kind == tensor.FP4
	return nil
}

func (m *matrix) openFP8(codes safetensors.Info, scales string, tile [2]int) error {
	if err := m.setShape(tensor.FP8, codes.Shape); err != nil {
		return err
	}
	return m.openGrid(scales, tile)
}

// openMXFP4 opens gpt-oss's experts: [experts outputs blocks 16] bytes, of a tensor that is [experts inputs outputs].
func (m *matrix) openMXFP4(codes safetensors.Info) error {
	const blockBytes = 16
	shape := codes.Shape
	if len(shape) != 4 || shape[3] != blockBytes {
		return fmt.Errorf("has shape %v, and not [experts outputs blocks %d]", shape, blockBytes)
	}
	if err := m.setShape(tensor.FP4, tensor.Shape{shape[0], shape[1], shape[2] * blockBytes}); err != nil {
		return err
	}
	m.transposed = true
	return m.openBlockScales(m.name+"_scales", 2*blockBytes)
}

// openFP4 opens NVFP4, whose FP8 scales are combined with one for the whole tensor, or else MXFP4.
func (m *matrix) openFP4(shape tensor.Shape, globalName string, combine func(scale, global float32) float32) error {
	if err := m.setShape(tensor.FP4, shape); err != nil {
		return err
	}
	if scales, _ := m.reader.Lookup(m.name + "_scale"); scales.TypeName() == bytesType && m.name != m.codes {
		return m.openBlockScales(m.name+"_scale", 32)
	}
	global, err := m.readWhole(globalName, 1)
	if err != nil {
		return err
	}
	if err := m.openBlockScales(m.name+"_scale", 16); err != nil {
		return err
	}
	read := m.readScales
	m.readScales = func(dst []float32, first int) error {
		err := read(dst, first)
		for i, scale := range dst {
			dst[i] = combine(scale, global[0])
		}
		return err
	}
	return nil
}

// openBlockScales is openGrid for scales that must each serve that many elements of one row.
func (m *matrix) openBlockScales(name string, block int) error {
	want := slices.Concat(m.stack, tensor.Shape{m.rows, arith.CeilDiv(m.columns, block)})
	if info, ok := m.reader.Lookup(name); ok && !slices.Equal(info.Shape, want) {
		return fmt.Errorf("has scales of shape %v, and not %v", info.Shape, want)
	}
	return m.openGrid(name, [2]int{1, block})
}

// openGrid opens scales that each serve a tile: some rows and columns, a row, or a whole matrix.
func (m *matrix) openGrid(name string, tile [2]int) error {
	info, err := m.part(name)
	if err != nil {
		return err
	}
	m.readScales, err = m.floatsOf(info)
	if err != nil {
		return err
	}
	// Missing dimensions are those that the scales do not divide.
	rank, stacked := len(m.stack)+2, info.Shape.Len() > 1
	grid := slices.Concat(info.Shape, tensor.Shape{1, 1, 1})[:max(rank, len(info.Shape))]
	height, width := tileSize(m.rows, grid[rank-2], tile[0]), tileSize(m.columns, grid[rank-1], tile[1])
	if len(grid) != rank || stacked && !slices.Equal(grid[:rank-2], m.stack) || height == 0 || width == 0 {
		return fmt.Errorf("has shape %v, which its scales of shape %v and the config's blocks do not fit",
			m.shape(), info.Shape)
	}
	m.stretch = width
	m.origin = func(row int) int {
		if !stacked {
			return 0
		}
		return (row/m.rows*grid[rank-2] + row%m.rows/height) * grid[rank-1] * width
	}
	return m.checkSymmetric()
}

// tileSize returns the size of each of count tiles along a dimension, or 0 if that is in doubt. If the stated size does
// not fit, the tiles are a power of two, or divide the dimension evenly.
func tileSize(size, count, stated int) int {
	switch {
	case stated > 0 && arith.CeilDiv(size, stated) == count:
		return stated
	case count <= 1:
		return size * count
	}
	least := arith.CeilDiv(size, count)
	power := 1 << bits.Len(uint(least-1))
	switch even := size%count == 0; {
	case arith.CeilDiv(size, power) != count && even:
		return least
	case arith.CeilDiv(size, power) == count && (!even || least == power):
		return power
	}
	return 0
}

// checkSymmetric accepts the zero points that older files of compressed-tensors hold, as long as they are zeros.
func (m *matrix) checkSymmetric() error {
	info, ok := m.reader.Lookup(m.name + "_zero_point")
	if !ok {
		return nil
	}
	m.parts = append(m.parts, info.Name)
	points := make([]byte, info.Bytes())
	if err := m.reader.ReadBytes(points, info.Name, 0); err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	if slices.ContainsFunc(points, func(b byte) bool { return b != 0 }) {
		return fmt.Errorf("has zero points other than 0, which %v does not take", m.kind)
	}
	return nil
}

// floatsOf returns a function that reads a run of a tensor's elements. It takes plain bytes for biased exponents.
func (m *matrix) floatsOf(info safetensors.Info) (func(dst []float32, first int) error, error) {
	switch typeName := info.TypeName(); {
	case typeName == fp8Type:
		return m.lookingUp(info.Name, fp8Scales), nil
	case typeName == bytesType, typeName == exponentType:
		return m.lookingUp(info.Name, exponentScales), nil
	case !info.DType.IsFloat():
		return nil, fmt.Errorf("has %.200q of type %s, which is no float", info.Name, typeName)
	}
	return func(dst []float32, first int) error {
		stored := tensor.New(info.DType, len(dst))
		err := m.reader.ReadBytes(stored.Bytes(), info.Name, int64(first*info.DType.Size()))
		copy(dst, stored.To(tensor.Float32).Float32s())
		return err
	}, nil
}

// What each byte stands for as a scale.
var fp8Scales, exponentScales = func() (fp8, exponents []float32) {
	const bias = 127
	fp8, exponents = slices.Clone(quant.Levels(tensor.FP8)), make([]float32, 256)
	for i := range exponents {
		exponents[i] = float32(math.Ldexp(1, i-bias))
	}
	nan := float32(math.NaN())
	fp8[0x7f], fp8[0xff], exponents[0xff] = nan, nan, nan
	return fp8, exponents
}()

// lookingUp returns a function that reads a run of a tensor's bytes as entries of a table.
func (m *matrix) lookingUp(name string, table []float32) func(dst []float32, first int) error {
	return func(dst []float32, first int) error {
		codes := make([]byte, len(dst))
		err := m.reader.ReadBytes(codes, name, int64(first))
		quant.LookUp(dst, table, codes, 0, 1)
		return err
	}
}

// openFloats returns a reader of another of the matrix's tensors, which must have that many floats.
func (m *matrix) openFloats(name string, count int) (func(dst []float32, first int) error, error) {
	info, err := m.part(name)
	if err != nil {
		return nil, err
	}
	if !info.DType.IsFloat() || info.Shape.Len() != count {
		return nil, fmt.Errorf("has %.200q as %s%v, and not as %d floats", name, info.TypeName(), info.Shape, count)
	}
	return m.floatsOf(info)
}

// readWhole returns the values of such a tensor.
func (m *matrix) readWhole(name string, count int) ([]float32, error) {
	read, err := m.openFloats(name, count)
	if err != nil {
		return nil, err
	}
	values := make([]float32, count)
	if err := read(values, 0); err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	return values, nil
}
