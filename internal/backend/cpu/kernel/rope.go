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

// spareWidth is a worker's room for a token's heads and for its angles.
func (a *RopeArgs) spareWidth() int {
	if a.Adjacent {
		return a.Heads*a.HeadDim + 4*a.pairs()
	}
	return a.Heads * a.HeadDim
}

// angles returns those of a token as its routine takes them, in room if that is not how they are stored.
func (a *RopeArgs) angles(token int, room []float32) (cos, sin []float32) {
	pairs := a.pairs()
	cos, sin = a.Cos[token*pairs:][:pairs], a.Sin[token*pairs:][:pairs]
	if !a.Adjacent {
		return cos, sin
	}
	cosines, sines := room[:2*pairs], room[2*pairs:][:2*pairs]
	for i := range pairs {
		cosines[2*i], cosines[2*i+1], sines[2*i], sines[2*i+1] = cos[i], cos[i], -sin[i], sin[i]
	}
	return cosines, sines
}

type ropeRoutines struct {
	// rotateHeads rotates the heads, of 2*pairs elements each, of one token; sign multiplies sin.
	rotateHeads func(y, x, cos, sin *float32, heads, pairs int, sign float32)
	// rotateNeighbours does so for adjacent pairs. It takes a cos and a sin for each element, with a pair's first sin
	// negated.
	rotateNeighbours func(y, x, cos, sin *float32, heads, pairs int, sign float32)
}

// RopeScratch returns the bytes of scratch that Rope needs.
func (s *Set) RopeScratch(args *RopeArgs, threads int) int {
	return scratchRowsSize(threads, args.spareWidth())
}

// Rope rotates X into Out. The number of elements that turn must be even and positive.
func (s *Set) Rope(p *pool.Pool, scratch []byte, args *RopeArgs) {
	width, pairs := args.Heads*args.HeadDim, args.pairs()
	if width == 0 {
		return
	}
	sign, rotate := float32(1), s.rotateHeads
	if args.Inverse {
		sign = -1
	}
	if args.Adjacent {
		rotate = s.rotateNeighbours
	}
	spare, _ := cutScratchRows(scratch, p.Threads(), args.spareWidth())
	splitRows(p, args.Tokens, width, func(worker, first, end int) {
		row, room := spare.row(worker)[:width], spare.row(worker)[width:]
		for token := first; token < end; token++ {
			x, y := s.loadRow(args.X, token*width, row), rowBuffer(args.Out, token*width, row)
			cos, sin := args.angles(token, room)
			if 2*pairs == args.HeadDim {
				rotate(&y[0], &x[0], &cos[0], &sin[0], args.Heads, pairs, sign)
			} else {
				copy(y, x)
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
	ys, xs := unsafe.Slice(y, 2*heads*pairs), unsafe.Slice(x, 2*heads*pairs)
	cosines, sines := unsafe.Slice(cos, 2*pairs), unsafe.Slice(sin, 2*pairs)
	for at := 0; at < len(xs); at += 2 {
		a, b, i := xs[at], xs[at+1], at%(2*pairs)
		ys[at] = float32(a*cosines[i]) + float32(b*(sign*sines[i]))
		ys[at+1] = float32(b*cosines[i+1]) + float32(a*(sign*sines[i+1]))
	}
}
