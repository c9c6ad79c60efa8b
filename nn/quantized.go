package nn

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/tensor"
)

// Quantize stores a matrix in few bits, with blocks along its rows, unless some of it trains or NeverQuantize was called.
func (p *Param) Quantize(format tensor.Quantization) { p.quantizeAs(format, false) }

// Quantization returns the format that the parameter is stored in, or 0 if it is stored as floats.
func (p *Param) Quantization() tensor.Quantization {
	if !p.quantized() {
		return 0
	}
	return p.quantization
}

// PackedReader fills codes and scales with those of the box of a quantized matrix that has that offset and size. The
// box begins at a block, and ends at one or with the rows.
type PackedReader = func(offset []int, size tensor.Shape, codes []byte, scales []float32) error

// LoadPacked is Load for values that are already in the format that Quantize gave the parameter.
func (p *Param) LoadPacked(storage Storage, read PackedReader) error {
	if !p.quantized() || p.flipped() {
		return fmt.Errorf("%s is not quantized along its rows", p.name)
	}
	for _, s := range p.settle() {
		err := s.loadPacked(storage, func(offset []int, size tensor.Shape, codes []byte, scales []float32) error {
			return read([]int{s.offset[0] + offset[0], s.offset[1] + offset[1]}, size, codes, scales)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// quantizing turns a reader of the parameter into one of the section's codes and scales.
func (s *section) quantizing(read Reader) PackedReader {
	read = s.inVariable(s.frozen, read)
	if s.flipped() {
		read = transposed(read)
	}
	var values []float32
	return func(offset []int, size tensor.Shape, codes []byte, scales []float32) error {
		values = slices.Grow(values[:0], size.Len())[:size.Len()]
		if err := read(offset, tensor.FromFloat32s(values, size...)); err != nil {
			return err
		}
		codeShape, scaleShape := s.quantization.Shapes(size[0], size[1])
		for i := range size[0] {
			quant.Encode(s.quantization, codes[i*codeShape[1]:], scales[i*scaleShape[1]:], values[i*size[1]:][:size[1]])
		}
		return nil
	}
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

func (s *section) loadPacked(storage Storage, read PackedReader) error {
	return storage.Fill(s.frozen, func(codesAt []int, codes *tensor.Tensor) error {
		return storage.Fill(s.scales, func(scalesAt []int, scales *tensor.Tensor) error {
			return s.fillBlocks(read, codesAt, codes, scalesAt, scales)
		})
	})
}

// packedElements is about how many elements are read at a time on their way to codes and scales.
const packedElements = 256 << 10

// fillBlocks reads the whole blocks that a rank's codes or scales touch, so that they come out the
// same under any layout. Codes and scales have the same rows.
func (s *section) fillBlocks(
	read PackedReader, codesAt []int, codes *tensor.Tensor, scalesAt []int, scales *tensor.Tensor,
) error {
	rows, codeCount, scaleCount := codes.Shape()[0], codes.Shape()[1], scales.Shape()[1]
	block := s.quantization.Block()
	blockBytes := quant.CodeBytes(s.quantization, block)
	firstBlock := min(codesAt[1]/blockBytes, scalesAt[1])
	endBlock := max(arith.CeilDiv(codesAt[1]+codeCount, blockBytes), scalesAt[1]+scaleCount)
	_, columns := s.quantizedSize()
	width := min(endBlock*block, columns) - firstBlock*block
	if width <= 0 {
		return nil
	}
	chunk := max(1, packedElements/width)
	codeShape, scaleShape := s.quantization.Shapes(min(chunk, rows), width)
	readCodes, readScales := make([]byte, codeShape.Len()), make([]float32, scaleShape.Len())
	for first := 0; first < rows; first += chunk {
		count := min(chunk, rows-first)
		err := read([]int{codesAt[0] + first, firstBlock * block}, tensor.Shape{count, width},
			readCodes[:count*codeShape[1]], readScales[:count*scaleShape[1]])
		if err != nil {
			return err
		}
		for i := range count {
			rowCodes, rowScales := readCodes[i*codeShape[1]:], readScales[i*scaleShape[1]:]
			copy(codes.Bytes()[(first+i)*codeCount:][:codeCount], rowCodes[codesAt[1]-firstBlock*blockBytes:])
			copy(scales.Float32s()[(first+i)*scaleCount:][:scaleCount], rowScales[scalesAt[1]-firstBlock:])
		}
	}
	return nil
}
