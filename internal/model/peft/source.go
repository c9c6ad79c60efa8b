package peft

import (
	"bytes"
	"cmp"

	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// Over returns a source of m's parameters that has the adapter's tensors in place of those of below. It reads from r,
// which comes from Open.
func (s *Stored) Over(m *family.Model, r Weights, below family.Source) family.Source {
	return overlay{s, m, r, below}
}

type overlay struct {
	stored *Stored
	model  *family.Model
	reader Weights
	below  family.Source
}

// DType implements models.Source.
func (o overlay) DType(p *nn.Param) tensor.DType {
	if info, ok := o.stored.find(o.model.Names(p)); ok {
		return info.DType
	}
	return o.below.DType(p)
}

// Fill implements models.Source.
func (o overlay) Fill(p *nn.Param, offset []int, part *tensor.Tensor) error {
	below := func(offset []int, part *tensor.Tensor) error { return o.below.Fill(p, offset, part) }
	if info, ok := o.stored.find(o.model.Names(p)); ok {
		return o.reader.Fill(info.Name, offset, part, below)
	}
	return below(offset, part)
}

// sameMatrix compares two matrices of one shape, a row at a time.
func sameMatrix(r Weights, a, b safetensors.Info) (bool, error) {
	width := a.Shape[1]
	if width == 0 { // then nothing bounds the number of rows
		return true, nil
	}
	left, right := tensor.New(tensor.Float32, 1, width), tensor.New(tensor.Float32, 1, width)
	for row := range a.Shape[0] {
		at := []int{row, 0}
		err := cmp.Or(r.Fill(a.Name, at, left, nil), r.Fill(b.Name, at, right, nil))
		if err != nil || !bytes.Equal(left.Bytes(), right.Bytes()) {
			return false, err
		}
	}
	return true, nil
}
