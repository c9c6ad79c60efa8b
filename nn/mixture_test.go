package nn_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

const experts, chosen, expertWidth, adapterRank, adapterScale = 6, 2, 5, 3, 2

// mixed is a tied embedding around a router and its experts.
type mixed struct {
	*nn.Params
	options   nn.MixtureOptions
	embedding *nn.Embedding
	router    *nn.Linear
	mixture   *nn.Mixture
	adapters  map[*nn.Experts][2]*nn.Param
}

// The forms of mixture. No activation is 0 at 0, so a row that is not a rank's own would show if it were used.
var forms = map[string]nn.MixtureOptions{
	"gated":        {Gated: true, Bias: true, Activate: gate},
	"scaled input": {Gated: true, Bias: true, ScaleInput: true, Activate: gate},
	"ungated":      {Activate: func(x, _ graph.Value) graph.Value { return graph.Sigmoid(x) }},
}

func gate(x, up graph.Value) graph.Value { return graph.Mul(graph.Sigmoid(x), graph.Exp(up)) }

func newMixed(options nn.MixtureOptions) mixed {
	options.Count, options.Width, options.Inner = experts, width, expertWidth
	m := mixed{Params: nn.NewParams(tensor.Float32), options: options, adapters: map[*nn.Experts][2]*nn.Param{}}
	m.embedding = m.Embedding("embed", vocabulary, width, nn.Init{})
	m.router = m.Linear("router", width, experts, nn.LinearOptions{})
	m.router.Weight.NeverQuantize()
	m.mixture = m.Mixture("experts", options)
	return m
}

func (m mixed) adapt() mixed {
	for _, e := range m.AllExperts() {
		a, b := e.AddLoRA(nn.LoRA{Rank: adapterRank, Scale: adapterScale})
		m.adapters[e] = [2]*nn.Param{a, b}
	}
	return m
}

func (m mixed) trainable() (count int) {
	for _, p := range m.All() {
		for _, rows := range p.Training() {
			count += (rows.End - rows.Start) * p.Shape()[1:].Len()
		}
	}
	return count
}

// densely is the definition of a Mixture: every expert sees every token, and most are weighted by 0.
func (m mixed) densely(x, ids, weights graph.Value) graph.Value {
	g, sum := x.Graph(), graph.ZerosLike(x)
	for e := range experts {
		isChosen := graph.Equal(graph.Cast(ids, tensor.Float32), g.Scalar(float64(e)))
		column := func(v graph.Value) graph.Value { return graph.Reshape(graph.Sum(v, 1), x.Dim(0), graph.Fixed(1)) }
		before, after := g.Scalar(1), column(graph.Mul(isChosen, weights))
		if m.options.ScaleInput {
			before, after = after, column(isChosen)
		}
		up := m.project(m.mixture.Up, e, graph.Mul(x, before))
		last := up.Dim(1).Size()
		inner := m.options.Activate(graph.Slice(up, 1, 0, expertWidth), graph.Slice(up, 1, last-expertWidth, last))
		sum = graph.Add(sum, graph.Mul(m.project(m.mixture.Down, e, inner), after))
	}
	return sum
}

// project applies one expert's weight, with its adapter merged in.
func (m mixed) project(layer *nn.Experts, e int, x graph.Value) graph.Value {
	rowsOf := func(p *nn.Param) graph.Value {
		each := p.Shape()[0] / p.Experts()
		return graph.Slice(p.Value(x.Graph()), 0, e*each, (e+1)*each)
	}
	weight := rowsOf(layer.Weight)
	if pair, adapted := m.adapters[layer]; adapted {
		weight = graph.Add(weight, graph.Scale(graph.MatMul(rowsOf(pair[1]), rowsOf(pair[0])), adapterScale))
	}
	if layer.Bias == nil {
		return graph.MatMulT(x, weight)
	}
	return graph.Add(graph.MatMulT(x, weight), rowsOf(layer.Bias))
}

// sizes are those of the axes that shard the weights, that divide the experts and the batch, and that divide only the experts.
type sizes struct{ dp, ep, tp int }

// With 2 x 3 data ranks, the last two have no tokens.
var spreads = []sizes{{1, 1, 1}, {2, 1, 3}, {1, 2, 1}, {2, 3, 2}}

func (s sizes) axes() []mesh.Axis {
	return []mesh.Axis{{Name: "dp", Size: s.dp, Data: true}, {Name: "ep", Size: s.ep, Data: true}, {Name: "tp", Size: s.tp}}
}

func (m mixed) runWith(
	t *testing.T, s sizes, source func(*nn.Param) []float32, forward func(x, ids, weights graph.Value) graph.Value,
) outcome {
	t.Helper()
	grid, err := mesh.New(s.axes()...)
	check(t, err)
	for _, axis := range s.axes()[1:] {
		check(t, m.SpreadExperts(axis))
	}
	return differentiate(t, m.Params, engine.Options{Mesh: grid}, source, func(tokens graph.Value) graph.Value {
		x := m.embedding.Forward(tokens)
		scores := graph.Sigmoid(m.router.Forward(x))
		ids := graph.TopK(scores, chosen)
		return m.embedding.CrossEntropy(forward(x, ids, graph.Pick(scores, ids)), tokens)
	})
}

