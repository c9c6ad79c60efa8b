package optim_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/optim"
	"github.com/shoal/shoal/tensor"
)

// descent trains one matrix of ones, whose gradient at each step is a function of the position.
type descent struct {
	dtype    tensor.DType
	state    optim.Precision
	rule     optim.Rule
	rate     float64
	steps    int
	ranks    int
	gradient func(step, i int) float32
}

const descentRows, descentColumns = 33, 150

// run returns the weights, and the program.
func (d descent) run(t *testing.T) ([]float32, *engine.Program) {
	t.Helper()
	g, w := graph.New("update"), graph.NewVariable("w", d.dtype, descentRows, descentColumns)
	optimizer := optim.New("o", d.rule, []optim.Param{{Variable: w, State: d.state}})
	grads, norm := optim.ClipGradNorm([]graph.Value{g.Input("grad", tensor.Float32, g.Read(w).Dims()...)}, 1e9)
	optimizer.StepIf(optim.IsFinite(norm), grads, g.Scalar(d.rate))
	grid, _ := mesh.New(mesh.Axis{Name: "dp", Size: max(1, d.ranks), Data: true})
	options := engine.Options{Mesh: grid, Layouts: map[*graph.Variable]mesh.Layout{}}
	for _, v := range optimizer.StateOf(0) {
		options.Layouts[v] = mesh.Layout{"dp": mesh.Shard(0)}
	}
	program, err := engine.Compile(options, g)
	if err != nil {
		t.Fatal(err)
	}
	var weights []float32
	if err := engine.Launch(t.Context(), grid.Size(), func(_ context.Context, rank *engine.Rank) error {
		runner, err := program.StartOn(rank)
		if err != nil {
			return err
		}
		grad := tensor.FromFloat32s(slices.Repeat([]float32{1}, w.Shape().Len()), w.Shape()...)
		err = runner.Set(w, grad)
		for step := 0; step < d.steps && err == nil; step++ {
			for i := range grad.Float32s() {
				grad.Float32s()[i] = d.gradient(step, i)
			}
			_, err = runner.Run(g, engine.Tensors{"grad": grad})
		}
		final, getErr := runner.Get(w)
		if rank.ID() == 0 && getErr == nil {
			weights = final.Float32s()
		}
		return errors.Join(err, getErr, runner.Close())
	}); err != nil {
		t.Fatal(err)
	}
	return weights, program
}

var usualAdam = optim.AdamW{Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8}

// noisy has a drift of its own for each element, noise, and magnitudes that span a thousand in a block.
func noisy(step, i int) float32 {
	return float32((math.Sin(float64(i)) + math.Sin(float64(step*step+7*i))) * math.Pow(10, -float64(i%4)))
}

func TestPureBFloat16LosesNoSmallUpdate(t *testing.T) {
	for _, rule := range []optim.Rule{usualAdam, optim.SGD{}} {
		weights, program := descent{
			dtype: tensor.BFloat16, state: optim.BFloat16State, rule: rule, rate: 1e-5, steps: 1000,
			gradient: func(int, int) float32 { return 1 },
		}.run(t)
		mean := 0.0
		for _, w := range weights {
			mean += float64(w) / float64(len(weights))
		}
		if !(math.Abs(mean-0.99) <= 5e-4) {
			t.Errorf("%T moved the weights from 1 to %v, want 0.99", rule, mean)
		}
		if loops := strings.Count(program.Explain(), "[33 150] = Fused"); loops != 1 {
			t.Errorf("%T takes %d passes:\n%s", rule, loops, program.Explain())
		}
	}
}

func TestEightBitStateFollowsFloat32InAQuarterOfTheMemory(t *testing.T) {
	d := descent{dtype: tensor.Float32, rule: usualAdam, rate: 1e-3, steps: 200, gradient: noisy}
	want, wide := d.run(t)
	d.state = optim.EightBitState
	got, narrow := d.run(t)
	var distance, moved float64
	for i := range want {
		distance, moved = math.Hypot(distance, float64(got[i]-want[i])), math.Hypot(moved, float64(want[i]-1))
	}
	if distance == 0 || distance > 0.1*moved {
		t.Errorf("the weights end %v from float32's, which moved %v", distance, moved)
	}
	weights := int64(4 * len(want))
	if share := float64(narrow.Memory().Variables-weights) / float64(wide.Memory().Variables-weights); share > 0.28 {
		t.Errorf("the state takes %.2f of float32's", share)
	}
}

func TestNarrowStateKeepsItsBitsOnAnyLayoutAndThroughASkippedStep(t *testing.T) {
	for _, state := range []optim.Precision{optim.BFloat16State, optim.EightBitState} {
		d := descent{dtype: tensor.BFloat16, state: state, rule: usualAdam, rate: 1e-3, steps: 6, gradient: noisy}
		want, _ := d.run(t)
		d.ranks, d.steps, d.gradient = 4, 7, func(step, i int) float32 {
			if step == 3 {
				return float32(math.NaN())
			}
			return noisy(step-step/4, i)
		}
		if got, _ := d.run(t); !slices.Equal(got, want) {
			t.Errorf("precision %v: the weights differ", state)
		}
	}
}
