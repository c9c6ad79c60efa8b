package dataset

import (
	"fmt"
	"math"
	"slices"
)

// A packing divides rows into packs.
type packing struct {
	rows   []int32 // the rows' indices, pack after pack
	starts []int32 // where each pack starts in rows, and where the last ends
	most   Counts  // in any pack
}

func (p *packing) len() int { return len(p.starts) - 1 }

func (p *packing) at(i int) []int32 { return p.rows[p.starts[i]:p.starts[i+1]] }

// pack puts each row, in file order or in an order drawn from the seed, into the first pack with room for it.
func pack(rows Rows, b Batching) (*packing, error) {
	packOf := make([]int32, rows.Len()) // holds each row's length until the row is placed
	for i, size := range rows.sizes() {
		packOf[i] = size.tokens
	}
	length := max(b.SequenceLen, int(slices.Max(packOf)))
	if length > math.MaxInt32/b.MicroBatchSize {
		return nil, fmt.Errorf("cannot pack rows into %d times %d tokens; check micro_batch_size and sequence_len",
			b.MicroBatchSize, length)
	}
	bins := newBins(int32(b.MicroBatchSize * length))
	order := newPermutation(rows.Len(), b.Shuffle, hash(b.Seed, packStream))
	for k := range packOf {
		i := order.at(k)
		packOf[i] = bins.place(packOf[i])
	}

	counts := make([]Counts, bins.used)
	for i, size := range rows.sizes() {
		counts[packOf[i]].add(size)
	}
	// Each pack's entry in starts begins at its end, and moves back as its rows arrive, the last first.
	p := &packing{rows: make([]int32, rows.Len()), starts: make([]int32, len(counts)+1)}
	end := int32(0)
	for n, c := range counts {
		end += int32(c.Rows)
		p.starts[n], p.starts[n+1], p.most = end, end, p.most.Max(c)
	}
	for k := len(packOf) - 1; k >= 0; k-- {
		i := order.at(k)
		p.starts[packOf[i]]--
		p.rows[p.starts[packOf[i]]] = int32(i)
	}
	return p, nil
}

// bins finds the first bin with enough room in logarithmic time.
type bins struct {
	capacity int32
	used     int
	// room is a binary tree in heap order from index 1. Its leaves are the bins, and a node has its children's most room.
	room []int32
}

func newBins(capacity int32) *bins { return &bins{capacity: capacity, room: []int32{0, capacity}} }

// place puts an item that is no larger than a bin into the first that has room, and returns which.
func (b *bins) place(size int32) int32 {
	if b.room[1] < size {
		b.grow()
	}
	node, leaves := 1, len(b.room)/2
	for node < leaves {
		node *= 2
		if b.room[node] < size {
			node++
		}
	}
	bin := node - leaves
	b.used = max(b.used, bin+1)
	b.room[node] -= size
	for node /= 2; node > 0; node /= 2 {
		b.update(node)
	}
	return int32(bin)
}

func (b *bins) update(node int) { b.room[node] = max(b.room[2*node], b.room[2*node+1]) }

// grow doubles the number of bins.
func (b *bins) grow() {
	old, leaves := b.room[len(b.room)/2:], len(b.room)
	b.room = make([]int32, 2*leaves)
	for node := leaves + copy(b.room[leaves:], old); node < len(b.room); node++ {
		b.room[node] = b.capacity
	}
	for node := leaves - 1; node > 0; node-- {
		b.update(node)
	}
}
