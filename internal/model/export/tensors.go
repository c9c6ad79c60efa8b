package export

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/format/gguf"
	"github.com/shoal/shoal/internal/model/family"
)

// usualBiases are those that every architecture with such a layer reads.
var usualBiases = []string{"ssm_dt", "ssm_conv1d", "exp_probs_b"}

// convert makes a tensor of each parameter.
func (a *architecture) convert() error {
	m := a.model
	for _, p := range m.Params.All() {
		if p.IsAdapter() {
			continue
		}
		c := newConversion(a.nameOf(m.SavedName(p)), p)
		if c.kind == "" || c.suffix == ".bias" && !slices.Contains(a.biases, c.kind) && !slices.Contains(usualBiases, c.kind) {
			return fmt.Errorf("its %s has no place for %s", a.name, p.Name())
		}
		if a.name == "gpt2" && len(c.shape) == 2 && c.layer != noLayer {
			c.transpose()
		}
		if a.OffsetNorms && strings.HasSuffix(c.kind, "norm") && c.kind != "ssm_norm" {
			c.apply(func(_ int, x float32) float32 { return x + 1 })
		}
		a.conversions = append(a.conversions, c)
	}
	if a.head == ownHead {
		a.untie()
	}
	return nil
}

// untie gives the head a tensor of its own.
func (a *architecture) untie() {
	if input, head := a.model.Embeddings(); input == head {
		a.conversions = append(a.conversions, newConversion(name{noLayer, "output", ".weight"}, head))
	}
}

// ofKind returns the weights and biases of those kinds, in every layer.
func (a *architecture) ofKind(kinds ...string) (found []*conversion) {
	for _, c := range a.conversions {
		if slices.Contains(kinds, c.kind) && c.suffix != ".scale" {
			found = append(found, c)
		}
	}
	return found
}

// layersWith reports for each layer whether it has a tensor of one of those kinds.
func (a *architecture) layersWith(kinds ...string) []bool {
	has := make([]bool, a.Layers)
	for _, c := range a.ofKind(kinds...) {
		has[c.layer] = true
	}
	return has
}

// scale multiplies the tensors of those kinds.
func (a *architecture) scale(gain float64, kinds ...string) {
	for _, c := range a.ofKind(kinds...) {
		c.scale(gain)
	}
}

// replace puts other tensors in place of each one of a kind.
func (a *architecture) replace(kind string, by func(c *conversion) []*conversion) {
	var all []*conversion
	for _, c := range a.conversions {
		if c.kind == kind {
			all = append(all, by(c)...)
		} else {
			all = append(all, c)
		}
	}
	a.conversions = all
}

func (a *architecture) addVector(name string, values []float32) {
	rows := func(emit func([]float32) error) error { return emit(values) }
	a.vectors = append(a.vectors, gguf.Tensor{Name: name, Type: gguf.F32, Shape: []int{len(values)}, Rows: rows})
}

// addZeros gives each layer that has a tensor of one kind a bias of another, for its rows, unless the model has that bias.
func (a *architecture) addZeros(beside, kind string) {
	for _, c := range a.ofKind(beside) {
		bias := name{c.layer, kind, ".bias"}
		if !slices.ContainsFunc(a.conversions, func(other *conversion) bool { return other.name == bias }) {
			a.addVector(bias.String(), make([]float32, c.shape[0]))
		}
	}
}

// exactKinds are the matrices that llama.cpp needs in float32, or whose rounding would change which experts are chosen.
var exactKinds = []string{"position_embd", "ffn_gate_inp", "ffn_gate_inp_shexp", "ssm_conv1d", "shortconv.conv"}

func (a *architecture) tensors(ctx context.Context, q Quant, weights family.Source) []gguf.Tensor {
	tensors, unquantized := slices.Clone(a.vectors), 0
	for _, c := range a.conversions {
		t := gguf.Tensor{Name: c.String(), Type: q.layers, Shape: c.shape}
		switch {
		case len(c.param.Shape()) == 1 || slices.Contains(exactKinds, c.kind):
			t.Type = gguf.F32
		case !t.Type.Fits(c.shape[len(c.shape)-1]):
			t.Type, unquantized = gguf.F16, unquantized+1
		case c.layer == noLayer:
			t.Type = q.tables
		}
		t.Rows = func(emit func([]float32) error) error { return c.stream(ctx, weights, emit) }
		tensors = append(tensors, t)
	}
	if unquantized > 0 {
		a.model.Notice(fmt.Sprintf("%d matrices are f16, since %s needs rows whose length is a multiple of 32", unquantized, q.Name))
	}
	return tensors
}
