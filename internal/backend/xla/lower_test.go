package xla

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/backend/xla/pjrt"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

func TestWeightsAreRoundedOnceUntilTheyChange(t *testing.T) {
	w := graph.NewVariable("w", tensor.Float32, 1024, 1024) // large enough for its zeros to be made on the device
	use, update := graph.New("use"), graph.New("update")
	use.Output("sum", graph.Sum(graph.Cast(graph.Cast(use.Read(w), tensor.BFloat16), tensor.Float32)))
	update.Write(w, graph.Add(update.Read(w), update.Scalar(1+0x1p-10)))
	s := startGraphs(t, openCPU(t).Device, false, use, update)
	rounded := s.machine.(*machine).rounded
	wantSum := func(each float32) {
		t.Helper()
		if got := must(s.run(use, 0, nil))(t)["sum"].Float32s()[0]; got != each*(1<<20) || len(rounded) != 1 {
			t.Errorf("the sum is %v with %d weights kept, want %v of each", got, len(rounded), each)
		}
	}
	wantSum(0)
	must(s.run(update, 0, nil))(t)
	if len(rounded) > 0 {
		t.Error("the rounded weight outlasts an update")
	}
	wantSum(1)
	rounding := s.roundings[s.funcs[use]]
	s.roundings[s.funcs[use]] = nil // so that it cannot be rounded again
	wantSum(1)
	s.roundings[s.funcs[use]] = rounding
	must(0, s.machine.Edit(s.placer.Local((*ir.Variable)(w)), w.Shape(), func(part *tensor.Tensor) error {
		copy(part.Float32s(), slices.Repeat([]float32{2}, 1<<20))
		return nil
	}))(t)
	wantSum(2)
}

func TestProductsTakeThePrecisionThatTheyNeed(t *testing.T) {
	for _, c := range []struct {
		input tensor.DType
		tf32  bool
		want  string
	}{
		{tensor.Float32, false, "precision HIGHEST>]} : (tensor<4x4xf32>"},
		{tensor.Float32, true, "precision DEFAULT>]} : (tensor<4x4xf32>"},
		{tensor.BFloat16, false, "precision DEFAULT>]} : (tensor<4x4xbf16>, tensor<4x4xbf16>) -> (tensor<4x4xf32>)"},
	} {
		d, g := openCPU(t), graph.New("product")
		d.options.TF32 = c.tf32
		x := graph.Cast(g.Input("x", c.input, graph.Fixed(4), graph.Fixed(4)), tensor.Float32)
		g.Output("y", graph.MatMul(x, x))
		if text := modules(t, func() { startGraphs(t, d.Device, false, g) })[0]; !strings.Contains(text, c.want) {
			t.Errorf("%+v gives\n%s", c, text)
		}
	}
}

// Both products of the backward pass take the same masked gradient, and the rows that a product leaves need no mask.
func TestPaddingIsMaskedOnceWhereItIsMade(t *testing.T) {
	g := graph.New("layers")
	in := g.Input("x", tensor.Float32, graph.Dynamic("tokens", 16), graph.Fixed(4))
	w := g.Input("w", tensor.Float32, graph.Fixed(4), graph.Fixed(4))
	y := graph.MatMul(graph.MatMul(graph.MatMul(graph.Exp(in), w), w), w)
	g.Output("gradient", graph.Grad(graph.Sum(graph.Exp(y)), w)[0])
	text := modules(t, func() { startGraphs(t, openCPU(t).Device, false, g) })[0]
	if masks := strings.Count(text, "stablehlo.select"); masks != 3 {
		t.Errorf("there are %d masks, want one for the first exponential, its recomputation, and the gradient:\n%s", masks, text)
	}
}

// runModule returns the results of a module that has no parameters.
func runModule(t *testing.T, d *Device, m *hlo.Module, values []hlo.Value, into ...*tensor.Tensor) {
	c := must(d.compile(m.Finish(values, nil, 1), len(values), 1, 0))(t)
	defer c.executable.Free()
	results, wait, err := c.executable.Execute(make([][]pjrt.Buffer, 1))
	must(0, err)(t)
	must(0, wait())(t)
	defer d.client.Free(results[0]...)
	for i, dst := range into {
		must(0, d.client.Download(dst, results[0][i]))(t)
	}
}

func TestRepeatedRowsAreSummedBeforeTheyAreScattered(t *testing.T) {
	d, rng := openCPU(t), rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{2, 7, 64, 100} {
		indices, rows, want := make([]int32, count), make([]float32, count), map[int32]float32{}
		for i := range indices {
			indices[i], rows[i] = rng.Int32N(int32(count/8+3))-2, float32(rng.IntN(100))
			want[indices[i]] += rows[i]
		}
		m := new(hlo.Module)
		distinct, sums := sumRepeats(m.Ints(indices), m.Constant(tensor.FromFloat32s(rows, count, 1)))
		gotIndices, gotSums := tensor.New(tensor.Int32, count), tensor.New(tensor.Float32, count, 1)
		runModule(t, d.Device, m, []hlo.Value{distinct, sums}, gotIndices, gotSums)
		delete(want, nowhere)
		for i, index := range gotIndices.Int32s() {
			if sum, first := want[index]; index != nowhere && (!first || gotSums.Float32s()[i] != sum) {
				t.Errorf("%v gives %v with %v", indices, gotIndices.Int32s(), gotSums.Float32s())
			}
			delete(want, index)
		}
		if len(want) > 0 {
			t.Errorf("%v loses %v", indices, want)
		}
	}
}

func TestAnUnknownOptionalFlagIsDroppedWithANote(t *testing.T) {
	d := openCPU(t)
	m := new(hlo.Module)
	module := m.Finish([]hlo.Value{m.Int(1)}, nil, 1)
	for range 2 {
		source := pjrt.Source{Module: module, Results: 1, Replicas: 1, Flags: pjrt.Flags{"xla_a": true, "xla_b": "2"}}
		must(d.compileWithKnownFlags(source))(t).executable.Free()
	}
	d.wantMessages(t, "does not know the flag xla_", "does not know the flag xla_")
}
