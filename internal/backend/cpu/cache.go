package cpu

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// checkSequences checks the positions of the tokens of that many sequences: one for all, or one for each.
func checkSequences(positions []int32, sequences int) error {
	for t, position := range positions {
		if position < 0 || sequences == 1 && t > 0 && position != positions[t-1]+1 {
			return fmt.Errorf("token %d has position %d; positions count up by one", t, position)
		}
	}
	return nil
}

// repeated returns an index that appears twice. It reorders the indices.
func repeated(indices []int32) (index int32, found bool) {
	slices.Sort(indices)
	for i := 1; i < len(indices); i++ {
		if indices[i] == indices[i-1] {
			return indices[i], true
		}
	}
	return 0, false
}

// checkPages checks the pages that some tokens reach, in a cache of that many. Sequences may share the pages that they only read.
func checkPages(pages *kernel.Pages, count int, positions []int32, attend ir.Attending, writes bool) error {
	if err := checkSequences(positions, pages.Sequences); err != nil || len(positions) == 0 {
		return err
	}
	if err := checkIndices("position", positions, pages.Width*pages.Size); err != nil {
		return err
	}
	written := make([]int32, 0, len(positions))
	for sequence := range pages.Sequences {
		row, first, last := pages.Of(sequence), int(positions[sequence]), int(positions[len(positions)-pages.Sequences+sequence])
		seen := first + 1 - kernel.KeysInReach(first, attend.Window, attend.Chunk)
		for _, page := range row[seen/pages.Size : last/pages.Size+1] {
			if page < 0 || int(page) >= count {
				return fmt.Errorf("page %d, in row %d, is outside [0, %d)", page, sequence, count)
			}
		}
		written = append(written, row[first/pages.Size:last/pages.Size+1]...)
	}
	if page, found := repeated(written); found && writes {
		return fmt.Errorf("page %d is written twice; the tokens need pages of their own", page)
	}
	return nil
}

func pagesOf(table *view, size int) kernel.Pages {
	return kernel.Pages{Size: size, Sequences: table.shape[0], Width: table.shape[1], Table: table.Int32s()}
}

func pagedAttentionArgs(c *call) *kernel.PagedAttentionArgs {
	attr, q, keys, values := c.Attr.(ir.Attending), &c.args[ir.QArg], &c.args[ir.KeysArg], &c.args[ir.ValuesArg]
	if c.Args[ir.KArg] != nil {
		keys, values = &c.results[1], &c.results[2]
	}
	return &kernel.PagedAttentionArgs{
		Tokens: q.shape[0], Heads: q.shape[1], HeadDim: q.shape[2], KVHeads: values.shape[1], ValueDim: values.shape[3],
		Scale: attr.Scale, Window: attr.Window, Chunk: attr.Chunk, SoftCap: attr.SoftCap,
		Q: q.Buf, K: c.args[ir.KArg].Buf, V: c.args[ir.VArg].Buf, Sinks: c.args[ir.SinksArg].Float32s(), Picks: attentionPicks(c),
		Positions: c.args[ir.PositionsArg].Int32s(), Pages: pagesOf(&c.args[ir.PagesArg], values.shape[2]),
		Out: c.results[0].Buf, Keys: keys.Buf, Values: values.Buf,
	}
}

func pagedAttentionScratch(c *call) int {
	return c.kernels.PagedAttentionScratch(pagedAttentionArgs(c), c.threads)
}

func runPagedAttention(c *call) error {
	args, keys := pagedAttentionArgs(c), &c.args[ir.KeysArg]
	if err := checkPages(&args.Pages, keys.shape[0], args.Positions, c.Attr.(ir.Attending), c.Args[ir.KArg] != nil); err != nil {
		return err
	}
	c.copyUnlessSame(args.Keys.Data, keys.Data)
	c.copyUnlessSame(args.Values.Data, c.args[ir.ValuesArg].Data)
	c.kernels.PagedAttention(c.pool, c.scratch, args)
	return nil
}

func runPagedPickBlocks(c *call) error {
	args, keys := pickBlocksArgs(c), &c.args[3]
	if err := checkPages(&args.Pages, keys.shape[0], args.Positions, ir.Attending{}, true); err != nil {
		return err
	}
	c.copyUnlessSame(args.Cache.Data, keys.Data)
	c.kernels.PickBlocks(c.pool, c.scratch, args)
	return nil
}

// inSlots is r, once the slots and the positions in an argument have been checked, and the states are in the second result. The
// states and the slots are the last arguments.
func inSlots(positionsArg int, r routine) routine {
	run := r.run
	r.run = func(c *call) error {
		states, slots, positions := &c.args[len(c.args)-2], c.args[len(c.args)-1].Int32s(), c.args[positionsArg].Int32s()
		if err := checkSequences(positions, len(slots)); err != nil {
			return err
		}
		if err := checkIndices("slot", slots[:min(len(slots), len(positions))], states.shape[0]); err != nil {
			return err
		}
		if slot, found := repeated(slices.Clone(slots)); found {
			return fmt.Errorf("slot %d is written twice; the sequences need slots of their own", slot)
		}
		c.copyUnlessSame(c.results[1].Data, states.Data)
		return run(c)
	}
	return r
}

func slottedScanArgs(c *call) *kernel.SlottedScanArgs {
	return &kernel.SlottedScanArgs{ScanArgs: *scanArgs(c), Slots: c.args[7].Int32s(), States: c.results[1].Float32s()}
}

func runCopyRows(c *call) error {
	table, from, to := &c.results[0], c.args[1].Int32s(), c.args[2].Int32s()
	for _, rows := range [][]int32{from, to} {
		if err := checkIndices("row", rows, table.shape[0]); err != nil {
			return err
		}
	}
	if row, found := repeated(append(slices.Compact(slices.Sorted(slices.Values(from))), to...)); found {
		return fmt.Errorf("row %d is written twice, or both read and written", row)
	}
	c.copyUnlessSame(table.Data, c.args[0].Data)
	width := table.shape[1:].Len()
	row := func(i int32) []byte { return table.Slice(int(i)*width, int(i+1)*width).Data }
	c.parallel(len(to), width, func(_, first, end int) {
		for i := first; i < end; i++ {
			copy(row(to[i]), row(from[i]))
		}
	})
	return nil
}
