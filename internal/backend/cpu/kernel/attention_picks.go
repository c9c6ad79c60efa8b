package kernel

import (
	"math"
	"math/bits"

	"github.com/shoal/shoal/internal/base/arith"
)

// Picks narrows what each query sees to some blocks of its document, and to its own block while that is unfinished.
// The zero value narrows nothing.
type Picks struct {
	BlockSize, Count int
	Blocks           []int32 // [Tokens, Count], in any order; a number that is not that of a block stands for none
}

// blocksIn returns the most blocks that a document of that many tokens has.
func (p *Picks) blocksIn(tokens int) int {
	if p.BlockSize == 0 {
		return 0
	}
	return arith.CeilDiv(tokens, p.BlockSize)
}

// each calls see for each of the blocks from first up to end that a token at a position sees.
func (p *Picks) each(token, position, first, end int, see func(block int)) {
	for _, block := range p.Blocks[token*p.Count:][:p.Count] {
		if first <= int(block) && int(block) < end {
			see(int(block))
		}
	}
	if own := position / p.BlockSize; (position+1)%p.BlockSize != 0 && first <= own && own < end {
		see(own)
	}
}

// hideInRow hides what a token at a position has not picked from its scores, which are for the positions from first on.
// picked is room for a flag for each block.
func (p *Picks) hideInRow(scores []float32, first, token, position int, picked []bool) {
	if p.BlockSize == 0 {
		return
	}
	picked = picked[:p.blocksIn(first+len(scores))]
	clear(picked[first/p.BlockSize:])
	p.each(token, position, first/p.BlockSize, len(picked), func(block int) { picked[block] = true })
	for block := first / p.BlockSize; block < len(picked); block++ {
		if start := block*p.BlockSize - first; !picked[block] {
			fillFloats(scores[max(0, start):min(len(scores), start+p.BlockSize)], float32(math.Inf(-1)))
		}
	}
}

// loadPicks fills pickers for the blocks that hold some keys.
func (t *attentionTask) loadPicks(queries, keys tokenRun) {
	if t.Picks.BlockSize == 0 || keys.count == 0 {
		return
	}
	position := int(t.Positions[keys.first])
	first, end := position/t.Picks.BlockSize, t.Picks.blocksIn(position+keys.count)
	clear(t.pickers[first:end])
	for j := range queries.count {
		token := queries.first + j
		t.Picks.each(token, int(t.Positions[token]), first, end, func(block int) { t.pickers[block] |= 1 << j })
	}
}

// hideUnpicked puts minus infinity in scores where the query has not picked the key's block.
func (t *attentionTask) hideUnpicked(p *pairing) {
	if t.Picks.BlockSize == 0 {
		return
	}
	for i := range p.keys.count {
		pickers := t.pickers[int(t.Positions[p.keys.first+i])/t.Picks.BlockSize] >> p.col
		for others := ^pickers & (1<<p.cols - 1); others != 0; others &= others - 1 {
			t.scores[i*attentionBlock+bits.TrailingZeros64(others)] = t.minusInfinity[0]
		}
	}
}
