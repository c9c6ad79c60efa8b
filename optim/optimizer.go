// Package optim builds optimizer updates, gradient clipping and learning-rate schedules.
// Its arithmetic follows PyTorch's. It only builds graphs, with package foreach.
package optim

import (
	"slices"

	"github.com/shoal/shoal/foreach"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// Param is a variable to train.
type Param struct {
	Variable    *graph.Variable
	WeightDecay float64
}

// Rule is an update rule with its settings: AdamW or SGD.
type Rule interface {
	// slots names the float32 tensors of state that each parameter has.
	slots() []string
	// apply replaces the weights and the state with their next values.
	apply(u *update)
}

// update is the values of one step, in float32.
type update struct {
	g              *graph.Graph
	weights, grads foreach.List
	state          []foreach.List // by slot
	decays         []float64
	rate           graph.Value
	step           graph.Value // 1 at the first update
}

// Optimizer holds the variables of a rule's state.
type Optimizer struct {
	rule    Rule
	weights []*graph.Variable
	decays  []float64
	state   [][]*graph.Variable // by slot, then by parameter
	steps   *graph.Variable
}

// New returns an optimizer of params. The name prefixes the names of its variables.
func New(name string, rule Rule, params []Param) *Optimizer {
	o := &Optimizer{rule: rule, steps: graph.NewVariable(name+".step", tensor.Int32)}
	o.state = make([][]*graph.Variable, len(rule.slots()))
	for _, p := range params {
		o.weights, o.decays = append(o.weights, p.Variable), append(o.decays, p.WeightDecay)
		for i, slot := range rule.slots() {
			v := graph.NewVariable(name+"."+slot+"."+p.Variable.Name(), tensor.Float32, p.Variable.Shape()...)
			o.state[i] = append(o.state[i], v)
		}
	}
	return o
}

// StateOf returns the variables, each of its shape, that are kept for parameter i.
func (o *Optimizer) StateOf(i int) []*graph.Variable {
	state := make([]*graph.Variable, len(o.state))
	for slot := range state {
		state[slot] = o.state[slot][i]
	}
	return state
}

// Steps returns the int32 variable that counts the updates made.
func (o *Optimizer) Steps() *graph.Variable { return o.steps }

// Step builds one update from a gradient for each parameter and a scalar learning rate.
func (o *Optimizer) Step(grads []graph.Value, rate graph.Value) {
	o.step(grads, rate, func(next, _ graph.Value) graph.Value { return next })
}

// StepIf is Step, except that when the scalar condition is 0 the weights and all state
// keep their bits.
func (o *Optimizer) StepIf(condition graph.Value, grads []graph.Value, rate graph.Value) {
	o.step(grads, rate, func(next, old graph.Value) graph.Value { return graph.Select(condition, next, old) })
}

func (o *Optimizer) step(grads []graph.Value, rate graph.Value, choose func(next, old graph.Value) graph.Value) {
	g := rate.Graph()
	if len(grads) != len(o.weights) {
		g.Failf("Step", "%d gradients for %d parameters", len(grads), len(o.weights))
		return
	}
	steps := graph.Add(g.Read(o.steps), g.Constant(tensor.FromInt32s([]int32{1})))
	u := &update{
		g: g, weights: widen(foreach.Read(g, o.weights)), grads: widen(grads),
		decays: o.decays, rate: rate, step: graph.Cast(steps, tensor.Float32),
	}
	for _, slot := range o.state {
		u.state = append(u.state, foreach.Read(g, slot))
	}
	o.rule.apply(u)

	variables := slices.Concat(o.weights, slices.Concat(o.state...), []*graph.Variable{o.steps})
	for i, next := range slices.Concat(u.weights, slices.Concat(u.state...), foreach.List{steps}) {
		v := variables[i]
		g.Write(v, choose(graph.Cast(next, v.DType()), g.Read(v)))
	}
}

func widen(xs foreach.List) foreach.List {
	wide := make(foreach.List, len(xs))
	for i, x := range xs {
		wide[i] = graph.Cast(x, tensor.Float32)
	}
	return wide
}
