package kernel

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/shoal/shoal/tensor"
)

// routedCase is one product of a mixture, whose experts have a matrix of that many rows and columns.
type routedCase struct {
	name          string
	tokens        int
	rows, columns int
	// The operand on the side of the rows, or that of the columns, has a row for each token and not for each slot.
	rowsPerToken, columnsPerToken bool
}

func (c routedCase) benchmark(b *testing.B, s *Set, dtype tensor.DType, pass string) {
	const experts, slots, beyondCaches = 32, 8, 64 << 20
	args, rng := &RoutedArgs{Tokens: c.tokens, Slots: slots, Experts: experts}, rand.New(rand.NewPCG(1, 2))
	for range c.tokens {
		for _, id := range rng.Perm(experts)[:slots] {
			args.IDs = append(args.IDs, int32(id))
		}
	}
	side := func(width int, perToken bool) RoutedOperand {
		buf := rotatingBufs(b, dtype, len(args.IDs)*width, 0)()
		return RoutedOperand{Operand{Buf: buf, Stride: width}, perToken}
	}
	x, y := side(c.columns, c.columnsPerToken), side(c.rows, c.rowsPerToken)
	weights := rotatingBufs(b, tensor.Float32, experts*c.rows*c.columns, beyondCaches)
	term := RoutedTerm{Height: c.rows, Rows: c.rows, B: RoutedOperand{Operand: Operand{Stride: c.columns, Round: dtype}}}
	scratchOf, run, next := s.RoutedProductScratch, s.RoutedProduct, func() { args.Terms[0].B.Buf = weights() }
	switch pass {
	case "y":
		term.A, term.K, term.B.Transposed = x, c.columns, true
		args.Out, args.Width, args.Summed = y.Buf, c.rows, y.PerToken
	case "dx":
		term.A, term.K = y, c.rows
		args.Out, args.Width, args.Summed = x.Buf, c.columns, x.PerToken
	default:
		term.A, term.B, args.Width = RoutedOperand{y.transpose(), y.PerToken}, x, c.columns
		scratchOf, run, next = s.RoutedOuterScratch, s.RoutedOuter, func() { args.Out = weights() }
	}
	args.Terms = []RoutedTerm{term}
	p := newPool(b, runtime.GOMAXPROCS(0))
	scratch := arenaMemory(b, scratchOf(args, p.Threads()))
	reportShareOfPeak(b, s, 2*len(args.IDs)*c.rows*c.columns, func() {
		next()
		run(p, scratch, args)
	})
}

// BenchmarkRouted has the shapes of Granite's 1B mixture, of its adapters, and of decoding.
func BenchmarkRouted(b *testing.B) {
	s := New(Levels()[len(Levels())-1])
	for _, c := range []routedCase{
		{"gate", 1024, 512, 1024, false, true},
		{"down", 1024, 1024, 512, true, false},
		{"loraA", 1024, 16, 1024, false, true},
		{"loraB", 1024, 512, 16, false, false},
		{"decode", 1, 512, 1024, false, true},
	} {
		for _, dtype := range []tensor.DType{tensor.Float32, tensor.BFloat16} {
			for _, pass := range []string{"y", "dx", "dw"} {
				if c.tokens > 1 || pass == "y" {
					b.Run(fmt.Sprint(c.name, "/", dtype, "/", pass), func(b *testing.B) { c.benchmark(b, s, dtype, pass) })
				}
			}
		}
	}
}
