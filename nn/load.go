package nn

import (
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/tensor"
)

// Reader fills dst with the box of a tensor that starts at offset and has the shape of dst.
type Reader = func(offset []int, dst *tensor.Tensor) error

// Storage gives out the parts of variables that one rank holds. An engine.Runner is one.
type Storage interface {
	Fill(v *graph.Variable, fill func(offset []int, part *tensor.Tensor) error) error
}

// Load gives the parameter its values. It reads only the boxes that the storage holds, straight
// into place, or a few rows at a time where it quantizes them.
func (p *Param) Load(storage Storage, read Reader) error {
	for _, s := range p.settle() {
		var err error
		if s.scales != nil {
			err = s.loadQuantized(storage, read)
		} else if s.frozen != nil {
			err = storage.Fill(s.frozen, s.inVariable(s.frozen, read))
		}
		if err == nil && s.training != nil {
			err = storage.Fill(s.training, s.inVariable(s.training, read))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// inVariable turns a reader of the parameter into one of a variable that holds some of its rows.
func (s *section) inVariable(v *graph.Variable, read Reader) Reader {
	return func(offset []int, dst *tensor.Tensor) error {
		if len(offset) == 0 {
			return read(offset, dst)
		}
		shape, stacked := dst.Shape(), 0
		first, end, rowBytes := offset[0], offset[0]+shape[0], shape[1:].Len()*dst.DType().Size()
		for _, r := range s.rowsOf(v) {
			if from, to := max(first, stacked), min(end, stacked+r.End-r.Start); from < to {
				at := slices.Clone(offset)
				at[0], shape[0] = r.Start+from-stacked, to-from
				for d := range at {
					at[d] += s.offset[d]
				}
				rows := tensor.FromBytes(dst.DType(), dst.Bytes()[(from-first)*rowBytes:(to-first)*rowBytes], shape...)
				if err := read(at, rows); err != nil {
					return err
				}
			}
			stacked += r.End - r.Start
		}
		return nil
	}
}

// quantizeElements is about how many floats are held at a time while they are quantized.
const quantizeElements = 256 << 10

func (s *section) loadQuantized(storage Storage, read Reader) error {
	read = s.inVariable(s.frozen, read)
	if s.flipped() {
		read = transposed(read)
	}
	return storage.Fill(s.frozen, func(codesAt []int, codes *tensor.Tensor) error {
		return storage.Fill(s.scales, func(scalesAt []int, scales *tensor.Tensor) error {
			return s.quantize(read, codesAt, codes, scalesAt, scales)
		})
	})
}

// transposed turns a reader of a matrix into one of its transpose, as float32.
func transposed(read Reader) Reader {
	var buffer []float32
	return func(offset []int, dst *tensor.Tensor) error {
		rows, columns, values := dst.Shape()[0], dst.Shape()[1], dst.Float32s()
		buffer = slices.Grow(buffer[:0], len(values))[:len(values)]
		if err := read([]int{offset[1], offset[0]}, tensor.FromFloat32s(buffer, columns, rows)); err != nil {
			return err
		}
		for i := range values {
			values[i] = buffer[i%columns*rows+i/columns]
		}
		return nil
	}
}

// quantize encodes the whole blocks that a rank's codes or scales touch, so that they come out the
// same under any layout. Codes and scales have the same rows.
func (s *section) quantize(read Reader, codesAt []int, codes *tensor.Tensor, scalesAt []int, scales *tensor.Tensor) error {
	rows, codeCount, scaleCount := codes.Shape()[0], codes.Shape()[1], scales.Shape()[1]
	block, _ := s.quantization.Shapes(1, tensor.BlockSize)
	firstBlock := min(codesAt[1]/block[1], scalesAt[1])
	endBlock := max((codesAt[1]+codeCount+block[1]-1)/block[1], scalesAt[1]+scaleCount)
	firstColumn := firstBlock * tensor.BlockSize
	_, columns := s.quantizedSize()
	width := min(endBlock*tensor.BlockSize, columns) - firstColumn
	if width <= 0 {
		return nil
	}
	chunk := max(1, quantizeElements/width)
	codeShape, scaleShape := s.quantization.Shapes(1, width)
	values := make([]float32, min(chunk, rows)*width)
	rowCodes, rowScales := make([]byte, codeShape[1]), make([]float32, scaleShape[1])
	for first := 0; first < rows; first += chunk {
		count := min(chunk, rows-first)
		part := tensor.FromFloat32s(values[:count*width], count, width)
		if err := read([]int{codesAt[0] + first, firstColumn}, part); err != nil {
			return err
		}
		for i := range count {
			quant.Encode(s.quantization, rowCodes, rowScales, values[i*width:][:width])
			copy(codes.Bytes()[(first+i)*codeCount:][:codeCount], rowCodes[codesAt[1]-firstBlock*block[1]:])
			copy(scales.Float32s()[(first+i)*scaleCount:][:scaleCount], rowScales[scalesAt[1]-firstBlock:])
		}
	}
	return nil
}
