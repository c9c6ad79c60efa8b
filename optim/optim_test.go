package optim_test

import (
	"encoding/json/v2"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/optim"
	"github.com/shoal/shoal/tensor"
)

// golden is what reference/optim_golden.py writes.
type golden struct {
	Shapes    []tensor.Shape
	Start     [][]float32
	Rates     []float32
	Gradients [][][]float32 // by step, then by parameter
	Runs      []run
	Schedules []struct {
		Name          string
		Warmup, Total int
		Floor         float64
		Shares        []float64
	}
}

// run is the settings of one optimizer, and what PyTorch's does at each step.
type run struct {
	Name                            string
	Betas                           [2]float64
	Eps, Momentum, Dampening, Limit float64
	Nesterov, Maximize              bool
	WeightDecay                     float64 `json:"weight_decay"` // of the first parameter
	Norms                           []float32
	Weights                         [][][]float32
}

func (r run) rule() optim.Rule {
	if strings.HasPrefix(r.Name, "adamw") {
		return optim.AdamW{Beta1: r.Betas[0], Beta2: r.Betas[1], Epsilon: r.Eps, Maximize: r.Maximize}
	}
	return optim.SGD{Momentum: r.Momentum, Dampening: r.Dampening, Nesterov: r.Nesterov, Maximize: r.Maximize}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readGolden(t *testing.T) *golden {
	text, err := os.ReadFile("testdata/golden.json")
	check(t, err)
	data := new(golden)
	check(t, json.Unmarshal(text, data, json.MatchCaseInsensitiveNames(true)))
	return data
}

// trainer clips gradients and steps an optimizer.
type trainer struct {
	*testing.T
	data      *golden
	g         *graph.Graph
	params    []optim.Param
	optimizer *optim.Optimizer
	runner    *engine.Runner
}

// newTrainer returns a trainer that, if guarded, skips a step whose norm is not finite.
func newTrainer(t *testing.T, data *golden, r run, options engine.Options, guarded bool) *trainer {
	tr := &trainer{T: t, data: data, g: graph.New("update")}
	var grads []graph.Value
	for i, shape := range data.Shapes {
		v := graph.NewVariable(fmt.Sprint("weight ", i), tensor.Float32, shape...)
		tr.params = append(tr.params, optim.Param{Variable: v})
		grads = append(grads, tr.g.Input(fmt.Sprint("grad ", i), tensor.Float32, tr.g.Read(v).Dims()...))
	}
	tr.params[0].WeightDecay = r.WeightDecay
	tr.optimizer = optim.New("optimizer", r.rule(), tr.params)
	grads, norm := optim.ClipGradNorm(grads, r.Limit)
	tr.g.Output("norm", norm)
	if rate := tr.g.Input("rate", tensor.Float32); guarded {
		tr.optimizer.StepIf(optim.IsFinite(norm), grads, rate)
	} else {
		tr.optimizer.Step(grads, rate)
	}

	program, err := engine.Compile(options, tr.g)
	check(t, err)
	tr.runner, err = program.Start()
	check(t, err)
	t.Cleanup(func() { check(t, tr.runner.Close()) })
	for i, p := range tr.params {
		check(t, tr.runner.Set(p.Variable, tensor.FromFloat32s(data.Start[i], data.Shapes[i]...)))
	}
	return tr
}

// step returns the norm of the gradients.
func (tr *trainer) step(grads [][]float32, rate float32) float32 {
	inputs := engine.Tensors{"rate": tensor.Scalar(rate)}
	for i, grad := range grads {
		inputs[fmt.Sprint("grad ", i)] = tensor.FromFloat32s(grad, tr.data.Shapes[i]...)
	}
	outputs, err := tr.runner.Run(tr.g, inputs)
	check(tr.T, err)
	return outputs["norm"].Float32s()[0]
}

func (tr *trainer) get(v *graph.Variable) *tensor.Tensor {
	value, err := tr.runner.Get(v)
	check(tr.T, err)
	return value
}

// bits returns the weights and all state.
func (tr *trainer) bits() []byte {
	all := tr.get(tr.optimizer.Steps()).Bytes()
	for i, p := range tr.params {
		for _, v := range append(tr.optimizer.StateOf(i), p.Variable) {
			all = slices.Concat(all, tr.get(v).Bytes())
		}
	}
	return all
}

func TestTrajectoriesMatchPyTorch(t *testing.T) {
	data := readGolden(t)
	near := func(got, want float32) bool { return math.Abs(float64(got-want)) <= 1e-6 }
	for _, r := range data.Runs {
		for mode, options := range map[string]engine.Options{"compiled": {}, "unfused": {Unfused: true}} {
			t.Run(r.Name+"/"+mode, func(t *testing.T) {
				tr := newTrainer(t, data, r, options, false)
				for step, grads := range data.Gradients {
					if got, want := tr.step(grads, data.Rates[step]), r.Norms[step]; got != want && !near(got/want, 1) {
						t.Errorf("step %d: the norm is %v, want %v", step, got, want)
					}
					for i, want := range r.Weights[step] {
						if got := tr.get(tr.params[i].Variable).Float32s(); !slices.EqualFunc(got, want, near) {
							t.Fatalf("step %d, parameter %d:\ngot  %v\nwant %v", step, i, got, want)
						}
					}
				}
				if got := tr.get(tr.optimizer.Steps()).Int32s()[0]; int(got) != len(data.Rates) {
					t.Errorf("counted %d steps, want %d", got, len(data.Rates))
				}
			})
		}
	}
}

// A run with a bad step before each good one has the bits of a run without them, after every step of either kind.
func TestASkippedStepKeepsEveryBit(t *testing.T) {
	data := readGolden(t)
	poisons := []float64{math.NaN(), math.Inf(1), math.Inf(-1), 1e30} // the last overflows only in the norm
	for _, r := range data.Runs {
		t.Run(r.Name, func(t *testing.T) {
			plain := newTrainer(t, data, r, engine.Options{}, false)
			guarded := newTrainer(t, data, r, engine.Options{}, true)
			for step, grads := range data.Gradients {
				bad := [][]float32{grads[0], slices.Clone(grads[1])}
				bad[1][2] = float32(poisons[step%len(poisons)])
				guarded.step(bad, 0.1)
				if !slices.Equal(guarded.bits(), plain.bits()) {
					t.Fatalf("step %d: a gradient of %v changed the state", step, bad[1][2])
				}
				plain.step(grads, data.Rates[step])
				guarded.step(grads, data.Rates[step])
				if !slices.Equal(guarded.bits(), plain.bits()) {
					t.Fatalf("step %d: StepIf and Step differ", step)
				}
			}
		})
	}
}

func TestWrongSettingsAreErrors(t *testing.T) {
	for _, c := range []struct {
		rule  optim.Rule
		grads int
		want  string
	}{
		{optim.AdamW{Beta1: 1, Beta2: 0.9, Epsilon: 1e-8}, 1, "must be in [0, 1)"},
		{optim.AdamW{Beta1: 0.9, Beta2: math.NaN(), Epsilon: 1e-8}, 1, "must be in [0, 1)"},
		{optim.AdamW{}, 1, "epsilon 0 above 0"},
		{optim.SGD{Momentum: -1}, 1, "momentum must not be negative"},
		{optim.SGD{Nesterov: true}, 1, "Nesterov needs momentum"},
		{optim.SGD{Nesterov: true, Momentum: 0.9, Dampening: 0.1}, 1, "no dampening"},
		{optim.SGD{}, 2, "2 gradients for 1 parameters"},
	} {
		g, v := graph.New("update"), graph.NewVariable("weight", tensor.Float32, 3)
		grads := slices.Repeat([]graph.Value{g.Read(v)}, c.grads)
		optim.New("optimizer", c.rule, []optim.Param{{Variable: v}}).Step(grads, g.Scalar(0.1))
		if got := fmt.Sprint(g.Err()); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got error %q, want %q", c.rule, got, c.want)
		}
	}
}

func TestSchedulesMatchTransformers(t *testing.T) {
	for _, c := range readGolden(t).Schedules {
		schedule := map[string]optim.Schedule{
			"constant":             optim.Constant(0),
			"constant_with_warmup": optim.Constant(c.Warmup),
			"linear":               optim.Linear(c.Warmup, c.Total),
			"cosine":               optim.Cosine(c.Warmup, c.Total, 0),
			"cosine_with_min_lr":   optim.Cosine(c.Warmup, c.Total, c.Floor),
		}[c.Name]
		for update, want := range c.Shares {
			if got := schedule(update); !(math.Abs(got-want) <= 1e-15) {
				t.Errorf("%s, warm-up %d: update %d has share %v, want %v", c.Name, c.Warmup, update, got, want)
			}
		}
	}
}
