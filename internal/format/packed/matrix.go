package packed

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/format/box"
	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/tensor"
)

// bandElements is about how many elements of a matrix are held at a time.
const bandElements = 1 << 20

// A matrix is a quantized tensor, in terms that fit every format: a code for each element, one after another, and a
// scale for each stretch of them.
type matrix struct {
	reader *safetensors.Reader
	name   string   // that it would have if it were not quantized
	parts  []string // all the tensors that it is stored in

	stack         tensor.Shape // the experts, if it holds several matrices
	rows, columns int          // of each: its outputs and its inputs
	transposed    bool         // the plain tensor is [inputs outputs]

	kind     tensor.Quantization
	codes    string
	lowFirst bool // the first of a pair of codes is in the low half of their byte

	// The element in a column of a row has scale number (origin(row) + column) / stretch.
	origin     func(row int) int
	stretch    int
	readScales func(dst []float32, first int) error
}

func (m *matrix) shape() tensor.Shape {
	if m.transposed {
		return slices.Concat(m.stack, tensor.Shape{m.columns, m.rows})
	}
	return slices.Concat(m.stack, tensor.Shape{m.rows, m.columns})
}

func (m *matrix) about(err error) error {
	if err != nil {
		return fmt.Errorf("%s: the quantized tensor %.200q: %w", m.reader.Path(), m.name, err)
	}
	return nil
}

// sharesScales reports whether each block of that size lies within one stretch, and begins at a whole byte.
func (m *matrix) sharesScales(block int) bool {
	wholeBytes := m.columns*m.kind.Bits()%8 == 0
	rowsAlign := m.origin(1)%m.stretch == 0
	return wholeBytes && (rowsAlign && m.stretch >= m.columns || m.stretch%block == 0 && m.origin(1)%block == 0)
}

// A band is some adjacent rows of one matrix of the stack, in memory. Its codes are in a tensor.Quantization's order.
type band struct {
	codes                 []byte
	scales                []float32
	firstCode, firstScale int
}

var errNotFinite = errors.New("it holds an infinity or a NaN; " + remedy)

// load reads the rows from first up to end.
func (b *band) load(m *matrix, first, end int) error {
	perByte := 8 / m.kind.Bits()
	from, to := first*m.columns/perByte, quant.CodeBytes(m.kind, end*m.columns)
	b.firstCode, b.codes = from*perByte, resize(b.codes, to-from)
	if err := m.reader.ReadBytes(b.codes, m.codes, int64(from)); err != nil {
		return err
	}
	if m.lowFirst {
		swapHalves(b.codes)
	}
	b.firstScale = m.origin(first) / m.stretch
	b.scales = resize(b.scales, (m.origin(end-1)+m.columns-1)/m.stretch+1-b.firstScale)
	if err := m.readScales(b.scales, b.firstScale); err != nil {
		return err
	}
	nanCodes := m.kind == tensor.FP8 && (bytes.IndexByte(b.codes, 0x7f) >= 0 || bytes.IndexByte(b.codes, 0xff) >= 0)
	if nanCodes || slices.ContainsFunc(b.scales, func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }) {
		return errNotFinite
	}
	return nil
}

func swapHalves(codes []byte) {
	const low = 0x0f0f0f0f0f0f0f0f
	for ; len(codes) >= 8; codes = codes[8:] {
		eight := binary.LittleEndian.Uint64(codes)
		binary.LittleEndian.PutUint64(codes, eight&low<<4|eight>>4&low)
	}
	for i, pair := range codes {
		codes[i] = pair<<4 | pair>>4
	}
}

