package selfcheck

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
)

// storedFormats checks what must agree bit for bit if a checkpoint is to resume elsewhere: quantizing, and random numbers.
func storedFormats(t *Trial) error {
	const rows, columns = 7, 131
	x := opcases.Random(rand.New(rand.NewPCG(1, 2)), rows, columns)
	for i := range x.Float32s() {
		x.Float32s()[i] *= []float32{1, 0, 1e-20, 1e20, 3, 1, 1}[i/columns]
	}
	// Of the rows from here on, which have outliers, only the scales are compared.
	const plainRows = 5
	x.Float32s()[plainRows*columns] = float32(math.Inf(-1))
	x.Float32s()[rows*columns-1] = 1e9

	g := graph.New("formats")
	in := g.Input("x", tensor.Float32, opcases.Fixed(rows, columns)...)
	for _, format := range []tensor.Quantization{tensor.NF4, tensor.Int8, tensor.E4M3, tensor.UE5M3} {
		codes, scales := graph.Quantize(in, format)
		g.Output(fmt.Sprint(format, " scales"), scales)
		g.Output(fmt.Sprint(format, " codes"), graph.Slice(codes, 0, 0, plainRows))
		g.Output(fmt.Sprint(format, " values"), graph.Slice(graph.Dequantize(codes, scales, format, columns), 0, 0, plainRows))
	}
	keys := g.Constant(opcases.Ints(9, -8, 7, 1<<30, 5, 4, 3))
	g.Output("rounded", graph.RoundStochastically(in, g.Constant(tensor.FromInt32s([]int32{-5})), 7))
	g.Output("dropped", graph.Sign(graph.Dropout(in, keys, 0.4)))
	return graphTest{graph: g, batches: []engine.Tensors{{"x": x}}, compare: sameBits}.run(t)
}
