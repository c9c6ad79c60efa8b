// Package optim builds optimizer updates, gradient clipping and learning-rate schedules.
// Its arithmetic follows PyTorch's. It only builds graphs, with package foreach.
package optim

import (
	"slices"

	"github.com/shoal/shoal/foreach"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// Param is a variable to train. The updates of a bfloat16 one are rounded stochastically.
type Param struct {
	Variable    *graph.Variable
	WeightDecay float64
	State       Precision
}

// Rule is an update rule with its settings: AdamW or SGD.
type Rule interface {
	// slots lists the tensors of state that each parameter has.
	slots() []slot
	// apply replaces the weights and the state with their next values.
	apply(u *update)
}

// update is the values of one step, in float32.
type update struct {
	g              *graph.Graph
	weights, grads foreach.List
	state          []foreach.List // by slot; a rule replaces whole lists
	decays         []float64
	rate           graph.Value
	step           graph.Value // 1 at the first update
}

// Optimizer holds the variables of a rule's state.
type Optimizer struct {
	rule   Rule
	params []Param
	// tensors has, for each parameter, its weight and then its slots.
	tensors [][]stored
	steps   *graph.Variable
}

// New returns an optimizer of params. The name prefixes the names of its variables.
func New(name string, rule Rule, params []Param) *Optimizer {
	o := &Optimizer{rule: rule, params: slices.Clone(params), steps: graph.NewVariable(name+".step", tensor.Int32)}
	for _, p := range params {
		tensors := []stored{{values: p.Variable}}
		for _, s := range rule.slots() {
			tensors = append(tensors, newState(name, s, p))
		}
		o.tensors = append(o.tensors, tensors)
	}
	return o
}

// A Slot is a variable that is kept for a parameter. It has the parameter's rows, and as many
// dimensions, so any layout for the parameter fits it too.
type Slot struct {
	Variable *graph.Variable
	// Name is PyTorch's, such as "exp_avg". In eight bits there are two slots for it, whose
	// names end in ".codes" and ".scales".
	Name string
	// Scales says that there is a column for each block of the parameter's columns.
	Scales bool
}

// SlotsOf returns the state that is kept for parameter i.
func (o *Optimizer) SlotsOf(i int) (slots []Slot) {
	for j, kind := range o.rule.slots() {
		s := o.tensors[i][1+j]
		if s.scales == nil {
			slots = append(slots, Slot{s.values, kind.name, false})
		} else {
			slots = append(slots, Slot{s.values, kind.name + ".codes", false}, Slot{s.scales, kind.name + ".scales", true})
		}
	}
	return slots
}

// StateOf returns the variables of [Optimizer.SlotsOf].
func (o *Optimizer) StateOf(i int) []*graph.Variable {
	var state []*graph.Variable
	for _, s := range o.SlotsOf(i) {
		state = append(state, s.Variable)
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
	if len(grads) != len(o.params) {
		g.Failf("Step", "%d gradients for %d parameters", len(grads), len(o.params))
		return
	}
	steps := graph.Add(g.Read(o.steps), g.Constant(tensor.FromInt32s([]int32{1})))
	// Quantized state is expanded for its update, so then the parameters take turns.
	size := len(grads)
	if slices.ContainsFunc(o.params, func(p Param) bool { return p.State == EightBitState }) {
		size = 1
	}
	for first := 0; first < len(grads); first += size {
		old := o.read(g, first, first+size)
		u := &update{g: g, rate: rate, step: graph.Cast(steps, tensor.Float32)}
		u.weights, u.state = slices.Clone(old[0]), slices.Clone(old[1:])
		for i := first; i < first+size; i++ {
			u.grads, u.decays = append(u.grads, graph.Cast(grads[i], tensor.Float32)), append(u.decays, o.params[i].WeightDecay)
		}
		o.rule.apply(u)
		next := append([]foreach.List{u.weights}, u.state...)
		for i, tensors := range o.tensors[first : first+size] {
			chosen := make(foreach.List, len(tensors))
			for j, s := range tensors {
				chosen[j] = choose(s.round(next[j][i], steps), old[j][i])
			}
			for j, s := range tensors {
				s.write(chosen[j])
			}
		}
	}
	g.Write(o.steps, choose(steps, g.Read(o.steps)))
}

// read returns the list of weights, and then a list for each slot, of parameters [first, end).
func (o *Optimizer) read(g *graph.Graph, first, end int) []foreach.List {
	lists := make([]foreach.List, 1+len(o.rule.slots()))
	for _, tensors := range o.tensors[first:end] {
		for j, s := range tensors {
			lists[j] = append(lists[j], s.read(g))
		}
	}
	return lists
}
