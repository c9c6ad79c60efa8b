package kernel

import (
	"unsafe"

	"github.com/shoal/shoal/internal/base/pool"
)

// RopeArgs describes rotary position embedding in Hugging Face's layout, which pairs element i of a head with
// element i + HeadDim/2.
type RopeArgs struct {
	Tokens, Heads, HeadDim int
	Inverse                bool      // rotate backwards, which is also the gradient
	X, Out                 Buf       // [Tokens, Heads, HeadDim]; Out may be X
	Cos, Sin               []float32 // [Tokens, HeadDim/2]
}

type ropeRoutines struct {
	// rotateHeads rotates the heads, of 2*pairs elements each, of one token; sign multiplies sin.
	rotateHeads func(y, x, cos, sin *float32, heads, pairs int, sign float32)
}

// RopeScratch returns the bytes of scratch that Rope needs.
func (s *Set) RopeScratch(args *RopeArgs, threads int) int {
	return scratchRowsSize(threads, args.Heads*args.HeadDim)
}

// Rope rotates X into Out. HeadDim must be even.
func (s *Set) Rope(p *pool.Pool, scratch []byte, args *RopeArgs) {
	width, pairs := args.Heads*args.HeadDim, args.HeadDim/2
	if width == 0 {
		return
	}
	sign := float32(1)
	if args.Inverse {
		sign = -1
	}
	spare, _ := cutScratchRows(scratch, p.Threads(), width)
	splitRows(p, args.Tokens, width, func(worker, first, end int) {
		for token := first; token < end; token++ {
			x := s.loadRow(args.X, token*width, spare.row(worker))
			y := rowBuffer(args.Out, token*width, spare.row(worker))
			cos, sin := args.Cos[token*pairs:][:pairs], args.Sin[token*pairs:][:pairs]
			s.rotateHeads(&y[0], &x[0], &cos[0], &sin[0], args.Heads, pairs, sign)
			s.storeRow(args.Out, token*width, y)
		}
	})
}

func rotateHeadsPlain(y, x, cos, sin *float32, heads, pairs int, sign float32) {
	ys, xs, sines := unsafe.Slice(y, 2*heads*pairs), unsafe.Slice(x, 2*heads*pairs), unsafe.Slice(sin, pairs)
	for head := range heads {
		for i, c := range unsafe.Slice(cos, pairs) {
			low, high := 2*head*pairs+i, (2*head+1)*pairs+i
			a, b, s := xs[low], xs[high], sign*sines[i]
			ys[low], ys[high] = float32(a*c)-float32(b*s), float32(b*c)+float32(a*s)
		}
	}
}
