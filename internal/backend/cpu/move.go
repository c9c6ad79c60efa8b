package cpu

import "github.com/shoal/shoal/internal/compiler/ir"

// copyUnlessSame copies src to dst on all threads, unless they are the same memory.
func (c *call) copyUnlessSame(dst, src []byte) {
	if len(src) > 0 && &dst[0] != &src[0] {
		c.parallel(len(src), 1, func(_, from, to int) { copy(dst[from:to], src[from:to]) })
	}
}

// copyRuns copies count runs of bytes, each a stride further into dst and src.
func (c *call) copyRuns(dst, src []byte, count, run, dstStride, srcStride int) {
	if count == 1 {
		c.copyUnlessSame(dst[:run], src[:run])
		return
	}
	c.parallel(count, run, func(_, from, to int) {
		for i := from; i < to; i++ {
			copy(dst[i*dstStride:][:run], src[i*srcStride:])
		}
	})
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
	x, part := &c.args[0], &c.results[0]
	if c.Attr.(ir.Selection).Window != nil {
		clear(part.Data)
	}
	c.eachSelected(x, part, func(inX, inPart []byte, count, run, xStride, partStride int) {
		c.copyRuns(inPart, inX, count, run, partStride, xStride)
	})
	return nil
}

func runOverlay(c *call) error {
	c.copyUnlessSame(c.results[0].Data, c.args[0].Data)
	c.eachSelected(&c.results[0], &c.args[1], c.copyRuns)
	return nil
}

// eachSelected pairs each selected span, as far as it lies in x, with its place in part.
func (c *call) eachSelected(x, part *view, pair func(inX, inPart []byte, count, run, xStride, partStride int)) {
	s := c.Attr.(ir.Selection)
	outer, length, inner := around(x.shape, s.Dim, s.Dim+1)
	inner *= x.DType.Size()
	first, _ := c.window(s.Window, length)
	stacked := 0
	for _, span := range s.Spans {
		if start, end := max(span.Start, first), min(span.End, first+length); start < end && len(x.Data) > 0 {
			inX, inPart := x.Data[(start-first)*inner:], part.Data[(stacked+start-span.Start)*inner:]
			pair(inX, inPart, outer, (end-start)*inner, length*inner, s.Len()*inner)
		}
		stacked += span.End - span.Start
	}
}

func runConcat(c *call) error {
	dim, y := c.Attr.(int), &c.results[0]
	outer, length, inner := around(y.shape, dim, dim+1)
	inner *= y.DType.Size()
	if len(y.Data) == 0 {
		return nil
	}
	at := 0
	for _, part := range c.args {
		run := part.shape[dim] * inner
		c.copyRuns(y.Data[at:], part.Data, outer, run, length*inner, run)
		at += run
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
