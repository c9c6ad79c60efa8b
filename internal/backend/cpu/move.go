package cpu

import "github.com/shoal/shoal/internal/compiler/ir"

// copyUnlessSame copies src to dst on all threads, unless they are the same memory.
func (c *call) copyUnlessSame(dst, src []byte) {
	if len(src) > 0 && &dst[0] != &src[0] {
		c.parallel(len(src), 1, func(_, from, to int) { copy(dst[from:to], src[from:to]) })
	}
}

// part is the elements of a dense value that lie in a span of one dimension.
type part struct {
	data                []byte // from the first run on
	count, size, stride int    // runs of bytes
}

// between returns the indices [start, end) of a dimension.
func (v *view) between(dim, start, end int) part {
	if len(v.Data) == 0 {
		return part{}
	}
	outer, length, inner := around(v.shape, dim, dim+1)
	inner *= v.DType.Size()
	return part{v.Data[start*inner:], outer, (end - start) * inner, length * inner}
}

func (p part) bytes() int { return p.count * p.size }

// at returns size bytes from an offset into the part, all of which must be in one run.
func (p part) at(offset, size int) []byte {
	return p.data[offset/p.size*p.stride+offset%p.size:][:size]
}

// copyPart copies between parts in pieces of a size that is contiguous in both.
func (c *call) copyPart(dst, src part, size int) {
	switch {
	case src.bytes() == 0:
	case src.bytes() == size:
		c.copyUnlessSame(dst.at(0, size), src.at(0, size))
	default:
		c.parallel(src.bytes()/size, size, func(_, from, to int) {
			for offset := from * size; offset < to*size; offset += size {
				copy(dst.at(offset, size), src.at(offset, size))
			}
		})
	}
}

func runIota(c *call) error {
	indices := c.results[0].Int32s()
	for i := range indices {
		indices[i] = int32(i)
	}
	return nil
}

func runCopy(c *call) error {
	c.copyUnlessSame(c.results[0].Data, c.args[0].Data)
	return nil
}

func runSlice(c *call) error {
	if c.Attr.(ir.Selection).Window != nil {
		clear(c.results[0].Data)
	}
	c.eachSelected(&c.args[0], &c.results[0], func(inX, inStack part) { c.copyPart(inStack, inX, inX.size) })
	return nil
}

func runOverlay(c *call) error {
	c.copyUnlessSame(c.results[0].Data, c.args[0].Data)
	c.eachSelected(&c.results[0], &c.args[1], func(inX, inStack part) { c.copyPart(inX, inStack, inX.size) })
	return nil
}

// eachSelected pairs each selected span, as far as it lies in x, with its place in the stack of the spans.
func (c *call) eachSelected(x, stack *view, pair func(inX, inStack part)) {
	s, stacked := c.Attr.(ir.Selection), 0
	first, _ := c.window(s.Window, x.shape[s.Dim])
	for _, span := range s.Spans {
		if start, end := max(span.Start, first), min(span.End, first+x.shape[s.Dim]); start < end {
			at := stacked + start - span.Start
			pair(x.between(s.Dim, start-first, end-first), stack.between(s.Dim, at, at+end-start))
		}
		stacked += span.End - span.Start
	}
}

func runConcat(c *call) error {
	dim, at := c.Attr.(int), 0
	for _, x := range c.args {
		src := x.between(dim, 0, x.shape[dim])
		c.copyPart(c.results[0].between(dim, at, at+x.shape[dim]), src, src.size)
		at += x.shape[dim]
	}
	return nil
}

func runBroadcast(c *call) error {
	insert, x, y := c.Attr.(ir.Insertion), &c.args[0], &c.results[0]
	outer, repeats, inner := around(y.shape, insert.At, insert.At+len(insert.Dims))
	run := inner * y.DType.Size()
	c.parallel(outer*repeats, inner, func(_, from, to int) {
		for from < to {
			// Fill what is left of one source run's repeats, doubling the copy each time.
			source := from / repeats
			end := min(to, (source+1)*repeats)
			dst := y.Data[from*run : end*run]
			for done := copy(dst[:run], x.Data[source*run:]); done < len(dst); {
				done += copy(dst[done:], dst[:done])
			}
			from = end
		}
	})
	return nil
}

func runTranspose(c *call) error {
	order, x, y := c.Attr.([]int), &c.args[0], &c.results[0]
	moved := len(order) // the dimensions from here on stay where they are, and move as one run
	for moved > 0 && order[moved-1] == moved-1 {
		moved--
	}
	run := y.shape[moved:].Len() * y.DType.Size()
	strides := make([]int, moved)
	for d := range strides {
		strides[d] = x.shape[order[d]+1:].Len() * x.DType.Size()
	}
	c.parallel(y.shape[:moved].Len(), run, func(_, from, to int) {
		for i := from; i < to; i++ {
			source := 0
			for d, rest := moved-1, i; d >= 0; d-- {
				source, rest = source+rest%y.shape[d]*strides[d], rest/y.shape[d]
			}
			copy(y.Data[i*run:][:run], x.Data[source:])
		}
	})
	return nil
}

func runResize(c *call) error {
	x, y := c.args[0].Data, c.results[0].Data
	kept := min(len(x), len(y))
	c.copyUnlessSame(y[:kept], x[:kept])
	clear(y[kept:])
	return nil
}
