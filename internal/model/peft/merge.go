package peft

import (
	"cmp"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// Merged returns source with each adapted weight W replaced by W + scale·B·A, which is summed in float32.
func (a *Adapter) Merged(source family.Source) family.Source { return merged{source, a} }

type merged struct {
	family.Source
	adapter *Adapter
}

// Fill implements family.Source. It reads only the parts of the factors that the box depends on.
func (m merged) Fill(p *nn.Param, offset []int, part *tensor.Tensor) error {
	pair, adapted := m.adapter.pairs[p]
	if !adapted {
		return m.Source.Fill(p, offset, part)
	}
	kernels, err := kernel.Chosen()
	if err != nil {
		return err
	}
	size, rank := part.Shape(), m.adapter.Rank
	out, in := 0, 1
	if pair.transposed {
		out, in = 1, 0
	}
	sum := part.To(tensor.Float32)
	a, b := tensor.New(tensor.Float32, rank, size[in]), tensor.New(tensor.Float32, size[out], rank)
	err = cmp.Or(m.Source.Fill(p, offset, sum),
		m.Source.Fill(pair.a, []int{0, offset[in]}, a), m.Source.Fill(pair.b, []int{offset[out], 0}, b))
	if err != nil {
		return err
	}
	scale, values := float32(m.adapter.scale()), b.Float32s()
	for i := range values {
		values[i] *= scale
	}
	left, right := b, a
	if pair.transposed {
		left, right = a, b
	}
	args := &kernel.MatMulArgs{
		M: size[0], N: size[1], K: rank, A: operand(left, pair.transposed), B: operand(right, pair.transposed),
		Out: sum.Float32s(), OutStride: size[1], Addend: sum.Float32s(),
	}
	thread := pool.New(1) // which outruns a disk at any usual rank
	defer thread.Close()
	kernels.MatMul(thread, make([]byte, kernels.MatMulScratch(args, 1)), args)
	copy(part.Bytes(), sum.To(part.DType()).Bytes())
	return nil
}

func operand(matrix *tensor.Tensor, transposed bool) kernel.Operand {
	return kernel.Operand{Buf: kernel.Float32Buf(matrix.Float32s()), Stride: matrix.Shape()[1], Transposed: transposed}
}
