package family

import (
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// An indexer is the selector of Qwen4. It cuts a document into blocks, gives each the mean of its tokens' keys, and lets a token
// attend to the blocks that its own small query scores highest. A choice has no gradient, so its parameters never train.
type indexer struct {
	qk           *nn.Linear
	qNorm, kNorm *nn.Norm
	headSize     int
	blockSize    int
	count        int // of the blocks that a token picks
}

// Select implements selector.
func (ix *indexer) Select(p *pass, x graph.Value, options *graph.AttentionOptions) {
	// These come first because a program holds only the weights that its graphs read. What goes unused costs no work.
	qk := ix.qk.ForwardSections(x)
	q := p.rotation.apply(ix.qNorm.Forward(splitHeads(qk[0], ix.headSize)))
	k := ix.blockKeys(p, qk[1])
	longest := x.Dim(0).Longest()
	if p.cache != nil {
		longest = p.cache.Context
	}
	if longest/ix.blockSize <= ix.count { // every block would be picked, and plain attention is faster
		return
	}
	options.BlockSize = ix.blockSize
	if p.cache == nil {
		options.Blocks = p.across(func(whole unfolder) graph.Value {
			return graph.PickBlocks(whole(q), whole(k), whole(p.positions), ix.blockSize, ix.count)
		})
		return
	}
	g, keys := x.Graph(), p.paged(store{"indexer.keys", []int{p.cache.PageSize, ix.headSize}, wholeStore}, k.DType())
	blocks, allKeys := graph.PagedPickBlocks(q, k, p.positions, p.pages, g.Read(keys), ix.blockSize, ix.count)
	g.Write(keys, allKeys)
	options.Blocks = blocks
}

// blockKeys gives each token the key of a block that would end with it: the mean, normed, and turned by its first position.
func (ix *indexer) blockKeys(p *pass, k graph.Value) graph.Value {
	g := k.Graph()
	if ix.blockSize > 1 {
		mean := graph.Broadcast(g.Scalar(1/float64(ix.blockSize)), graph.Fixed(ix.headSize), graph.Fixed(ix.blockSize))
		k = convolve(p, store{name: "indexer.recent", headDim: wholeStore}, k, mean, graph.ConvOptions{})
	}
	firsts := graph.Sub(p.positions, g.Constant(tensor.FromInt32s([]int32{int32(ix.blockSize - 1)})))
	return joinHeads(p.rope.at(firsts).apply(splitHeads(ix.kNorm.Forward(k), ix.headSize)))
}

// indexer builds that of the layer's self_attn. Every tensor-parallel rank holds it whole, and so picks the same blocks.
func (b layerBuilder) indexer(f *fields) selector {
	heads, budget := f.size("indexer_n_heads", 16, maxHeads), f.size("indexer_budget", 2048, maxPositions)
	ix := &indexer{
		headSize:  f.size("indexer_head_dim", 256, maxHeadSize),
		blockSize: f.size("indexer_compress_ratio", 4, maxTaps),
	}
	ix.count = budget / ix.blockSize
	f.integer("indexer_kv_heads", 1, 1, 1)
	if budget%ix.blockSize != 0 {
		f.failf("indexer_budget", "%d is not a multiple of indexer_compress_ratio, which is %d", budget, ix.blockSize)
	}
	if turning := 2 * len(b.rope.angles); turning > ix.headSize {
		f.failf("indexer_head_dim", "%d is less than the %d elements that RoPE turns", ix.headSize, turning)
	}

	b = b.in("indexer")
	ix.qk = b.linear("index_qk_proj", b.width, false, heads*ix.headSize, ix.headSize)
	ix.qNorm = b.model.Params.OffsetRMSNorm(b.name("q_layernorm"), ix.headSize, b.epsilon)
	ix.kNorm = b.model.Params.OffsetRMSNorm(b.name("k_layernorm"), ix.headSize, b.epsilon)
	for _, p := range []*nn.Param{ix.qk.Weight, ix.qNorm.Weight, ix.kNorm.Weight} {
		p.Fix()
	}
	return ix
}
