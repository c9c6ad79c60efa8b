package packed

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/tensor"
)

// nf4State ends the name of the tensor whose bytes are a bitsState in JSON.
const nf4State = ".quant_state.bitsandbytes__nf4"

// bitsState is what bitsandbytes says about a weight. Its blocks run through the whole matrix, across the ends of rows.
type bitsState struct {
	Shape []int `json:"shape"`
	Block int   `json:"blocksize"`
	// With double quantization a scale is itself a code, in blocks of NestedBlock, and NestedOffset is added to it.
	NestedBlock  int     `json:"nested_blocksize"`
	NestedOffset float64 `json:"nested_offset"`
}

func (m *matrix) readState() (state bitsState, err error) {
	const maxBytes, maxSize = 1 << 12, 1 << 30
	info, err := m.part(m.name + nf4State)
	if err != nil {
		return state, err
	}
	text := make([]byte, min(info.Bytes(), maxBytes))
	if err := m.reader.ReadBytes(text, info.Name, 0); err != nil {
		return state, fmt.Errorf("cannot be read: %w", err)
	}
	if err := json.Unmarshal(text, &state); err != nil {
		return state, fmt.Errorf("has an invalid quant_state: %.200w", err)
	}
	sizes := slices.Concat(state.Shape, []int{state.Block})
	if len(state.Shape) != 2 || slices.Min(sizes) < 1 || slices.Max(sizes) > maxSize || state.NestedBlock > maxSize {
		return state, fmt.Errorf("has a quant_state without the shape of a matrix and the size of a block: %.200q", text)
	}
	return state, nil
}

// openBitsAndBytes opens an NF4 weight. Its codes may be declared as any type, as bnb_4bit_quant_storage has it.
func (m *matrix) openBitsAndBytes(codes safetensors.Info) error {
	state, err := m.readState()
	if err != nil {
		return err
	}
	m.kind, m.rows, m.columns, m.stretch = tensor.NF4, state.Shape[0], state.Shape[1], state.Block
	m.origin = func(row int) int { return row * m.columns }
	if want := quant.CodeBytes(m.kind, m.rows*m.columns); codes.Bytes() != int64(want) {
		return fmt.Errorf("has %d bytes, but its shape %v needs %d", codes.Bytes(), state.Shape, want)
	}
	levels, err := m.readWhole(m.name+".quant_map", len(quant.Levels(m.kind)))
	if err != nil {
		return err
	}
	if !slices.Equal(levels, quant.Levels(m.kind)) {
		return errors.New("has a quant_map that is not NF4's")
	}
	blocks := arith.CeilDiv(m.rows*m.columns, state.Block)
	if state.NestedBlock > 0 {
		return m.openNested(state, blocks)
	}
	m.readScales, err = m.openFloats(m.name+".absmax", blocks)
	return err
}

func (m *matrix) openNested(state bitsState, blocks int) error {
	info, err := m.part(m.name + ".absmax")
	if err != nil {
		return err
	}
	if info.TypeName() != bytesType || info.Shape.Len() != blocks {
		return fmt.Errorf("has %.200q as %s%v, and not as %d bytes", info.Name, info.TypeName(), info.Shape, blocks)
	}
	levels, err := m.readWhole(m.name+".nested_quant_map", 256)
	if err != nil {
		return err
	}
	size := state.NestedBlock
	readOuter, err := m.openFloats(m.name+".nested_absmax", arith.CeilDiv(blocks, size))
	readInner := m.lookingUp(info.Name, levels)
	m.readScales = func(dst []float32, first int) error {
		outer := make([]float32, (first+len(dst)-1)/size+1-first/size)
		err := errors.Join(readInner(dst, first), readOuter(outer, first/size))
		for i, level := range dst {
			// The conversion forbids fusing, which bitsandbytes does not do.
			dst[i] = float32(level*outer[(first+i)/size-first/size]) + float32(state.NestedOffset)
		}
		return err
	}
	return err
}
