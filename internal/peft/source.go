package peft

import (
	"bytes"
	"cmp"

	"github.com/shoal/shoal/internal/models"
	"github.com/shoal/shoal/internal/safetensors"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// Over returns a source of m's parameters that has the adapter's tensors in place of those of below. It reads from r,
// which comes from Open.
func (s *Stored) Over(m *models.Model, r *safetensors.Reader, below models.Source) models.Source {
	return overlay{s, m, r, below}
}

type overlay struct {
	stored *Stored
	model  *models.Model
	reader *safetensors.Reader
	below  models.Source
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
	if info, ok := o.stored.find(o.model.Names(p)); ok {
		return o.reader.Read(part.Bytes(), info.Name, part.DType(), safetensors.Box{Offset: offset, Size: part.Shape()})
	}
	return o.below.Fill(p, offset, part)
}

// sameMatrix compares two matrices of one shape, a row at a time.
func sameMatrix(r *safetensors.Reader, a, b safetensors.Info) (bool, error) {
	width := a.Shape[1]
	left, right := tensor.New(tensor.Float32, width).Bytes(), tensor.New(tensor.Float32, width).Bytes()
	for row := 0; row < a.Shape[0] && width > 0; row++ {
		box := safetensors.Box{Offset: []int{row, 0}, Size: tensor.Shape{1, width}}
		err := cmp.Or(r.Read(left, a.Name, tensor.Float32, box), r.Read(right, b.Name, tensor.Float32, box))
		if err != nil || !bytes.Equal(left, right) {
			return false, err
		}
	}
	return true, nil
}
