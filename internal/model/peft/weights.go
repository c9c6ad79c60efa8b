package peft

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"

	"github.com/shoal/shoal/internal/model/family"
)

// Weights is the open tensors of an adapter: PEFT's file, or a checkpoint.
type Weights interface {
	Tensors() []safetensors.Info
	// Fill fills part with the box of a tensor that starts at offset. Rows that are not stored come from frozen.
	Fill(name string, offset []int, part *tensor.Tensor, frozen nn.Reader) error
	Close() error
}

// Open opens the adapter's weights.
func (s *Stored) Open() (Weights, error) {
	if !s.isCheckpoint {
		r, err := safetensors.Open(s.path(WeightsFile))
		return file{r}, err
	}
	c, err := checkpoint.Open(context.Background(), s.dir, comm.Alone()) // an adapter is verified in a moment
	if err == nil && c.Base.Adapter != "" {
		return nil, errors.Join(c.Close(), fmt.Errorf("%s lacks the tensors that stayed frozen in %s; "+
			"resume the run to its end, and use the adapter that it saves", s.dir, c.Base.Adapter))
	}
	return c, err
}

type file struct{ *safetensors.Reader }

func (f file) Fill(name string, offset []int, part *tensor.Tensor, _ nn.Reader) error {
	return f.Read(part.Bytes(), name, part.DType(), safetensors.Box{Offset: offset, Size: part.Shape()})
}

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

// DType implements family.Source.
func (o overlay) DType(p *nn.Param) tensor.DType {
	if info, ok := o.stored.find(o.model.Names(p)); ok {
		return info.DType
	}
	return o.below.DType(p)
}

// Fill implements family.Source.
func (o overlay) Fill(p *nn.Param, offset []int, part *tensor.Tensor) error {
	below := func(offset []int, part *tensor.Tensor) error { return o.below.Fill(p, offset, part) }
	if info, ok := o.stored.find(o.model.Names(p)); ok {
		read := func(offset []int, part *tensor.Tensor) error { return o.reader.Fill(info.Name, offset, part, below) }
		return o.stored.slab(o.model, info.Name, p).Fill(read, offset, part)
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
