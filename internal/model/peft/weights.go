package peft

import (
	"context"
	"errors"
	"fmt"

	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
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
	if !checkpoint.Is(s.dir) {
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
