package cpu

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// window returns where this rank's part of a dimension starts, and the length of the whole.
func (c *call) window(w *ir.Window, local int) (first, whole int) {
	if w == nil {
		return 0, local
	}
	m := c.machine
	length := m.length(w.Whole)
	for _, axis := range w.Axes {
		start, end := mesh.Span(length, m.mesh.Axes()[axis].Size, m.mesh.Coordinate(m.rank.ID(), axis))
		first, length = first+start, end-start
	}
	return first, m.length(w.Whole)
}

func checkIndices(what string, indices []int32, rows int) error {
	for at, index := range indices {
		if index < 0 || int(index) >= rows {
			return fmt.Errorf("%s %d, at position %d, is outside [0, %d)", what, index, at, rows)
		}
	}
	return nil
}

func runGather(c *call) error {
	table, indices, out := &c.args[0], c.args[1].Int32s(), &c.results[0]
	first, length := c.window(c.Attr.(ir.Lookup).Window, table.shape[0])
	if err := checkIndices("index", indices, length); err != nil {
		return err
	}
	width := table.shape[1:].Len()
	c.parallel(len(indices), width, func(_, from, to int) {
		for i := from; i < to; i++ {
			dst, row := out.Slice(i*width, (i+1)*width), int(indices[i])-first
			if row < 0 || row >= table.shape[0] {
				clear(dst.Data)
				continue
			}
			src := table.From(row * width)
			if dst.DType == src.DType {
				copy(dst.Data, src.Data)
				continue
			}
			for j := range width {
				dst.SetAt(j, src.At(j))
			}
		}
	})
	return nil
}

// scatterScratch holds an order of the indices, and a row of sums for each thread.
func scatterScratch(c *call) int {
	return 4 * (c.args[1].shape.Len() + c.threads*c.results[0].shape[1:].Len())
}

// runScatter sums the rows of each index in their order, and adds the addend last, so
// the bits are those of a separate Add and depend on no thread.
func runScatter(c *call) error {
	rows, indices, addend, table := &c.args[0], c.args[1].Int32s(), &c.args[2], &c.results[0]
	first, length := c.window(c.Attr.(ir.Lookup).Window, table.shape[0])
	if err := checkIndices("index", indices, length); err != nil {
		return err
	}
	if c.Args[2] != nil {
		c.copyUnlessSame(table.Data, addend.Data)
	} else {
		c.parallel(len(table.Data), 1, func(_, from, to int) { clear(table.Data[from:to]) })
	}
	width := table.shape[1:].Len()
	order := kernel.Buf{DType: tensor.Int32, Data: c.scratch}.Int32s()[:len(indices)]
	sums := kernel.Buf{DType: tensor.Float32, Data: c.scratch}.Float32s()[len(indices):]
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortFunc(order, func(a, b int32) int { return cmp.Or(cmp.Compare(indices[a], indices[b]), cmp.Compare(a, b)) })

	c.parallel(len(order), width, func(worker, from, to int) {
		sum := sums[worker*width:][:width]
		for i := from; i < to; i++ {
			index := indices[order[i]]
			if int(index) < first || int(index) >= first+table.shape[0] {
				continue
			}
			if i > 0 && indices[order[i-1]] == index {
				continue // the task that has an index's first row takes all of them
			}
			clear(sum)
			for _, at := range order[i:] {
				if indices[at] != index {
					break
				}
				row := rows.From(int(at) * width)
				for j := range sum {
					sum[j] += row.At(j)
				}
			}
			dst := table.From((int(index) - first) * width)
			for j, x := range sum {
				dst.SetAt(j, dst.At(j)+x)
			}
		}
	})
	return nil
}