func (m mixed) run(t *testing.T, s sizes) outcome {
	t.Helper()
	return m.runWith(t, s, values, m.mixture.Forward)
}

func TestAMixtureGivesWhatItsExpertsDoOneByOneOnAnyMesh(t *testing.T) {
	for name, form := range forms {
		oracle := newMixed(form).adapt()
		want := oracle.runWith(t, spreads[0], values, oracle.densely)
		for _, s := range spreads {
			t.Run(fmt.Sprint(name, s), func(t *testing.T) {
				m := newMixed(form).adapt()
				got := m.run(t, s)
				requireSame(t, got, want, m.trainable(), 1e-5)
				if text := got.program.Explain(); strings.Contains(text, "implicit") {
					t.Errorf("a gather is implicit:\n%s", text)
				}
			})
		}
	}
}

func TestOnlyUnfrozenExpertsGetGradients(t *testing.T) {
	want := newMixed(forms["gated"]).run(t, spreads[0])
	for _, s := range spreads {
		m := newMixed(forms["gated"])
		for _, p := range m.All() {
			p.Freeze()
			if p.Experts() > 0 {
				each := p.Shape()[0] / p.Experts()
				check(t, p.Unfreeze(graph.Range{Start: 2 * each, End: 5 * each}))
			}
		}
		requireSame(t, m.run(t, s), want, 3*(3*expertWidth*width+2*expertWidth+width), 1e-5)
	}
}

func TestQuantizedExpertsActAsTheirDecodedValuesAndTheRouterStaysExact(t *testing.T) {
	frozen := func() mixed {
		m := newMixed(forms["gated"])
		for _, p := range m.All() {
			p.Freeze()
		}
		return m.adapt()
	}
	oracle := frozen()
	want := oracle.runWith(t, spreads[0], func(p *nn.Param) []float32 {
		if strings.HasSuffix(p.Name(), "_proj") {
			return roundTrip(tensor.NF4, values(p), p.Shape()[1])
		}
		return values(p)
	}, oracle.densely)
	for _, s := range spreads {
		m := frozen()
		m.Quantize(tensor.NF4)
		m.QuantizeExperts(tensor.NF4)
		requireSame(t, m.run(t, s), want, m.trainable(), 1e-5)
	}
}

func TestAnAdaptedMatrixActsAsAnAdaptedLinear(t *testing.T) {
	options := nn.LoRA{Rank: adapterRank, Scale: adapterScale}
	linear, bare := nn.NewParams(tensor.Float32), nn.NewParams(tensor.Float32)
	layer, matrix := linear.Linear("gate", width, experts, nn.LinearOptions{}), bare.New("gate.weight", nn.Init{}, experts, width)
	layer.AddLoRA(options)
	matrix.AddLoRA(options)
	run := func(ps *nn.Params, forward func(x graph.Value) graph.Value) outcome {
		grid, err := mesh.New(mesh.Axis{Name: "dp", Size: 2, Data: true})
		check(t, err)
		embedding := ps.Embedding("embed", vocabulary, width, nn.Init{})
		return differentiate(t, ps, engine.Options{Mesh: grid}, values, func(ids graph.Value) graph.Value {
			return graph.Exp(forward(embedding.Forward(ids)))
		})
	}
	got := run(bare, func(x graph.Value) graph.Value { return graph.MatMulT(x, matrix.Value(x.Graph())) })
	requireSame(t, got, run(linear, layer.Forward), (vocabulary+experts)*width+adapterRank*(width+experts), 1e-5)
}

func TestExpertsMustDivideEvenly(t *testing.T) {
	m := newMixed(forms["ungated"])
	check(t, m.SpreadExperts(mesh.Axis{Name: "tp", Size: 2}))
	err := m.SpreadExperts(mesh.Axis{Name: "ep", Size: 2, Data: true})
	if err == nil || !strings.Contains(err.Error(), "3 experts") || m.mixture.Share() != 3 {
		t.Errorf("got %v and shares of %d, want a refusal that leaves shares of 3", err, m.mixture.Share())
	}
}

func TestAFixedParameterCannotBeUnfrozen(t *testing.T) {
	p := nn.NewParams(tensor.BFloat16).Buffer("bias", nn.Init{}, experts)
	if err := p.Unfreeze(); err == nil {
		t.Error("it was unfrozen")
	}
	if piece := p.Pieces()[0]; piece.Trains || piece.Variable.DType() != tensor.Float32 {
		t.Errorf("it is stored as %+v in %v, want frozen float32", piece, piece.Variable.DType())
	}
}
