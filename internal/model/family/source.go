package family

import (
	"slices"

	"golang.org/x/sync/errgroup"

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
	size, draw := part.Shape(), p.Initial(r.seed)
	rowBytes := size[1:].Len() * part.DType().Size()
	threads := min(r.threads, size[0])
	var drawing errgroup.Group
	for thread := range threads {
		start, end := thread*size[0]/threads, (thread+1)*size[0]/threads
		at, shape := slices.Clone(offset), slices.Clone(size)
		at[0], shape[0] = offset[0]+start, end-start
		rows := tensor.FromBytes(part.DType(), part.Bytes()[start*rowBytes:end*rowBytes], shape...)
		drawing.Go(func() error { return draw(at, rows) })
	}
	err := drawing.Wait()
	if row := r.tokens.padding - offset[0]; p == r.tokens.Weight && row >= 0 && row < size[0] {
		clear(part.Bytes()[row*rowBytes:][:rowBytes])
	}
	return err
}
