package kernel

import (
	"unsafe"

	"github.com/shoal/shoal/internal/base/pool"
)

// RopeArgs describes rotary position embedding.
type RopeArgs struct {
	Tokens, Heads, HeadDim int
	Before, After          int       // the elements at either end of a head that do not turn
	Adjacent               bool      // pair neighbours, and not the two halves of what turns
	Inverse                bool      // rotate backwards, which is also the gradient
	X, Out                 Buf       // [Tokens, Heads, HeadDim]; Out may be X
	Cos, Sin               []float32 // [Tokens, pairs]
}

func (a *RopeArgs) pairs() int { return (a.HeadDim - a.Before - a.After) / 2 }

type ropeRoutines struct {
	// rotateHeads rotates the heads, of 2*pairs elements each, of one token; sign multiplies sin.
	rotateHeads func(y, x, cos, sin *float32, heads, pairs int, sign float32)
}

// RopeScratch returns the bytes of scratch that Rope needs.
func (s *Set) RopeScratch(args *RopeArgs, threads int) int {
	return scratchRowsSize(threads, args.Heads*args.HeadDim)
}

// Rope rotates X into Out. The number of elements that turn must be even and positive.
func (s *Set) Rope(p *pool.Pool, scratch []byte, args *RopeArgs) {
	width, pairs := args.Heads*args.HeadDim, args.pairs()
	if width == 0 {
		return
	}
	sign := float32(1)
	if args.Inverse {
		sign = -1
	}
	rotate := s.rotateHeads
	if args.Adjacent {
		rotate = rotateNeighboursPlain
	}
	spare, _ := cutScratchRows(scratch, p.Threads(), width)
	splitRows(p, args.Tokens, width, func(worker, first, end int) {
		for token := first; token < end; token++ {
			x := s.loadRow(args.X, token*width, spare.row(worker))
			y := rowBuffer(args.Out, token*width, spare.row(worker))
			cos, sin := args.Cos[token*pairs:][:pairs], args.Sin[token*pairs:][:pairs]
			if 2*pairs == args.HeadDim {
				rotate(&y[0], &x[0], &cos[0], &sin[0], args.Heads, pairs, sign)
			} else {
				if &y[0] != &x[0] {
					copy(y, x[:width])
				}
				for at := args.Before; at < width; at += args.HeadDim {
					rotate(&y[at], &x[at], &cos[0], &sin[0], 1, pairs, sign)
				}
			}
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

func rotateNeighboursPlain(y, x, cos, sin *float32, heads, pairs int, sign float32) {
	ys, xs, sines := unsafe.Slice(y, 2*heads*pairs), unsafe.Slice(x, 2*heads*pairs), unsafe.Slice(sin, pairs)
	for head := range heads {
		for i, c := range unsafe.Slice(cos, pairs) {
			at := 2 * (head*pairs + i)
			a, b, s := xs[at], xs[at+1], sign*sines[i]
			ys[at], ys[at+1] = float32(a*c)-float32(b*s), float32(b*c)+float32(a*s)
		}
	}
}
