package xla

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/shoal/shoal/internal/backend"
	"github.com/shoal/shoal/internal/backend/sample"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// try compares the fused form of a kind of attention with the blocked one, once in a process. It reports whether they agree,
// and if so whether documents can stay in place.
func (d *Device) try(kind attentionKind) (inPlace, held bool) {
	outcome, _ := d.trials.LoadOrStore(kind, sync.OnceValues(func() (inPlace, held bool) {
		t := newTrial(kind)
		err := t.compare(d, d.fusion.inPlace)
		if err == nil {
			return d.fusion.inPlace, true
		}
		instead := "the slower blocked form"
		held = d.fusion.inPlace && t.compare(d, false) == nil
		if held {
			instead = "it only on copies of the documents, which is slower"
		}
		d.say(d.options.Warning, "cuDNN's attention failed its trial (%v), so shoal uses %s; "+
			"please report this with the output of `shoal devices --check`", err, instead)
		return false, held
	}))
	return outcome.(func() (bool, bool))()
}

// A trial is attention and its gradient over some batches of documents, each of which leaves padding.
type trial struct {
	attentionKind
	tokens  ir.Dim
	window  int
	batches [][]int
}

// newTrial has enough documents for several classes. One batch has a document in each, one has only short ones, and one has
// none.
func newTrial(kind attentionKind) trial {
	t := trial{
		attentionKind: kind,
		tokens:        ir.Dim{Size: 512, Extent: &ir.Extent{Name: "tokens", Documents: ir.Documents{Most: 24, Longest: 500}}},
		batches:       [][]int{{7, 1, 270, 64, 2, 130, 9}, slices.Repeat([]int{32, 3, 1, 17, 31, 30}, 4), {}},
	}
	if kind.windowed {
		t.window = 48
	}
	return t
}

var trialOutputs = []string{"output", "gradient of q", "gradient of k", "gradient of v"}

func (t trial) function() *ir.Func {
	b := ir.NewBuilder("the trial of attention")
	input := func(name string, dtype tensor.DType, sizes ...int) *ir.Value {
		shape := append(ir.Shape{t.tokens}, ir.FixedShape(sizes...)...)
		return b.Emit(ir.Input, ir.Port{Name: name, Type: ir.Type{DType: dtype, Shape: shape}})
	}
	args := []*ir.Value{
		input("q", t.dtype, t.heads, t.headSize), input("k", t.dtype, t.kvHeads, t.headSize),
		input("v", t.dtype, t.kvHeads, t.headSize), input("positions", tensor.Int32), nil, nil, nil,
	}
	if t.sinks {
		args[sinksArg] = input("sinks", tensor.Float32, t.heads)
	}
	dOut := input("dOut", t.dtype, t.heads, t.headSize)
	// The scale is not the usual one, which a kernel might assume.
	attr := ir.Attending{Scale: float32(1.5 / math.Sqrt(float64(t.headSize))), Window: t.window}
	forward := b.EmitAll(ir.Attention, attr, args...)
	grads := b.EmitAll(ir.AttentionGrad, attr, append(args, forward[0], forward[1], dOut)...)
	for i, v := range append(forward[:1:1], grads[:3]...) {
		b.EmitAll(ir.Output, trialOutputs[i], v)
	}
	return b.Func()
}

func (t trial) inputs(documents []int) map[string]*tensor.Tensor {
	positions, rng := sample.Positions(documents...), rand.New(rand.NewPCG(1, 2))
	random := func(heads int) *tensor.Tensor {
		return sample.Random(rng, len(positions), heads, t.headSize).To(t.dtype)
	}
	inputs := map[string]*tensor.Tensor{
		"q": random(t.heads), "k": random(t.kvHeads), "v": random(t.kvHeads), "dOut": random(t.heads),
		"positions": tensor.FromInt32s(positions, len(positions)),
	}
	if t.sinks {
		inputs["sinks"] = sample.Random(rng, len(positions), t.heads)
	}
	return inputs
}

// run returns the outputs for each batch. They include the padding, since the ops that follow count on its zeros.
func (t trial) run(d Device, how fusion) (all []map[string]*tensor.Tensor, err error) {
	d.fusion = how
	f := t.function()
	p := newProgram(&d, mesh.Mesh{}, nil, backend.Variables{})
	p.compiled[variant{f, fullBucket}], err = p.compileRegions(variant{f, fullBucket}, approach{fusion: how})
	if err != nil {
		return nil, err
	}
	m, err := p.Start(mesh.Mesh{}, comm.Alone())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	m.(*machine).keepsPadding = true
	for _, documents := range t.batches {
		inputs := t.inputs(documents)
		outputs, err := m.Run(f, inputs, func(d ir.Dim) int {
			if d == t.tokens {
				return inputs["positions"].Shape()[0]
			}
			return d.Size
		})
		if err != nil {
			return nil, err
		}
		all = append(all, outputs)
	}
	return all, nil
}

func (t trial) compare(d *Device, inPlace bool) error {
	how := d.fusion
	how.inPlace, how.trusted = inPlace, true
	got, err := t.run(*d, how)
	if err != nil {
		return err
	}
	want, err := t.run(*d, fusion{lack: "it is the trial's reference"})
	if err != nil {
		return err
	}
	for i := range want {
		for _, name := range trialOutputs {
			if err := compareTokens(got[i][name], want[i][name]); err != nil {
				return fmt.Errorf("the %s %w", name, err)
			}
		}
	}
	return nil
}

// compareTokens measures each token on its own, so that one wrong one cannot hide among the rest. The two forms round at
// different points, which in bfloat16 makes them differ by about a two-hundredth.
func compareTokens(got, want *tensor.Tensor) error {
	const tolerance, leastSize = 0.03, 0.25 // the inputs have a size of 1, and some gradients are zero but for rounding
	gots, wants, width := got.To(tensor.Float32).Float32s(), want.To(tensor.Float32).Float32s(), want.Shape()[1:].Len()
	for token := range want.Shape()[0] {
		var miss, size float64
		for i := token * width; i < (token+1)*width; i++ {
			miss += math.Pow(float64(gots[i]-wants[i]), 2)
			size += math.Pow(float64(wants[i]), 2)
		}
		if off := math.Sqrt(miss / max(size, leastSize*leastSize*float64(width))); !(off <= tolerance) {
			return fmt.Errorf("is off by %.2g at token %d", off, token)
		}
	}
	return nil
}
