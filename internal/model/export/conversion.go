package export

import (
	"context"
	"slices"

	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// A conversion turns rows of a parameter into a tensor. Each element of a vector is a row.
type conversion struct {
	name
	param *nn.Param
	shape tensor.Shape
	// from gives the parameter's row for each of those that the tensor is made of.
	from func(row int) int
	// edits change each row in turn. They are told which of the parameter's it is.
	edits []func(row int, values []float32)
	// block, unless 0, is the number of rows in each of the matrices that are then transposed.
	block int
}

func newConversion(n name, p *nn.Param) *conversion {
	return &conversion{name: n, param: p, shape: p.Shape(), from: func(row int) int { return row }}
}

// part returns a tensor of another kind, which has size rows from start on in each period of c's.
func (c *conversion) part(kind string, period, start, size int) *conversion {
	part := *c
	part.kind, part.shape, part.edits = kind, slices.Clone(c.shape), slices.Clone(c.edits)
	part.shape[0] = c.shape[0] / period * size
	part.reorder(func(row int) int { return row/size*period + start + row%size })
	return &part
}

// reorder gives each row the content of another.
func (c *conversion) reorder(from func(row int) int) {
	earlier := c.from
	c.from = func(row int) int { return earlier(from(row)) }
}

// apply replaces each value by a function of it and of its row in the parameter.
func (c *conversion) apply(f func(row int, x float32) float32) {
	c.edits = append(c.edits, func(row int, values []float32) {
		for i, x := range values {
			values[i] = f(row, x)
		}
	})
}

func (c *conversion) scale(gain float64) {
	if gain != 1 {
		c.apply(func(_ int, x float32) float32 { return x * float32(gain) })
	}
}

// stack divides the first dimension into count equal parts, as a new dimension.
func (c *conversion) stack(count int) {
	c.shape = slices.Concat(tensor.Shape{count, c.shape[0] / count}, c.shape[1:])
}

// transpose swaps the last two dimensions.
func (c *conversion) transpose() {
	last := len(c.shape) - 1
	c.block = c.shape[last-1]
	c.shape[last-1], c.shape[last] = c.shape[last], c.shape[last-1]
}

// chunkElements is about how much of a parameter is held at a time.
const chunkElements = 1 << 20

func (c *conversion) stream(ctx context.Context, weights family.Source, emit func([]float32) error) error {
	width, unit := c.param.Shape()[1:].Len(), max(1, c.block)
	rows, step := c.shape.Len()/width, max(1, chunkElements/width/unit)*unit
	for first := 0; first < rows; first += step {
		if err := ctx.Err(); err != nil {
			return err
		}
		values, err := c.read(weights, first, min(step, rows-first))
		if err != nil {
			return err
		}
		if c.block > 0 {
			values = transposed(values, c.block, width)
		}
		if err := emit(values); err != nil {
			return err
		}
	}
	return nil
}

// read returns rows of the tensor. It reads each run of neighbours among the parameter's rows at once.
func (c *conversion) read(weights family.Source, first, count int) ([]float32, error) {
	order := make([]int, count) // the rows, by their place in the parameter
	for i := range order {
		order[i] = first + i
	}
	slices.SortFunc(order, func(a, b int) int { return c.from(a) - c.from(b) })
	size := c.param.Shape()
	offset, width := make([]int, len(size)), size[1:].Len()
	values := make([]float32, count*width)
	for ; len(order) > 0; order = order[size[0]:] {
		offset[0], size[0] = c.from(order[0]), 1
		for size[0] < len(order) && c.from(order[size[0]]) == offset[0]+size[0] {
			size[0]++
		}
		run := tensor.New(tensor.Float32, size...)
		if err := weights.Fill(c.param, offset, run); err != nil {
			return nil, err
		}
		stored := run.Float32s()
		for i, row := range order[:size[0]] {
			own := values[(row-first)*width:][:width]
			copy(own, stored[i*width:])
			for _, edit := range c.edits {
				edit(offset[0]+i, own)
			}
		}
	}
	return values, nil
}

// transposed transposes each of the matrices that values holds.
func transposed(values []float32, rows, columns int) []float32 {
	result := make([]float32, len(values))
	for start := 0; start < len(values); start += rows * columns {
		for row := range rows {
			for column := range columns {
				result[start+column*rows+row] = values[start+row*columns+column]
			}
		}
	}
	return result
}
