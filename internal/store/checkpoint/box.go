package checkpoint

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// A box is a rectangular part of a tensor. That of a scalar has no dimensions.
type box struct {
	offset []int
	size   tensor.Shape
}

// key names a box of a tensor in a part, as in "weights/lm_head.weight[0:4,8:16]".
func (b box) key(name string) string {
	ranges := make([]string, len(b.size))
	for d, size := range b.size {
		ranges[d] = fmt.Sprintf("%d:%d", b.offset[d], b.offset[d]+size)
	}
	return name + "[" + strings.Join(ranges, ",") + "]"
}

// parseKey is the inverse of key, for a box that is known to have that size.
func parseKey(key string, size tensor.Shape) (name string, b box, ok bool) {
	name, ranges, _ := strings.CutLast(key, "[")
	b = box{make([]int, len(size)), size}
	for d, text := range strings.Split(ranges, ",") {
		if start, _, _ := strings.Cut(text, ":"); d < len(size) {
			b.offset[d], _ = strconv.Atoi(start) // a bad number fails the comparison below
		}
	}
	return name, b, b.key(name) == key
}

func (b box) within(shape tensor.Shape) bool {
	fits := len(b.size) == len(shape)
	for d := 0; fits && d < len(shape); d++ {
		fits = b.offset[d] >= 0 && b.size[d] <= shape[d]-b.offset[d]
	}
	return fits
}

// intersect returns what two boxes of one tensor share, which may be empty.
func (b box) intersect(other box) box {
	both := box{make([]int, len(b.size)), make(tensor.Shape, len(b.size))}
	for d := range b.size {
		both.offset[d] = max(b.offset[d], other.offset[d])
		both.size[d] = max(0, min(b.offset[d]+b.size[d], other.offset[d]+other.size[d])-both.offset[d])
	}
	return both
}

// from returns the box as seen from origin.
func (b box) from(origin []int) box {
	moved := box{slices.Clone(b.offset), b.size}
	for d := range origin {
		moved.offset[d] -= origin[d]
	}
	return moved
}

// height returns the number of rows. A scalar counts as one.
func (b box) height() int { return b.size[:min(1, len(b.size))].Len() }

// rows returns the box's own rows [first, end), of which there must be some.
func (b box) rows(first, end int) box {
	part := box{slices.Clone(b.offset), slices.Clone(b.size)}
	if len(b.size) > 0 {
		part.offset[0], part.size[0] = b.offset[0]+first, end-first
	}
	return part
}

// rowsOf returns the storage of t's rows [first, end), of which there must be some.
func rowsOf(t *tensor.Tensor, first, end int) *tensor.Tensor {
	whole := box{make([]int, len(t.Shape())), t.Shape()}
	rowBytes := len(t.Bytes()) / whole.height()
	return tensor.FromBytes(t.DType(), t.Bytes()[first*rowBytes:end*rowBytes], whole.rows(first, end).size...)
}

// paste copies src, the elements of b, to their place in dst, the elements of a tensor of that shape.
func (b box) paste(dst []byte, shape tensor.Shape, src []byte) {
	dstRow, srcRow := len(dst)/shape[0], len(src)/b.size[0]
	dst = dst[b.offset[0]*dstRow:]
	if dstRow == srcRow {
		copy(dst, src)
		return
	}
	inner := box{b.offset[1:], b.size[1:]}
	for i := range b.size[0] {
		inner.paste(dst[i*dstRow:][:dstRow], shape[1:], src[i*srcRow:][:srcRow])
	}
}

// A Variable says which boxes of a checkpoint's tensor a variable of the program holds.
type Variable struct {
	*graph.Variable
	// Tensor and Whole are the name and the shape of the tensor.
	Tensor string
	Whole  tensor.Shape
	// Rows are the tensor's rows that the variable holds, one after another. A scalar has the one row [0, 1).
	Rows []graph.Range
	// Offset is where the variable starts in the tensor, along every dimension but the first.
	Offset []int
}

// boxes calls visit with each box of the tensor that lies in rows [first, end) of part, and its storage. The part
// starts at offset in the variable.
func (v Variable) boxes(offset []int, part *tensor.Tensor, first, end int, visit func(box, *tensor.Tensor) error) error {
	if part.Shape().Len() == 0 {
		return nil
	}
	at, stacked := slices.Clone(offset), 0 // stacked is where the next range starts, in rows of the part
	if len(offset) > 0 {
		stacked = -offset[0]
	}
	for d, start := range v.Offset {
		at[d+1] += start
	}
	for _, r := range v.Rows {
		if from, to := max(first, stacked), min(end, stacked+r.End-r.Start); from < to {
			if len(at) > 0 {
				at[0] = r.Start + from - stacked
			}
			rows := rowsOf(part, from, to)
			if err := visit(box{at, rows.Shape()}, rows); err != nil {
				return err
			}
		}
		stacked += r.End - r.Start
	}
	return nil
}
