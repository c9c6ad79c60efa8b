package selfcheck

import (
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// spreadLimit allows for float32 sums that are split between ranks.
const spreadLimit = 2e-5

// everyOp returns a case for each group of ops, with a part for each op.
func everyOp(prefix string, test opTest) (cases []Case) {
	// A name must match itself as a pattern, and need no quotes in a shell.
	plain := strings.NewReplacer("[]", "-scalar", "[", "-", " ", "x", "]", "")
	for _, group := range opcases.Groups {
		c := test.asCase(prefix+"/"+group.Name, group.Cases...)
		for _, op := range group.Cases {
			c.Parts = append(c.Parts, test.asCase(c.Name+"/"+plain.Replace(op.Name), op))
		}
		cases = append(cases, c)
	}
	return cases
}

func inType(dtype tensor.DType) opTest { return opTest{dtype: dtype, limit: opcases.Tolerances[dtype]} }

// spreadOver gives each input of an op a random layout.
func spreadOver(m ...int) opTest { return opTest{dtype: tensor.Float32, limit: spreadLimit, mesh: m} }

// An opTest is a way to check ops.
type opTest struct {
	dtype tensor.DType
	limit float64
	mesh  meshShape
}

// asCase has all the ops in one graph, since a GPU is slow to compile each.
func (o opTest) asCase(name string, ops ...opcases.Case) Case {
	return Case{Name: name, Needs: o.mesh.needs(), Run: func(t *Trial) error { return o.run(t, ops) }}
}

func (o opTest) run(t *Trial, ops []opcases.Case) error {
	g, whole := graph.New("ops"), graph.New("ops")
	inputs := engine.Tensors{}
	for _, op := range ops {
		// Seeded by its name, an op has the same layouts when it is rerun alone.
		rng := rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(op.Name))), 0))
		place := func(dimensions int) mesh.Layout { return o.mesh.drawLayout(rng, dimensions) }
		maps.Copy(inputs, op.AddTo(g, op.Name+" ", o.dtype, place))
		op.AddTo(whole, op.Name+" ", o.dtype, nil)
	}
	compare := func(t *Trial, what string, got, want *tensor.Tensor) {
		// The total only gives the gradients something to start from, and its terms may cancel.
		if !strings.HasSuffix(what, opcases.Total) {
			within(o.limit)(t, what, got, want)
		}
	}
	return graphTest{graph: g, whole: whole, mesh: o.mesh, batches: []engine.Tensors{inputs}, compare: compare}.run(t)
}

// storedFormats checks what must agree bit for bit if a checkpoint is to resume elsewhere: quantizing, and random numbers.
func storedFormats(t *Trial) error {
	const rows, columns = 7, 131
	x := sample.Random(rand.New(rand.NewPCG(1, 2)), rows, columns)
	for i := range x.Float32s() {
		x.Float32s()[i] *= []float32{1, 0, 1e-20, 1e20, 3, 1, 1}[i/columns]
	}
	// Of the rows from here on, which have outliers, only the scales are compared.
	const plainRows = 5
	x.Float32s()[plainRows*columns] = float32(math.Inf(-1))
	x.Float32s()[rows*columns-1] = 1e9

	g, inputs := graph.New("formats"), engine.Tensors{"x": x}
	in := g.Input("x", tensor.Float32, opcases.Fixed(rows, columns)...)
	for _, format := range []tensor.Quantization{tensor.NF4, tensor.Int8, tensor.E4M3, tensor.UE5M3} {
		codes, scales := graph.Quantize(in, format)
		g.Output(fmt.Sprint(format, " scales"), scales)
		g.Output(fmt.Sprint(format, " codes"), graph.Slice(codes, 0, 0, plainRows))
		g.Output(fmt.Sprint(format, " values"), graph.Slice(graph.Dequantize(codes, scales, format, columns), 0, 0, plainRows))
	}
	// Published weights bring codes of their own, so every byte is widened.
	for _, format := range []tensor.Quantization{tensor.FP4.InBlocks(16), tensor.FP4.InBlocks(32), tensor.FP8} {
		codeShape, scaleShape := format.Shapes(rows, columns)
		codes, scales := tensor.New(tensor.Uint8, codeShape...), sample.Random(rand.New(rand.NewPCG(3, 4)), scaleShape...)
		for i := range codes.Bytes() {
			codes.Bytes()[i] = byte(i)
		}
		inputs[fmt.Sprint(format, " codes")], inputs[fmt.Sprint(format, " scales")] = codes, scales
		g.Output(fmt.Sprint(format, " values"), graph.Dequantize(
			g.Input(fmt.Sprint(format, " codes"), tensor.Uint8, opcases.Fixed(codeShape...)...),
			g.Input(fmt.Sprint(format, " scales"), tensor.Float32, opcases.Fixed(scaleShape...)...), format, columns))
	}
	keys := g.Constant(opcases.Ints(9, -8, 7, 1<<30, 5, 4, 3))
	g.Output("rounded", graph.RoundStochastically(in, g.Constant(tensor.FromInt32s([]int32{-5})), 7))
	g.Output("dropped", graph.Sign(graph.Dropout(in, keys, 0.4)))
	return graphTest{graph: g, batches: []engine.Tensors{inputs}, compare: sameBits}.run(t)
}

// badIndices checks that an index out of range gives the CPU's error, and not a result or a fault of the device's.
func badIndices(t *Trial) error {
	const rows = 3
	g := graph.New("indices")
	x := g.Input("x", tensor.Float32, opcases.Fixed(rows, 2)...)
	indices := func(name string) graph.Value { return g.Input(name, tensor.Int32, graph.Fixed(rows)) }
	heads := graph.Reshape(x, opcases.Fixed(rows, 1, 2)...)
	g.Output("gathered", graph.Gather(x, indices("ids")))
	g.Output("losses", graph.LinearCrossEntropy(x, x, indices("labels"), graph.LogitOptions{}))
	g.Output("mixed", graph.Attention(heads, heads, heads, indices("positions"), graph.AttentionOptions{}))

	inOrder := opcases.Ints(0, 1, 2)
	good := engine.Tensors{"x": tensor.New(tensor.Float32, rows, 2), "ids": inOrder, "labels": inOrder, "positions": inOrder}
	var bad []engine.Tensors
	for _, name := range []string{"ids", "labels", "positions"} {
		for _, index := range []int32{rows, -1, 1 << 30} {
			bad = append(bad, withIndex(good, name, 1, index))
		}
	}
	return t.runLikeTheCPU(g, nil, nil, bad)
}
