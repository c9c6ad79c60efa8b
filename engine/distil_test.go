package engine_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// Split in two, the classes leave the second rank none that the divergence covers.
const distilRows, distilClasses, distilCovered, distilHeat = 1100, 67, 30, 2

// distilled has NaNs in its padding. With plain, it is written out from whole logits.
func distilled(layout mesh.Layout, plain bool) *graph.Graph {
	g, rng, rows := graph.New("distilled"), rand.New(rand.NewPCG(1, 2)), graph.Dynamic("rows", distilRows)
	x := opcases.NaNPadded(g.Input("x", tensor.Float32, rows, graph.Fixed(6)))
	ids, labels := g.Input("ids", tensor.Int32, rows, graph.Fixed(3)), g.Input("labels", tensor.Int32, rows)
	weight := g.Constant(random(rng, distilClasses, 6))
	student := graph.Logits{X: x, Weight: graph.Redistribute(weight, layout)}
	teacher := graph.Logits{
		X:      graph.Tanh(graph.MatMul(graph.Detach(x), g.Constant(random(rng, 6, 9)))),
		Weight: graph.Redistribute(g.Constant(random(rng, distilClasses, 9)), layout),
	}
	options := graph.DivergenceOptions{Temperature: distilHeat, Classes: distilCovered}
	divergence, crossEntropy := graph.LinearDivergence(student, teacher, labels, options)
	picked, _ := graph.LinearLogProbs(student, ids, labels, distilHeat)
	if plain {
		ours, theirs := logSoftmax(student, distilCovered), logSoftmax(teacher, distilCovered)
		divergence = graph.Sum(graph.Mul(graph.Exp(theirs), graph.Sub(theirs, ours)), 1)
		crossEntropy = graph.CrossEntropy(graph.MatMulT(x, weight), labels)
		picked = graph.Pick(logSoftmax(student, distilClasses), ids)
	}
	grads := graph.Grad(graph.Sub(graph.Sum(graph.Add(divergence, crossEntropy)), graph.Sum(picked)), x, weight)
	g.Output("divergence", divergence)
	g.Output("cross-entropy", crossEntropy)
	g.Output("picked", picked)
	g.Output("dx", grads[0])
	g.Output("dWeight", grads[1])
	return g
}

func logSoftmax(l graph.Logits, classes int) graph.Value {
	logits := graph.Scale(graph.Slice(graph.MatMulT(l.X, l.Weight), 1, 0, classes), 1.0/distilHeat)
	return graph.Sub(logits, graph.Reshape(graph.Log(graph.Sum(graph.Exp(logits), 1)), logits.Dim(0), graph.Fixed(1)))
}

func distilInputs(rows int) engine.Tensors {
	ids, labels := make([]int32, 3*rows), make([]int32, rows)
	for i := range ids {
		ids[i], labels[i/3] = int32(i*7%distilClasses), int32(i%distilClasses)
	}
	x := random(rand.New(rand.NewPCG(3, 4)), rows, 6)
	return engine.Tensors{"x": x, "ids": tensor.FromInt32s(ids, rows, 3), "labels": ints(labels...)}
}

func TestDivergencesFollowTheirFormulaAtAnyLengthAndWithTheClassesSplit(t *testing.T) {
	plain, whole, split := distilled(nil, true), distilled(nil, false), distilled(mesh.Layout{"classes": mesh.Shard(0)}, false)
	oracle := start(t, engine.Options{}, plain)
	onEachDevice(t, func(t *testing.T, d engine.Device) {
		runner := start(t, engine.Options{Device: d}, whole)
		for _, rows := range []int{0, 1, distilRows - 1} {
			inputs := distilInputs(rows)
			requireAllClose(t, must(runner.Run(whole, inputs))(t), must(oracle.Run(plain, inputs))(t), 2e-5)
		}
		if d != (engine.Device{}) {
			if _, ranks := openDevice(t); ranks < 2 {
				t.Skip("there is only one device")
			}
		}
		options, inputs := engine.Options{Device: d, Mesh: newMesh(t, mesh.Axis{Name: "classes", Size: 2})}, distilInputs(23)
		for _, got := range onEveryRank(t, options, split, func(r *engine.Runner, _ *engine.Rank) (engine.Tensors, error) {
			return r.Run(split, inputs)
		}) {
			requireAllClose(t, got, must(oracle.Run(plain, inputs))(t), 2e-5)
		}

		inputs["ids"].Int32s()[4] = distilClasses
		_, err := runner.Run(whole, inputs)
		requireError(t, err, "id 67, at position 4, is outside [0, 67)")
	})
}

func TestDivergencesMakeTheirLogitsOnceAndKeepTheirBitsOnAnyThreads(t *testing.T) {
	g, inputs := distilled(nil, false), distilInputs(distilRows)
	program := must(engine.Compile(engine.Options{}, g))(t).Explain()
	if strings.Contains(program, "Distil(") || strings.Count(program, "DistilGrad(") != 2 {
		t.Errorf("the losses are not merged with their gradients:\n%s", program)
	}
	requireAllClose(t, run(t, engine.Options{Threads: 3}, g, inputs), run(t, engine.Options{Threads: 1}, g, inputs), 0)
}

func TestDivergencesNameTheirFaults(t *testing.T) {
	for want, spoil := range map[string]func(teacher *graph.Logits, options *graph.DivergenceOptions){
		"has 4 rows, and the student 5":     func(l *graph.Logits, _ *graph.DivergenceOptions) { l.X = graph.Slice(l.X, 0, 0, 4) },
		"has 5 classes, and the student 12": func(l *graph.Logits, _ *graph.DivergenceOptions) { l.Weight = l.X },
		"soft cap must not be negative":     func(l *graph.Logits, _ *graph.DivergenceOptions) { l.SoftCap = -1 },
		"must be a positive number":         func(_ *graph.Logits, o *graph.DivergenceOptions) { o.Temperature = -1 },
		"cannot take 13 of 12 classes":      func(_ *graph.Logits, o *graph.DivergenceOptions) { o.Classes = 13 },
	} {
		g := graph.New("faulty")
		student := graph.Logits{X: g.Input("x", tensor.Float32, fixed(5, 6)...)}
		student.Weight = g.Input("w", tensor.Float32, fixed(12, 6)...)
		teacher, options := student, graph.DivergenceOptions{}
		spoil(&teacher, &options)
		graph.LinearDivergence(student, teacher, g.Input("labels", tensor.Int32, graph.Fixed(5)), options)
		requireError(t, g.Err(), want)
	}
}
