package foreach_test

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/foreach"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/tensor"
)

// These are as in reference/foreach_golden.py.
var (
	shapes  = []tensor.Shape{{37}, {0}, {2, 3}, {}, {4, 0}, {7}}
	numbers = []float64{0.3, 2, 0.75, 1, 5, -1.7}
	floats  = []tensor.DType{tensor.Float32, tensor.BFloat16, tensor.Float16}
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, options engine.Options, g *graph.Graph) *engine.Runner {
	t.Helper()
	program, err := engine.Compile(options, g)
	check(t, err)
	runner, err := program.Start()
	check(t, err)
	t.Cleanup(func() { check(t, runner.Close()) })
	return runner
}

// readGolden returns the golden lists of one mix of types, each as one flat run of values.
func readGolden(t *testing.T, mix string) map[string][]float32 {
	r, err := safetensors.Open("testdata/golden.safetensors")
	check(t, err)
	defer func() { check(t, r.Close()) }()
	golden := map[string][]float32{}
	for _, info := range r.Tensors() {
		if name, ok := strings.CutPrefix(info.Name, mix+"/"); ok {
			values := tensor.New(tensor.Float32, info.Shape...)
			check(t, r.Read(values.Bytes(), info.Name, tensor.Float32, safetensors.Box{}))
			golden[name] = values.Float32s()
		}
	}
	return golden
}

// inputs declares the inputs of a graph and collects their values.
type inputs struct {
	g      *graph.Graph
	values engine.Tensors
}

func (in inputs) add(x *tensor.Tensor) graph.Value {
	var dims []graph.Dim
	for _, size := range x.Shape() {
		dims = append(dims, graph.Fixed(size))
	}
	name := fmt.Sprint("input ", len(in.values))
	in.values[name] = x
	return in.g.Input(name, x.DType(), dims...)
}

// list cuts flat values into the shapes, and takes the types in rotation from turn on.
func (in inputs) list(flat []float32, types []tensor.DType, turn int) (list foreach.List) {
	for i, shape := range shapes {
		list = append(list, in.add(tensor.FromFloat32s(flat[:shape.Len()], shape...).To(types[(turn+i)%len(types)])))
		flat = flat[shape.Len():]
	}
	return list
}

// result is a list that must equal the golden list of that name.
type result struct {
	golden, operand string
	list            foreach.List
}

func withOperand[Y foreach.Operand](form string, xs, as, bs foreach.List, y Y) (results []result) {
	for op, list := range map[string]foreach.List{
		"copy": foreach.Copy(xs, y), "add": foreach.Add(xs, y), "sub": foreach.Sub(xs, y),
		"mul": foreach.Mul(xs, y), "div": foreach.Div(xs, y),
		"maximum": foreach.Maximum(xs, y), "minimum": foreach.Minimum(xs, y), "lerp": foreach.Lerp(xs, as, y),
		"addcmul": foreach.AddCMul(xs, as, bs, y), "addcdiv": foreach.AddCDiv(xs, as, bs, y),
	} {
		results = append(results, result{op + "/" + form, fmt.Sprintf("%T", y), list})
	}
	return results
}

func everyOp(in inputs, xs, as, bs foreach.List) []result {
	var scalars foreach.List
	for _, number := range numbers {
		scalars = append(scalars, in.add(tensor.Scalar(float32(number))))
	}
	results := slices.Concat(
		withOperand("int", xs, as, bs, 3),
		withOperand("number", xs, as, bs, 0.3),
		withOperand("number", xs, as, bs, in.add(tensor.Scalar(0.3))),
		withOperand("numbers", xs, as, bs, numbers),
		withOperand("numbers", xs, as, bs, scalars),
		withOperand("list", xs, as, bs, bs),
	)
	for op, list := range map[string]foreach.List{
		"zero": foreach.Zero(xs), "neg": foreach.Neg(xs), "abs": foreach.Abs(xs), "sqrt": foreach.Sqrt(xs),
		"sign": foreach.Sign(xs), "reciprocal": foreach.Reciprocal(xs),
		"norm/1": foreach.Norm(xs, 1), "norm/2": foreach.Norm(xs, 2), "norm/3": foreach.Norm(xs, 3),
		"norm/inf": foreach.Norm(xs, math.Inf(1)),
	} {
		results = append(results, result{op, "", list})
	}
	return results
}

// matches reports whether got is PyTorch's float32 result rounded once to dtype. An op of several steps may order or
// fuse them differently, so before that rounding it may be off by a few of float32's last places.
func matches(op string, dtype tensor.DType, got, want float32) bool {
	round := func(x float32) float32 { return tensor.Scalar(x).To(dtype).Float32s()[0] }
	if got == round(want) || math.IsNaN(float64(got)) && math.IsNaN(float64(want)) {
		return true
	}
	op, _, _ = strings.Cut(op, "/")
	slack := 5e-7 * max(1, want, -want)
	return slices.Contains([]string{"lerp", "addcmul", "addcdiv", "norm"}, op) &&
		round(want-slack) <= got && got <= round(want+slack)
}

func TestEveryOpInEveryType(t *testing.T) {
	mixes := map[string][]tensor.DType{"mixed": floats}
	for _, dtype := range floats {
		mixes[dtype.String()] = []tensor.DType{dtype}
	}
	for mix, types := range mixes {
		for mode, options := range map[string]engine.Options{"compiled": {}, "unfused": {Unfused: true}} {
			t.Run(mix+"/"+mode, func(t *testing.T) { testEveryOp(t, readGolden(t, mix), types, options) })
		}
	}
}

