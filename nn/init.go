package nn

import (
	"hash/fnv"
	"math"

	"github.com/shoal/shoal/internal/base/splitmix"
	"github.com/shoal/shoal/tensor"
)

// Init is the distribution that a new parameter is drawn from: normal with a Std, uniform
// within Uniform of the Mean, or with neither the Mean itself.
type Init struct {
	Mean, Std, Uniform float64
	// Log takes the logarithm of what is drawn.
	Log bool
}

// Initial returns the parameter's initial values, for [Param.Load]. An element depends only on the seed, the name and
// its index, so each rank draws just its own part, and every layout starts alike. It is safe for concurrent use.
func (p *Param) Initial(seed uint64) Reader {
	stream, shape := splitmix.Scramble(splitmix.Scramble(seed)^hashName(p.name)), p.Shape()
	return func(offset []int, dst *tensor.Tensor) error {
		size, width := dst.Shape(), 1
		if len(size) > 0 {
			width = size[len(size)-1]
		}
		row := tensor.New(tensor.Float32, width)
		for start, values := 0, row.Float32s(); start < size.Len(); start += width {
			first := indexInWhole(shape, offset, size, start)
			for i := range values {
				values[i] = p.init.draw(splitmix.After(stream, uint64(first+i)))
			}
			copy(dst.Bytes()[start*dst.DType().Size():], row.To(dst.DType()).Bytes())
		}
		return nil
	}
}

func (d Init) draw(bits uint64) float32 {
	u := uniform(bits)
	value := d.Mean + d.Uniform*u
	if d.Std != 0 {
		value += d.Std * math.Sqrt2 * math.Erfinv(u)
	}
	if d.Log {
		value = math.Log(value)
	}
	return float32(value)
}

// indexInWhole turns a row-major index in a box into one in the whole shape.
func indexInWhole(shape tensor.Shape, offset []int, size tensor.Shape, inBox int) int {
	index, stride := 0, 1
	for d := len(shape) - 1; d >= 0; d-- {
		index += (offset[d] + inBox%size[d]) * stride
		inBox /= size[d]
		stride *= shape[d]
	}
	return index
}

// uniform turns random bits into a number strictly between -1 and 1.
func uniform(bits uint64) float64 { return (float64(bits>>12)+0.5)*0x1p-51 - 1 }

func hashName(name string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(name)) // a hash never fails
	return h.Sum64()
}