func resize[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

func (m *matrix) has(rows Rows) bool {
	return min(rows.First, rows.Step-1, rows.Count, rows.Column, rows.Width) >= 0 &&
		rows.First+(rows.Count-1)*rows.Step < m.stack.Len()*m.rows && rows.Column+rows.Width <= m.columns
}

// eachRow calls visit for each of the rows, with a band that holds it.
func (m *matrix) eachRow(rows Rows, visit func(b *band, index, row int)) error {
	var b band
	last, end := rows.First+(rows.Count-1)*rows.Step, 0
	for i := range rows.Count {
		row := rows.First + i*rows.Step
		if row >= end {
			end = min(row+max(1, bandElements/m.columns), last+1, (row/m.rows+1)*m.rows)
			if err := b.load(m, row, end); err != nil {
				return err
			}
		}
		visit(&b, i, row)
	}
	return nil
}

// decode fills values with a row's, from a column on.
func (m *matrix) decode(values []float32, b *band, row, column int) {
	levels, code, at := quant.Levels(m.kind), row*m.columns+column-b.firstCode, m.origin(row)+column
	scale, n := at/m.stretch-b.firstScale, m.stretch-at%m.stretch
	for ; len(values) > 0; scale, n = scale+1, m.stretch {
		n = min(n, len(values))
		quant.LookUp(values[:n], levels, b.codes, code, b.scales[scale])
		values, code = values[n:], code+n
	}
}

// widen fills dst with a box of the plain tensor.
func (m *matrix) widen(dst []byte, dtype tensor.DType, part safetensors.Box) error {
	shape, b := m.shape(), box.Box(part)
	if len(b.Offset) == 0 && len(b.Size) == 0 {
		b = box.Whole(shape)
	}
	if !dtype.IsFloat() || !b.Within(shape) || len(dst) != b.Size.Len()*dtype.Size() {
		return fmt.Errorf("a box of size %v at %v in shape %v is not %d bytes of %v", b.Size, b.Offset, shape, len(dst), dtype)
	}
	first, count := 0, 1
	if len(m.stack) > 0 {
		first, count = b.Offset[0], b.Size[0]
	}
	r, c := len(m.stack), len(m.stack)+1
	if m.transposed {
		r, c = c, r
	}
	for i := range count {
		rows := Rows{First: (first+i)*m.rows + b.Offset[r], Step: 1, Count: b.Size[r], Column: b.Offset[c], Width: b.Size[c]}
		if err := m.widenRows(dst[i*len(dst)/count:], dtype, rows, m.transposed); err != nil {
			return err
		}
	}
	return nil
}

func (m *matrix) widenRows(dst []byte, dtype tensor.DType, rows Rows, transposed bool) error {
	// A transposed matrix is written a few rows at a time, so that the writes fill cache lines.
	const group = 32
	size, values := dtype.Size(), make([]float32, min(group, rows.Count)*rows.Width)
	return m.eachRow(rows, func(b *band, i, row int) {
		held := i%group + 1
		m.decode(values[(held-1)*rows.Width:][:rows.Width], b, row, rows.Column)
		if held < group && i < rows.Count-1 {
			return
		}
		first, part := i+1-held, values[:held*rows.Width]
		if !transposed {
			safetensors.Narrow(dst[first*rows.Width*size:], dtype, part)
			return
		}
		var column [group]float32
		for j := range rows.Width {
			for k := range held {
				column[k] = part[k*rows.Width+j]
			}
			safetensors.Narrow(dst[(j*rows.Count+first)*size:], dtype, column[:held])
		}
	})
}

// repack copies the codes of some rows, and gives each block of the format the scale of its stretch.
func (m *matrix) repack(format tensor.Quantization, rows Rows, codes []byte, scales []float32) error {
	codeShape, scaleShape := format.Shapes(rows.Count, rows.Width)
	if !m.has(rows) || rows.Column%format.Block() != 0 || len(codes) != codeShape.Len() || len(scales) != scaleShape.Len() {
		return fmt.Errorf("the rows %+v do not fit shape %v, or %d codes and %d scales", rows, m.shape(), len(codes), len(scales))
	}
	return m.eachRow(rows, func(b *band, i, row int) {
		first := quant.CodeBytes(format, row*m.columns+rows.Column-b.firstCode)
		copy(codes[i*codeShape[1]:][:codeShape[1]], b.codes[first:])
		at := m.origin(row) + rows.Column
		for j := range scaleShape[1] {
			scales[i*scaleShape[1]+j] = b.scales[(at+j*format.Block())/m.stretch-b.firstScale]
		}
	})
}
