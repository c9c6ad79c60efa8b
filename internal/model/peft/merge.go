package peft

import (
	"cmp"
	"sync"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// Merged returns source with each adapted weight W replaced by W + scale·B·A, which is summed in float32.
func (a *Adapter) Merged(source family.Source) family.Source {
	return &merged{Source: source, adapter: a}
}

type merged struct {
	family.Source
	adapter *Adapter

	// The factors of the last weight are kept whole, since an expert's are scattered all over PEFT's tensors.
	mutex sync.Mutex
	last  factors
}

// factors are the values of a pair, with B scaled.
type factors struct {
	pair
	a, b []float32
}

func (m *merged) factorsOf(p pair) (factors, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.last.pair == p {
		return m.last, nil
	}
	a, b := tensor.New(tensor.Float32, p.a.Shape()...), tensor.New(tensor.Float32, p.b.Shape()...)
	if err := cmp.Or(m.Source.Fill(p.a, []int{0, 0}, a), m.Source.Fill(p.b, []int{0, 0}, b)); err != nil {
		return factors{}, err
	}
	m.last = factors{p, a.Float32s(), b.Float32s()}
	for i := range m.last.b {
		m.last.b[i] *= float32(p.scale)
	}
	return m.last, nil
}

// Fill implements family.Source.
func (m *merged) Fill(p *nn.Param, offset []int, part *tensor.Tensor) error {
	pair, adapted := m.adapter.pairs[p]
	if !adapted || part.Shape().Len() == 0 {
		return m.Source.Fill(p, offset, part)
	}
	kernels, err := kernel.Chosen()
	if err != nil {
		return err
	}
	f, err := m.factorsOf(pair)
	if err != nil {
		return err
	}
	sum := part.To(tensor.Float32)
	if err := m.Source.Fill(p, offset, sum); err != nil {
		return err
	}
	thread := pool.New(1) // which outruns a disk at any usual rank
	defer thread.Close()
	rows, columns := part.Shape()[0], part.Shape()[1]
	expertRows := p.Shape()[0] / max(1, p.Experts())
	for done := 0; done < rows; {
		row := offset[0] + done
		args := f.product(row/expertRows, row, offset[1])
		args.M, args.N = min(rows-done, expertRows-row%expertRows), columns
		args.Out, args.OutStride = sum.Float32s()[done*columns:][:args.M*columns], columns
		args.Addend = args.Out
		kernels.MatMul(thread, make([]byte, kernels.MatMulScratch(args, 1)), args)
		done += args.M
	}
	copy(part.Bytes(), sum.To(part.DType()).Bytes())
	return nil
}

// product returns the operands of an expert's update, from a row and a column of the weight on.
func (f factors) product(expert, row, column int) *kernel.MatMulArgs {
	rank, in := f.pair.b.Shape()[1], f.pair.a.Shape()[1]
	operand := func(values []float32, stride int) kernel.Operand {
		return kernel.Operand{Buf: kernel.Float32Buf(values), Stride: stride, Transposed: f.transposed}
	}
	if f.transposed {
		return &kernel.MatMulArgs{K: rank, A: operand(f.a[row:], in), B: operand(f.b[column*rank:], rank)}
	}
	return &kernel.MatMulArgs{K: rank, A: operand(f.b[row*rank:], rank), B: operand(f.a[expert*rank*in+column:], in)}
}
