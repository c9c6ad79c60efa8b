package cpu

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/ir"
	"github.com/shoal/shoal/internal/kernel"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// checkIndices refuses an index outside the logical table, of which this rank has these rows.
// It returns the index of the first of them.
func (c *call) checkIndices(what string, indices []int32, rows int, window *ir.Part) (first int, err error) {
	if m := c.machine; window != nil {
		rows = m.length(window.Whole)
		first, _ = mesh.Span(rows, window.Count, m.mesh.Coordinate(m.rank.ID(), window.Axis))
	}
	for at, index := range indices {
		if index < 0 || int(index) >= rows {
			return 0, fmt.Errorf("%s %d, at position %d, is outside [0, %d)", what, index, at, rows)
		}
	}
	return first, nil
}

func runGather(c *call) error {
	table, indices, out := &c.args[0], c.args[1].Int32s(), &c.results[0]
	first, err := c.checkIndices("index", indices, table.shape[0], c.Attr.(ir.Lookup).Window)
	if err != nil {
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
	first, err := c.checkIndices("index", indices, table.shape[0], c.Attr.(ir.Lookup).Window)
	if err != nil {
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
			for k := i; k < len(order) && indices[order[k]] == index; k++ {
				row := rows.From(int(order[k]) * width)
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
