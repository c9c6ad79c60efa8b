package opcases

import (
	"fmt"
	"math/rand/v2"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// Tolerances has the error allowed in each float type, as a share of a result's largest magnitude, or of 1 if that is more.
var Tolerances = map[tensor.DType]float64{tensor.Float32: 1e-5, tensor.Float16: 5e-3, tensor.BFloat16: 4e-2}

// Total names the output whose gradients are taken.
const Total = "total"

// AddTo adds the case and its gradients to g, and returns values for its inputs, which have one type. Other cases may share
// g, since the names of the inputs and outputs start with prefix. Unless place is nil, it gives the layout of each input.
func (c Case) AddTo(
	g *graph.Graph, prefix string, dtype tensor.DType, place func(dimensions int) mesh.Layout,
) map[string]*tensor.Tensor {
	inputs := map[string]*tensor.Tensor{}
	rng := rand.New(rand.NewPCG(3, 4))
	var xs values
	for i, shape := range c.Shapes {
		name := fmt.Sprint(prefix, "x", i)
		// Values that every float type holds exactly give each type the same problem.
		inputs[name] = sample.Random(rng, shape...).To(tensor.BFloat16).To(dtype)
		x := g.Input(name, dtype, Fixed(shape...)...)
		if place != nil {
			x = graph.Redistribute(x, place(len(shape)))
		}
		xs = append(xs, x)
	}
	AddOutputs(prefix, c.Build(xs), xs)
	return inputs
}

// AddOutputs outputs y, a random weighted sum of it, and that sum's gradient by each of xs.
func AddOutputs(prefix string, y graph.Value, xs values) {
	g := y.Graph()
	var shape []int
	for _, dim := range y.Dims() {
		shape = append(shape, dim.Size())
	}
	weights := g.Constant(sample.Random(rand.New(rand.NewPCG(7, 7)), shape...))
	total := graph.Sum(graph.Mul(graph.Cast(y, tensor.Float32), weights))
	g.Output(prefix+"y", y)
	g.Output(prefix+Total, total)
	for i, grad := range graph.Grad(total, xs...) {
		g.Output(fmt.Sprint(prefix, "dx", i), grad)
	}
}

// Ints returns a vector.
func Ints(values ...int32) *tensor.Tensor { return tensor.FromInt32s(values, len(values)) }

// Fixed returns dimensions of those sizes.
func Fixed(sizes ...int) []graph.Dim {
	dims := make([]graph.Dim, len(sizes))
	for i, size := range sizes {
		dims[i] = graph.Fixed(size)
	}
	return dims
}
