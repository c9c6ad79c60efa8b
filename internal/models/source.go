package models

import (
	"sync"

	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// Source gives a model's parameters their first values. It is safe for concurrent use.
type Source interface {
	// Fill fills part with the box of p that has part's shape and starts at offset.
	Fill(p *nn.Param, offset []int, part *tensor.Tensor) error
	// DType returns the type in which the source holds p.
	DType(p *nn.Param) tensor.DType
}

// Random returns new weights, distributed as those of transformers are. They depend on the seed, but neither on the
// number of threads that draw them nor on the boxes asked for.
func (m *Model) Random(seed uint64, threads int) Source {
	return random{tokens: m.tokens, seed: seed, threads: max(1, threads)}
}

type random struct {
	tokens  *tokenEmbedding
	seed    uint64
	threads int
}

// DType implements Source.
func (random) DType(*nn.Param) tensor.DType { return tensor.Float32 }

// Fill implements Source.
func (r random) Fill(p *nn.Param, offset []int, part *tensor.Tensor) error {
	shape, size := p.Shape(), part.Shape()
	if size.Len() == 0 {
		return nil
	}
	width := size[len(size)-1]
	rows, rowBytes := size.Len()/width, width*part.DType().Size()
	threads := min(r.threads, rows)
	var drawing sync.WaitGroup
	for thread := range threads {
		drawing.Go(func() {
			row := tensor.New(tensor.Float32, width)
			for i := thread * rows / threads; i < (thread+1)*rows/threads; i++ {
				r.draw(p, row.Float32s(), indexInParam(shape, offset, size, i*width))
				copy(part.Bytes()[i*rowBytes:], row.To(part.DType()).Bytes())
			}
		})
	}
	drawing.Wait()
	return nil
}

// draw fills values, which lie within one row of p, from the row-major index first on.
func (r random) draw(p *nn.Param, values []float32, first int) {
	if p == r.tokens.Weight && first/p.Shape()[1] == r.tokens.padding {
		clear(values)
		return
	}
	p.Initialize(values, first, r.seed)
}

// indexInParam turns a row-major index in a box into one in the whole shape.
func indexInParam(shape tensor.Shape, offset []int, size tensor.Shape, inBox int) int {
	index, stride := 0, 1
	for d := len(shape) - 1; d >= 0; d-- {
		index += (offset[d] + inBox%size[d]) * stride
		inBox /= size[d]
		stride *= shape[d]
	}
	return index
}
