package selfcheck

import (
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"strings"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// spreadLimit allows for float32 sums that are split between ranks.
const spreadLimit = 2e-5

// everyOp returns a case for each group of ops.
func everyOp(prefix string, test opTest) (cases []Case) {
	for _, group := range opcases.Groups {
		cases = append(cases, test.asCase(prefix+"/"+group.Name, group.Cases))
	}
	return cases
}

func inType(dtype tensor.DType) opTest { return opTest{dtype: dtype, limit: opcases.Tolerances[dtype]} }

// spreadOver gives each input of an op a random layout.
func spreadOver(m ...int) opTest { return opTest{dtype: tensor.Float32, limit: spreadLimit, mesh: m} }

// An opTest is a way to check ops.
type opTest struct {
	dtype tensor.DType
	limit float64
	mesh  meshShape
}

// asCase has all the ops in one graph, since a GPU is slow to compile each, and a part for each op.
func (o opTest) asCase(name string, ops []opcases.Case) Case {
	together := func(name string, ops ...opcases.Case) Case {
		return Case{Name: name, Needs: o.mesh.needs(), Run: func(t *Trial) error { return o.run(t, ops) }}
	}
	// A name must match itself as a pattern, and need no quotes in a shell.
	plain := strings.NewReplacer("[]", "-scalar", "[", "-", " ", "x", "]", "")
	c := together(name, ops...)
	for _, op := range ops {
		c.Parts = append(c.Parts, together(name+"/"+plain.Replace(op.Name), op))
	}
	return c
}

func (o opTest) run(t *Trial, ops []opcases.Case) error {
	g, whole := graph.New("ops"), graph.New("ops")
	inputs := engine.Tensors{}
	for _, op := range ops {
		// Seeded by its name, an op has the same layouts when it is rerun alone.
		rng := rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(op.Name))), 0))
		place := func(dimensions int) mesh.Layout { return o.mesh.drawLayout(rng, dimensions) }
		maps.Copy(inputs, op.AddTo(g, op.Name+" ", o.dtype, place))
		op.AddTo(whole, op.Name+" ", o.dtype, nil)
	}
	compare := func(t *Trial, what string, got, want *tensor.Tensor) {
		// The total only gives the gradients something to start from, and its terms may cancel.
		if !strings.HasSuffix(what, opcases.Total) {
			within(o.limit)(t, what, got, want)
		}
	}
	return graphTest{graph: g, whole: whole, mesh: o.mesh, batches: []engine.Tensors{inputs}, compare: compare}.run(t)
}
