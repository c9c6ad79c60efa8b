package nn

import (
	"hash/fnv"
	"math"

	"github.com/shoal/shoal/internal/splitmix"
)

// Init is the distribution that a new parameter is drawn from: normal with a Std, uniform
// within Uniform of the Mean, or with neither the Mean itself.
type Init struct {
	Mean, Std, Uniform float64
}

// Initialize fills values with the parameter's initial elements, from the row-major index
// first on. An element depends only on the seed, the name and its index, so any part of
// a parameter can be made without the rest.
func (p *Param) Initialize(values []float32, first int, seed uint64) {
	stream := splitmix.Scramble(splitmix.Scramble(seed) ^ hashName(p.name))
	for i := range values {
		value, u := p.init.Mean, uniform(splitmix.After(stream, uint64(first+i)))
		if value += p.init.Uniform * u; p.init.Std != 0 {
			value += p.init.Std * math.Sqrt2 * math.Erfinv(u)
		}
		values[i] = float32(value)
	}
}

// uniform turns random bits into a number strictly between -1 and 1.
func uniform(bits uint64) float64 { return (float64(bits>>12)+0.5)*0x1p-51 - 1 }

func hashName(name string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(name)) // a hash never fails
	return h.Sum64()
}
