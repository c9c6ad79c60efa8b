package nn_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

const vocabulary, width = 21, 24

// model is a tied embedding around an MLP whose first layer has two sections.
type model struct {
	*nn.Params
	embedding *nn.Embedding
	norm      *nn.Norm
	up, down  *nn.Linear
}

func newModel(working tensor.DType, inner int) model {
	m, init := model{Params: nn.NewParams(working)}, nn.Init{Std: 0.2}
	m.embedding, m.norm = m.Embedding("embed", vocabulary, width, init), m.LayerNorm("norm", width, 1e-5)
	m.up = m.Linear("up", width, 2*inner, nn.LinearOptions{Init: init, Bias: true, Transposed: true, Sections: []int{inner, inner}})
	m.down = m.Linear("down", inner, width, nn.LinearOptions{Init: init, Bias: true})
	return m
}

func (m model) freeze() model {
	for _, p := range m.All() {
		p.Freeze()
	}
	return m
}

// values gives every element a value of its own, even where a new parameter would be constant.
func values(p *nn.Param) []float32 {
	all := make([]float32, p.Shape().Len())
	draw := nn.NewParams(tensor.Float32).New(p.Name(), nn.Init{Std: 0.2}, len(all)).Initial(1)
	if err := draw([]int{0}, tensor.FromFloat32s(all, len(all))); err != nil {
		panic(err)
	}
	return all
}

func reader(shape tensor.Shape, all []float32) nn.Reader {
	return func(offset []int, dst *tensor.Tensor) error {
		size, part := dst.Shape(), []float32{}
		for row := range size[0] {
			start := (offset[0] + row) * shape[1:].Len()
			if len(shape) > 1 {
				start += offset[1]
			}
			part = append(part, all[start:][:size[1:].Len()]...)
		}
		copy(dst.Bytes(), tensor.FromFloat32s(part, size...).To(dst.DType()).Bytes())
		return nil
	}
}

// outcome is a loss, and by parameter the gradient, with NaN where it is frozen.
type outcome struct {
	loss    float32
	grads   map[string][]float32
	program *engine.Program
	flops   float64
}

// run differentiates the model on a mesh of dp x tp ranks, with its weights sharded along both.
func (m model) run(t *testing.T, dp, tp int, source func(*nn.Param) []float32) outcome {
	t.Helper()
	grid, err := mesh.New(mesh.Axis{Name: "dp", Size: dp, Data: true}, mesh.Axis{Name: "tp", Size: tp})
	check(t, err)
	check(t, m.Parallelize("tp", nn.Plan{
		"embed": nn.VocabParallel, "norm": nn.SequenceParallel, "up": nn.Columnwise, "down": nn.Rowwise,
	}))
	return differentiate(t, m.Params, engine.Options{Mesh: grid}, source, func(ids graph.Value) graph.Value {
		m.Train(graph.Hash(ids, ids))
		x := m.embedding.Forward(ids)
		halves := m.up.ForwardSections(m.norm.Forward(x))
		x = graph.Add(x, m.down.Forward(graph.Mul(graph.SiLU(halves[0]), halves[1])))
		return m.embedding.CrossEntropy(x, ids)
	})
}

// differentiate runs a model on seven tokens, which the data ranks divide, with its weights sharded along the axis dp.
func differentiate(
	t *testing.T, m *nn.Params, options engine.Options, source func(*nn.Param) []float32, losses func(ids graph.Value) graph.Value,
) outcome {
	t.Helper()
	g, grid := graph.New("step"), options.Mesh
	loss := graph.SumBatches(graph.Sum(losses(g.BatchInput("ids", tensor.Int32, graph.Dynamic("tokens", 7)))))
	g.Output("loss", loss)

	options.Layouts, options.Threads = map[*graph.Variable]mesh.Layout{}, 1
	var weights []graph.Value
	var names []string
	for _, p := range m.All() {
		for _, piece := range p.Pieces() {
			piece.Layout["dp"], options.Layouts[piece.Variable] = mesh.Shard(0), piece.Layout
			if piece.Trains {
				weights, names = append(weights, g.Read(piece.Variable)), append(names, piece.Variable.Name())
			}
		}
	}
	for i, grad := range graph.Grad(loss, weights...) {
		g.Output(names[i], grad)
	}
	program, err := engine.Compile(options, g)
	check(t, err)

	var outputs engine.Tensors
	check(t, engine.Launch(t.Context(), grid.Size(), func(_ context.Context, rank *engine.Rank) error {
		runner, err := program.StartOn(rank)
		if err != nil {
			return err
		}
		for _, p := range m.All() {
			err = errors.Join(err, p.Load(runner, reader(p.Shape(), source(p))))
		}
		batch, batches := grid.Batch(rank.ID())
		start, end := mesh.Span(7, batches, batch)
		got, runErr := runner.Run(g, engine.Tensors{"ids": tensor.FromInt32s([]int32{3, 20, 3, 0, 11, 19, 7}[start:end], end-start)})
		if rank.ID() == 0 {
			outputs = got
		}
		return errors.Join(err, runErr, runner.Close())
	}))
	return outcome{outputs["loss"].Float32s()[0], assemble(m, outputs), program, program.FLOPs(g, nil)}
}