func testEveryOp(t *testing.T, golden map[string][]float32, types []tensor.DType, options engine.Options) {
	in := inputs{graph.New("table"), engine.Tensors{}}
	xs := in.list(golden["x"], types, 0)
	results := everyOp(in, xs, in.list(golden["a"], types, 1), in.list(golden["b"], types, 2))
	for r, result := range results {
		for i, x := range result.list {
			in.g.Output(fmt.Sprint(r, i), x)
		}
	}
	outputs, err := start(t, options, in.g).Run(in.g, in.values)
	check(t, err)

	unvisited := maps.Clone(golden)
	for r, result := range results {
		delete(unvisited, result.golden)
		want := golden[result.golden]
		for i, x := range xs {
			got, dtype, shape := outputs[fmt.Sprint(r, i)], x.DType(), shapes[i]
			if strings.HasPrefix(result.golden, "norm") {
				dtype, shape = tensor.Float32, nil
			}
			if got.DType() != dtype || !slices.Equal(got.Shape(), shape) {
				t.Fatalf("%s %s: tensor %d is %v, want %v%v", result.golden, result.operand, i, got, dtype, shape)
			}
			for j, value := range got.Float32s() {
				if !matches(result.golden, dtype, value, want[j]) {
					t.Errorf("%s %s: element %d of tensor %d is %v, want %v",
						result.golden, result.operand, j, i, value, want[j])
				}
			}
			want = want[shape.Len():]
		}
	}
	if names := slices.Sorted(maps.Keys(unvisited)); !slices.Equal(names, []string{"a", "b", "x"}) {
		t.Errorf("only the operands may be left unchecked, not all of %v", names)
	}
}

func TestSelectAndWriteUpdateVariables(t *testing.T) {
	variables := []*graph.Variable{
		graph.NewVariable("wide", tensor.Float32, 2), graph.NewVariable("narrow", tensor.BFloat16, 2),
	}
	in := inputs{graph.New("update"), engine.Tensors{}}
	mask := in.add(tensor.FromFloat32s([]float32{1, 0}, 2))
	sums := foreach.Add(foreach.List{mask, mask}, foreach.Read(in.g, variables)) // both float32
	foreach.Write(variables, foreach.Select(foreach.List{mask, mask}, sums, 257))
	runner := start(t, engine.Options{}, in.g)
	for range 3 {
		_, err := runner.Run(in.g, in.values)
		check(t, err)
	}
	for i, want := range [][]float32{{3, 257}, {3, 256}} {
		got, err := runner.Get(variables[i])
		check(t, err)
		if !slices.Equal(got.Float32s(), want) {
			t.Errorf("%s is %v, want %v", variables[i].Name(), got.Float32s(), want)
		}
	}
}

func TestMismatchesAreErrors(t *testing.T) {
	for want, build := range map[string]func(xs foreach.List){
		"foreach.Add: the lists have 2 and 1 entries":     func(xs foreach.List) { foreach.Add(xs, xs[:1]) },
		"foreach.Sub: the lists have 2 and 0 entries":     func(xs foreach.List) { foreach.Sub(nil, xs) },
		"foreach.Mul: the lists have 2 and 3 entries":     func(xs foreach.List) { foreach.Mul(xs, numbers[:3]) },
		"foreach.AddCDiv: the lists have 2 and 0 entries": func(xs foreach.List) { foreach.AddCDiv(xs, xs, nil, 1) },
		"foreach.Write: the lists have 2 and 0 entries":   func(xs foreach.List) { foreach.Write(nil, xs) },
		"foreach.Norm: the order 0 is not positive":       func(xs foreach.List) { foreach.Norm(xs, 0) },
		"foreach.Lerp: tensor 0 has shape [2 3], but its operand has [3]": func(xs foreach.List) {
			foreach.Lerp(xs, foreach.List{xs[1], xs[1]}, 0.5)
		},
	} {
		in := inputs{graph.New("wrong"), engine.Tensors{}}
		build(foreach.List{in.add(tensor.New(tensor.Float32, 2, 3)), in.add(tensor.New(tensor.BFloat16, 3))})
		got := fmt.Sprint(in.g.Err())
		if before, after, _ := strings.Cut(want, ":"); !strings.HasPrefix(got, before+" at foreach_test.go:") ||
			!strings.HasSuffix(got, after) {
			t.Errorf("got error %q, want %q and the line that called it", got, want)
		}
	}
}

func TestAChainIsOneLoopForEachTensor(t *testing.T) {
	in := inputs{graph.New("chain"), engine.Tensors{}}
	var variables []*graph.Variable
	var grads foreach.List
	for i, dtype := range floats {
		variables = append(variables, graph.NewVariable(fmt.Sprint("x", i), dtype, 100+i))
		grads = append(grads, in.add(tensor.New(tensor.BFloat16, 100+i)))
	}
	xs := foreach.Lerp(foreach.Read(in.g, variables), grads, 0.1)
	spread := foreach.Add(foreach.Sqrt(foreach.Abs(xs)), 1e-3)
	foreach.Write(variables, foreach.Maximum(foreach.AddCDiv(xs, grads, spread, in.add(tensor.Scalar(1))), -1))

	program, err := engine.Compile(engine.Options{}, in.g)
	check(t, err)
	var work []string
	for _, match := range regexp.MustCompile(`= (\w+)`).FindAllStringSubmatch(program.Explain(), -1) {
		if op := match[1]; op != "Input" && op != "Read" && op != "Constant" {
			work = append(work, op)
		}
	}
	if !slices.Equal(work, slices.Repeat([]string{"Fused"}, len(variables))) {
		t.Errorf("want one fused loop for each of %d tensors, got:\n%s", len(variables), program.Explain())
	}
}
