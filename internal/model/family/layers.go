package family

import (
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
)

// noPadding stands for the padding id of an embedding that has none.
const noPadding = -1

// tokenEmbedding is an embedding with PyTorch's padding_idx: that row starts at zero and gets no gradient from being
// looked up, though it does from a tied head.
type tokenEmbedding struct {
	*nn.Embedding
	padding int
}

// Forward maps int32 ids [tokens] to [tokens width].
func (e *tokenEmbedding) Forward(ids graph.Value) graph.Value {
	rows := e.Embedding.Forward(ids)
	if e.padding == noPadding {
		return rows
	}
	isPadding := graph.Equal(column(ids), ids.Graph().Scalar(float64(e.padding)))
	return graph.Select(isPadding, graph.Detach(rows), rows)
}

type activation struct {
	name  string // as in Architecture
	apply func(graph.Value) graph.Value
}

func siluActivation() activation { return activation{"silu", graph.SiLU} }

func readActivation(f *fields, name, fallback string) activation {
	tanh, silu := activation{"gelu_tanh", graph.GELUTanh}, siluActivation()
	exact := activation{"gelu", graph.GELU}
	byName := map[string]activation{
		"gelu": exact, "gelu_python": exact,
		"gelu_new": tanh, "gelu_fast": tanh, "gelu_accurate": tanh, "gelu_pytorch_tanh": tanh, "gelu_python_tanh": tanh,
		"relu": {"relu", graph.ReLU}, "relu2": {"relu2", squaredReLU}, "silu": silu, "swish": silu,
	}
	chosen := f.text(name, fallback)
	if byName[chosen].apply == nil {
		supported := strings.Join(slices.Sorted(maps.Keys(byName)), ", ")
		f.failf(name, "%s is not supported; the supported activations are %s", show(chosen), supported)
	}
	return byName[chosen]
}

func squaredReLU(x graph.Value) graph.Value {
	positive := graph.ReLU(x)
	return graph.Mul(positive, positive)
}

// readInit returns the distribution of new weights.
func readInit(f *fields) nn.Init {
	valid := func(x float64) bool { return 0 <= x && x <= 1 }
	return nn.Init{Std: f.number("initializer_range", 0.02, "a number from 0 to 1", valid)}
}
