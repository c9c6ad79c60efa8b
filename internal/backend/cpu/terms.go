package cpu

import (
	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/tensor"
)

// sumElements is how many elements are summed at a time: their partial sums stay in L1.
const sumElements = 4 << 10

// summation is the loops that add up the ranks' terms of one type in float32.
type summation struct {
	first, next, last *kernel.Loop // term + term, sum + term, and the same rounded
	only              *kernel.Loop // term + term, rounded
}

func newSummation(kernels *kernel.Set, dtype tensor.DType) summation {
	add := func(left, out tensor.DType) *kernel.Loop {
		return kernels.NewLoop(kernel.LoopSpec{
			Inputs:  []kernel.LoopInput{{DType: left}, {DType: dtype}},
			Steps:   []kernel.LoopStep{{Op: kernel.OpAdd, Args: [3]int{0, 1}}},
			Outputs: []kernel.LoopOutput{{DType: out, Value: 2}},
		})
	}
	const wide = tensor.Float32
	return summation{first: add(dtype, wide), next: add(wide, wide), last: add(wide, dtype), only: add(dtype, dtype)}
}

func (s summation) scratch() int {
	return max(s.first.Scratch(), s.next.Scratch(), s.last.Scratch(), s.only.Scratch())
}

// sum writes the sum of two or more terms, added one by one, to out.
func (s summation) sum(out []byte, terms [][]byte, partial, scratch []byte, elements int) {
	var inputs [2][]byte
	var outputs [1][]byte
	args := kernel.LoopArgs{Width: elements, Inputs: inputs[:], Outputs: outputs[:]}
	for i := 1; i < len(terms); i++ {
		loop, final := s.next, s.last
		inputs, outputs[0] = [2][]byte{partial, terms[i]}, partial
		if i == 1 {
			loop, final, inputs[0] = s.first, s.only, terms[0]
		}
		if i == len(terms)-1 {
			loop, outputs[0] = final, out
		}
		loop.Run(scratch, &args, kernel.Block{Rows: 1, Cols: elements})
	}
}

func awaitSumScratch(c *call) int { return c.threads * 4 * sumElements }

// runAwaitSum starts from the addend and adds the terms in the order of the ranks. So the
// owner of an element decides its bits, and no transport has a say.
func runAwaitSum(c *call) error {
	e, self := c.exchange()
	out, size := &c.results[0], c.results[0].DType.Size()
	own, s := partOf(&c.args[1], e.Split, e.Count, self), c.machine.program.summations[out.DType]
	if own.bytes() == 0 {
		return nil
	}
	perRun := arith.CeilDiv(own.size, sumElements*size)
	c.parallel(own.count*perRun, min(own.size/size, sumElements), func(worker, from, to int) {
		terms := make([][]byte, 0, 16) // on the stack, up to that many ranks
		for block := from; block < to; block++ {
			inRun := block % perRun * sumElements * size
			offset, bytes := block/perRun*own.size+inRun, min(sumElements*size, own.size-inRun)
			terms = terms[:0]
			if c.Args[2] != nil {
				terms = append(terms, c.args[2].Data[offset:][:bytes])
			}
			for rank := range e.Count {
				term := own
				if rank != self {
					term = landing(&c.args[0], e, self, rank)
				}
				terms = append(terms, term.at(offset, bytes))
			}
			partial := c.scratch[worker*4*sumElements:][:4*sumElements]
			s.sum(out.Data[offset:][:bytes], terms, partial, c.machine.loopScratch(worker), bytes/size)
		}
	})
	return nil
}