func assemble(m *nn.Params, outputs engine.Tensors) map[string][]float32 {
	grads := map[string][]float32{}
	for _, p := range m.All() {
		grad, stride := slices.Repeat([]float32{float32(math.NaN())}, p.Shape().Len()), p.Shape()[1:].Len()
		for _, piece := range p.Pieces() {
			if !piece.Trains {
				continue
			}
			part, columns := outputs[piece.Variable.Name()].Float32s(), piece.Variable.Shape()[1:].Len()
			for _, r := range piece.Rows {
				for row := r.Start; row < r.End; row++ {
					part = part[copy(grad[row*stride+append(piece.Offset, 0)[1]:][:columns], part):]
				}
			}
		}
		grads[p.Name()] = grad
	}
	return grads
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// requireSame compares the losses, and the gradients that got has, of which there must be count.
func requireSame(t *testing.T, got, want outcome, count int, tolerance float64) {
	t.Helper()
	near := func(a, b float32) bool { return math.Abs(float64(a-b)) <= tolerance*max(1, math.Abs(float64(b))) }
	if !near(got.loss, want.loss) {
		t.Errorf("the loss is %v, want %v", got.loss, want.loss)
	}
	for name, grad := range got.grads {
		for i, x := range grad {
			if math.IsNaN(float64(x)) {
				continue
			}
			count--
			if !near(x, want.grads[name][i]) {
				t.Fatalf("%s[%d] has gradient %v, want %v", name, i, x, want.grads[name][i])
			}
		}
	}
	if count != 0 {
		t.Errorf("%d gradients are missing", count)
	}
}

var meshes = [][2]int{{1, 1}, {3, 1}, {1, 2}, {2, 3}}

func TestOnlyUnfrozenRowsGetGradients(t *testing.T) {
	const inner = 10
	want := newModel(tensor.Float32, inner).run(t, 1, 1, values)
	for _, size := range meshes {
		m := newModel(tensor.Float32, inner).freeze()
		check(t, errors.Join(
			m.embedding.Weight.Unfreeze(graph.Range{Start: 19, End: 21}, graph.Range{Start: 2, End: 5}),
			m.embedding.Weight.Unfreeze(graph.Range{Start: 4, End: 8}), m.up.Weight.Unfreeze(graph.Range{End: 1}),
			m.up.Bias.Unfreeze(graph.Range{Start: 8, End: 20}), m.down.Weight.Unfreeze(graph.Range{Start: 5, End: 7}),
		))
		if got := fmt.Sprint(m.embedding.Weight.Training()); got != "[{2 8} {19 21}]" {
			t.Errorf("the ranges merged into %s", got)
		}
		got := m.run(t, size[0], size[1], values)
		requireSame(t, got, want, 8*width+2*inner+12+2*inner, 1e-5)
		if text := got.program.Explain(); strings.Contains(text, "implicit") {
			t.Errorf("a gather is implicit:\n%s", text)
		}
		// Forward and dx for everything; dW for the rows that train, and the logits of the head's again.
		const perToken = 2*(vocabulary*width+3*inner*width) + 2*8*width + 2*inner + 2*inner
		if size == meshes[0] && got.flops != 2*7*perToken {
			t.Errorf("the step takes %v FLOPs, want %v", got.flops, 2*7*perToken)
		}
	}
	if err := newModel(tensor.Float32, inner).embedding.Weight.Unfreeze(graph.Range{Start: 20, End: 22}); err == nil {
		t.Error("rows past the end were unfrozen")
	}
}

func (m model) adapt(dropout float64) model {
	for _, l := range m.freeze().Linears() {
		l.AddLoRA(nn.LoRA{Rank: 3, Scale: 2, Dropout: dropout})
	}
	return m
}

func TestAnAdapterActsAsItsMergedWeightAndRidesOnItsGEMM(t *testing.T) {
	const inner = 10
	adapted := newModel(tensor.Float32, inner).adapt(0)
	byName := map[string][]float32{}
	for _, p := range adapted.All() {
		byName[p.Name()] = values(p)
	}
	want := newModel(tensor.Float32, inner).run(t, 1, 1, func(p *nn.Param) []float32 {
		layer := strings.TrimSuffix(p.Name(), ".weight")
		merged, a, b := values(p), byName[layer+".lora_A.weight"], byName[layer+".lora_B.weight"]
		for at := range len(a) / 3 * len(b) / 3 {
			out, in := at/(len(a)/3), at%(len(a)/3)
			if layer == "up" {
				at = in*2*inner + out
			}
			for r := range 3 {
				merged[at] += 2 * b[out*3+r] * a[r*len(a)/3+in]
			}
		}
		return merged
	})
	got := adapted.run(t, 1, 1, values)
	requireSame(t, outcome{loss: got.loss}, want, 0, 1e-5)
	// Forward: x·Aᵀ twice, and three sections. Backward: dA, dB and dthin of each layer, and one dx.
	if count := strings.Count(got.program.Explain(), "GEMM"); count != 5+3+4+1 {
		t.Errorf("there are %d GEMMs:\n%s", count, got.program.Explain())
	}
}

func TestAdaptersGiveTheSameOnAnyMesh(t *testing.T) {
	const inner = 10
	for working, tolerance := range map[tensor.DType]float64{tensor.Float32: 1e-5, tensor.BFloat16: 0.05} {
		want := newModel(working, inner).adapt(0.2).run(t, 1, 1, values)
		for _, size := range meshes[1:] {
			got := newModel(working, inner).adapt(0.2).run(t, size[0], size[1], values)
			requireSame(t, got, want, 3*(2*width+3*inner), tolerance)
			if text := got.program.Explain(); strings.Contains(text, "implicit") {
				t.Errorf("a gather is implicit:\n%s", text)
			}
		}
	}
}

func transpose(matrix []float32, rows int) []float32 {
	columns, flipped := len(matrix)/rows, make([]float32, len(matrix))
	for i, x := range matrix {
		flipped[i%columns*rows+i/columns] = x
	}
	return flipped
}

func roundTrip(format tensor.Quantization, matrix []float32, columns int) []float32 {
	codeShape, scaleShape := format.Shapes(1, columns)
	codes, scales := make([]byte, codeShape[1]), make([]float32, scaleShape[1])
	for row := range slices.Chunk(matrix, columns) {
		quant.Encode(format, codes, scales, row)
		quant.Decode(format, row, codes, scales)
	}
	return matrix
}

func TestQuantizedWeightsActAsTheirDecodedValues(t *testing.T) {
	for _, format := range []tensor.Quantization{tensor.NF4, tensor.Int8} {
		for _, inner := range []int{384, 151} { // which tensor parallelism can, and cannot, split between blocks
			decoded := func(p *nn.Param) []float32 {
				switch all := values(p); p.Name() {
				case "up.weight": // which is stored as [in out]
					return transpose(roundTrip(format, transpose(all, width), width), 2*inner)
				case "down.weight":
					return roundTrip(format, all, inner)
				default:
					return all
				}
			}
			want := newModel(tensor.Float32, inner).adapt(0).run(t, 1, 1, decoded)
			for _, size := range meshes {
				m := newModel(tensor.Float32, inner).adapt(0)
				m.Quantize(format)
				got := m.run(t, size[0], size[1], values)
				requireSame(t, got, want, 3*(2*width+3*inner), 1e-4)
				if text := got.program.Explain(); inner == 384 && strings.Contains(text, "Dequantize") {
					t.Errorf("a weight is expanded outside its GEMM:\n%s", text)
				}
			}
		}
	}
}
