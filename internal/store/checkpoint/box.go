package checkpoint

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/format/box"
	"github.com/shoal/shoal/tensor"
)

// keyOf names a box of a tensor in a part, as in "weights/lm_head.weight[0:4,8:16]".
func keyOf(name string, b box.Box) string {
	ranges := make([]string, len(b.Size))
	for d, size := range b.Size {
		ranges[d] = fmt.Sprintf("%d:%d", b.Offset[d], b.Offset[d]+size)
	}
	return name + "[" + strings.Join(ranges, ",") + "]"
}

// parseKey is the inverse of keyOf, for a box that is known to have that size.
func parseKey(key string, size tensor.Shape) (name string, b box.Box, ok bool) {
	name, ranges, _ := strings.CutLast(key, "[")
	b = box.Whole(size)
	for d, text := range strings.Split(ranges, ",") {
		if start, _, _ := strings.Cut(text, ":"); d < len(size) {
			b.Offset[d], _ = strconv.Atoi(start) // a bad number fails the comparison below
		}
	}
	return name, b, keyOf(name, b) == key
}

// height returns the number of rows. A scalar counts as one.
func height(shape tensor.Shape) int { return shape[:min(1, len(shape))].Len() }

// rowsOf returns a part's own rows [first, end), of which there must be some. They share its storage.
func rowsOf(p box.Part, first, end int) box.Part {
	offset, size, rowBytes := slices.Clone(p.Offset), p.Shape(), len(p.Bytes())/height(p.Size)
	if len(size) > 0 {
		offset[0], size[0] = offset[0]+first, end-first
	}
	return box.At(offset, tensor.FromBytes(p.DType(), p.Bytes()[first*rowBytes:end*rowBytes], size...))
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

// boxes calls visit with each box of the tensor that lies in rows [first, end) of a part of the variable.
func (v Variable) boxes(part box.Part, first, end int, visit func(box.Part) error) error {
	if part.Size.Len() == 0 {
		return nil
	}
	stacked := 0 // where the next range starts, in rows of the part
	if len(part.Offset) > 0 {
		stacked = -part.Offset[0]
	}
	for _, r := range v.Rows {
		if from, to := max(first, stacked), min(end, stacked+r.End-r.Start); from < to {
			rows := rowsOf(part, from, to)
			if len(rows.Offset) > 0 {
				rows.Offset[0] = r.Start + from - stacked
			}
			for d, start := range v.Offset {
				rows.Offset[d+1] += start
			}
			if err := visit(rows); err != nil {
				return err
			}
		}
		stacked += r.End - r.Start
	}
	return nil
}
