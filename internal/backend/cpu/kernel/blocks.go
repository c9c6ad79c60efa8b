package kernel

import (
	"math"
	"slices"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
)

// PickBlocksArgs describes the choice, for each token, of the finished blocks of its document that score highest. A block's key
// is that of its last token, and its score is the sum over the heads of max(0, q·key).
type PickBlocksArgs struct {
	Tokens, Heads, HeadDim int
	// Q is [Tokens, Heads, HeadDim], and Keys is [Tokens, HeadDim].
	Q, Keys   Buf
	Positions []int32
	// With Pages, the tokens continue sequences, and their keys join the earlier ones in Cache, [pages, Pages.Size, HeadDim].
	Pages Pages
	Cache Buf
	// Picks receives each token's blocks, the best first and the earlier of two that tie, and then -1 if it has too few.
	Picks Picks
}

// A task scores a few tokens against a tile of blocks at a time.
const pickingTokens, pickingBlocks = 16, 256

// pickingSpace is a worker's own memory.
type pickingSpace struct {
	dots, scores []float32
	best         [pickingTokens]shortlist
	products     []byte
	keys         []byte // of a tile, gathered from pages
}

func (s *Set) carvePickingSpace(c *carver, a *PickBlocksArgs) *pickingSpace {
	rows := min(a.Tokens, pickingTokens) * a.Heads
	space := &pickingSpace{
		dots: carve[float32](c, rows*paddedStride(pickingBlocks)), scores: carve[float32](c, pickingBlocks),
		products: carve[byte](c, s.MatMulScratch(&MatMulArgs{M: rows, N: pickingBlocks, K: a.HeadDim}, 1)),
	}
	if a.Pages.Size > 0 {
		space.keys = carve[byte](c, pickingBlocks*a.HeadDim*a.Cache.DType.Size())
	}
	for i := range space.best {
		space.best[i] = shortlist{want: a.Picks.Count, room: carve[uint64](c, 2*a.Picks.Count)}
	}
	return space
}

// PickBlocksScratch returns the scratch bytes that PickBlocks needs.
func (s *Set) PickBlocksScratch(a *PickBlocksArgs, threads int) int {
	var c carver
	s.carvePickingSpace(&c, a)
	return threads * c.used
}

// PickBlocks writes the picks, in memory that does not grow with the tokens.
func (s *Set) PickBlocks(p *pool.Pool, scratch []byte, a *PickBlocksArgs) {
	step := pickingTokens
	if a.Pages.Sequences > 1 {
		step = 1
	}
	if a.Pages.Size > 0 {
		for token, position := range a.Positions {
			copy(a.cached(token, int(position)), a.Keys.From(token*a.HeadDim).Data)
		}
	}
	tasks, workerBytes := arith.CeilDiv(a.Tokens, step), s.PickBlocksScratch(a, 1)
	p.Run(tasks, func(worker, task int) {
		first := (tasks - 1 - task) * step // the last tokens see the most
		for end := min(a.Tokens, first+step); end > first; {
			start := max(first, end-1-int(a.Positions[end-1]))
			space := s.carvePickingSpace(&carver{memory: scratch[worker*workerBytes:]}, a)
			s.pickInDocument(space, a, tokenRun{start, end - start})
			end = start
		}
	})
}

// cached returns the place of the key at a position of a token's sequence.
func (a *PickBlocksArgs) cached(token, position int) []byte {
	page, place := a.Pages.find(token, position)
	row := page*a.Pages.Size + place
	return a.Cache.Slice(row*a.HeadDim, (row+1)*a.HeadDim).Data
}

// keysOf returns the keys of some blocks of a token's document.
func (a *PickBlocksArgs) keysOf(space *pickingSpace, token int, blocks tokenRun) Operand {
	size := a.Picks.BlockSize
	first := (blocks.first+1)*size - 1
	if a.Pages.Size == 0 {
		start := token - int(a.Positions[token])
		return Operand{Buf: a.Keys.From((start + first) * a.HeadDim), Stride: size * a.HeadDim, Transposed: true}
	}
	keys := Buf{a.Cache.DType, space.keys}
	for i := range blocks.count {
		copy(keys.From(i*a.HeadDim).Data, a.cached(token, first+i*size))
	}
	return Operand{Buf: keys, Stride: a.HeadDim, Transposed: true}
}

func (s *Set) pickInDocument(space *pickingSpace, a *PickBlocksArgs, tokens tokenRun) {
	size, position, stride := a.Picks.BlockSize, int(a.Positions[tokens.first]), paddedStride(pickingBlocks)
	blocks, thread := (position+tokens.count)/size, pool.New(1)
	for first := 0; first < blocks; first += pickingBlocks {
		count := min(pickingBlocks, blocks-first)
		s.MatMul(thread, space.products, &MatMulArgs{
			M: tokens.count * a.Heads, N: count, K: a.HeadDim, Out: space.dots, OutStride: stride,
			A: Operand{Buf: a.Q.From(tokens.first * a.Heads * a.HeadDim), Stride: a.HeadDim},
			B: a.keysOf(space, tokens.first, tokenRun{first, count}),
		})
		for i := range tokens.count {
			scores := space.scores[:max(0, min(count, (position+i+1)/size-first))]
			clear(scores)
			for head := range a.Heads {
				addPositive(scores, space.dots[(i*a.Heads+head)*stride:])
			}
			for j, score := range scores {
				space.best[i].offer(first+j, score)
			}
		}
	}
	for i := range tokens.count {
		space.best[i].list(a.Picks.Blocks[(tokens.first+i)*a.Picks.Count:][:a.Picks.Count])
	}
}

// addPositive adds max(0, x) to each sum. It goes by the sign bit, since a branch would be mispredicted half of the time.
func addPositive(sums, xs []float32) {
	for j, x := range xs[:len(sums)] {
		bits := int32(math.Float32bits(x))
		sums[j] += math.Float32frombits(uint32(bits &^ (bits >> 31)))
	}
}

// A shortlist finds the best of a stream of scores, none of which is negative. An entry has the complement of a score's bits
// above its index, so the least entry is the best.
type shortlist struct {
	want, count int
	room        []uint64
	full        bool // the first want entries are sorted
}

func (l *shortlist) offer(index int, score float32) {
	entry := uint64(^math.Float32bits(score))<<32 | uint64(index)
	if l.full && entry > l.room[l.want-1] {
		return
	}
	l.room[l.count] = entry
	l.count++
	if l.count == len(l.room) {
		slices.Sort(l.room)
		l.count, l.full = l.want, true
	}
}

// list fills indices with those of the best, and then with -1.
func (l *shortlist) list(indices []int32) {
	slices.Sort(l.room[:l.count])
	for i := range indices {
		indices[i] = -1
		if i < l.count {
			indices[i] = int32(l.room[i] & math.MaxInt32)
		}
	}
}
