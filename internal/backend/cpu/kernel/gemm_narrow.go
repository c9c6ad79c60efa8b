package kernel

import "github.com/shoal/shoal/internal/base/pool"

// A product at most one vector wide, such as an adapter's, wastes lanes and loads an element of A for every
// multiply-add. Its transpose does neither, and has the same bits because multiplication commutes.

// isNarrow reports whether a product is better computed as its transpose.
func (s *Set) isNarrow(args *MatMulArgs) bool {
	return args.N <= s.gemm.lanes && args.M >= s.gemm.panel && len(args.More) == 0 && args.B.Format == 0
}

// flippedTile returns the floats of one finished part of a narrow product.
func (s *Set) flippedTile(rows int) int { return min(rows, s.gemm.width) * s.gemm.lanes }

func (s *Set) flippedTilesSize(rows, threads int) int {
	return scratchRowsSize(threads, s.flippedTile(rows))
}

// multiplyFlipped computes Bᵀ·Aᵀ.
func (s *Set) multiplyFlipped(p *pool.Pool, scratch []byte, args *MatMulArgs) {
	tiles, scratch := cutScratchRows(scratch, p.Threads(), s.flippedTile(args.M))
	s.multiply(p, scratch, s.flip(args, tiles))
}

// flip returns the transposed product, whose epilogue turns each part back in its worker's row of tiles.
func (s *Set) flip(args *MatMulArgs, tiles scratchRows) *MatMulArgs {
	return &MatMulArgs{
		M: args.N, N: args.M, K: args.K, A: args.B.transpose(), B: args.A.transpose(),
		Epilogue: func(worker int, flipped Tile) {
			t := Tile{flipped.Col, flipped.Row, flipped.Cols, flipped.Rows, s.gemm.lanes, tiles.row(worker)}
			sums := Operand{Buf: Float32Buf(flipped.Data), Stride: flipped.Stride, Transposed: true}
			s.pack.read(t.Data, t.Stride, &sums, 0, 0, t.Rows, t.Cols)
			s.deliver(worker, t, args)
		},
	}
}

// deliver sends a finished tile where args want it.
func (s *Set) deliver(worker int, t Tile, args *MatMulArgs) {
	if args.Epilogue != nil {
		t.Data = t.Data[:extent(t.Rows, t.Cols, t.Stride)]
		args.Epilogue(worker, t)
		return
	}
	at := t.Row*args.OutStride + t.Col
	// A product of no depth only adds and copies.
	p := product{m: t.Rows, n: t.Cols, start: t.Data, startStride: t.Stride}
	p.out, p.outStride = args.Out[at:], args.OutStride
	if args.Addend != nil {
		p.addend = args.Addend[at:]
	}
	s.gemm.run(&p, &hintList{})
}
