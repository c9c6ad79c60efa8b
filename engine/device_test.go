package engine_test

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/internal/selfcheck"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
)

// This is the conformance suite: what the XLA back end gives against what the CPU's does.

const mostRanks = 12

// openDevice also returns how many ranks it can have.
func openDevice(t *testing.T) (engine.Device, int) {
	t.Helper()
	d, err := selfcheck.Open(tooltest.Device(), mostRanks)
	if err != nil {
		tooltest.Missing(t, err.Error())
	}
	return d.Device, d.Count
}

// onEachDevice runs a test of the engine's own behaviour on both back ends.
func onEachDevice(t *testing.T, test func(*testing.T, engine.Device)) {
	t.Run("cpu", func(t *testing.T) { test(t, engine.Device{}) })
	t.Run("device", func(t *testing.T) {
		d, _ := openDevice(t)
		test(t, d)
	})
}

// holdInBlocks runs some cases of `shoal devices --check` with attention and the loss in small blocks. They run in turn,
// since NCCL can deadlock if two programs use the same GPUs at once.
func holdInBlocks(t *testing.T, pattern string, rows int) {
	d, ranks := openDevice(t)
	for _, c := range must(selfcheck.Choose(selfcheck.Cases(), pattern))(t) {
		t.Run(c.Name, func(t *testing.T) {
			switch result := c.Try(t.Context(), selfcheck.Device{Device: d.WithBlocks(rows), Count: ranks}, t.TempDir()); {
			case result.Failed():
				t.Error(strings.Join(append(result.Faults, result.Error), "\n"))
			case result.Skipped != "":
				t.Skip(result.Skipped)
			}
		})
	}
}

func TestDeviceComputesEveryOpAndGradientInEveryType(t *testing.T) { holdInBlocks(t, "^ops/", 3) }

func TestDeviceIgnoresPaddingAtAnyLength(t *testing.T) { holdInBlocks(t, "^padding/", 48) }

func TestDeviceMemoryIsLinearAndRecomputationSavesIt(t *testing.T) {
	d, _ := openDevice(t)
	workspace := func(tokens, layers int, recompute bool) float64 {
		options := engine.Options{Device: d, Recompute: recompute}
		return float64(must(engine.Compile(options, opcases.TokenModel(tokens, 64, layers, nil)))(t).Memory().Workspace)
	}
	if short, long := workspace(4096, 1, false), workspace(16384, 1, false); long > 4.2*short || long < 1.5*short {
		t.Errorf("four times the tokens take %.0f bytes, after %.0f", long, short)
	}
	if kept, redone := workspace(16384, 8, false), workspace(16384, 8, true); redone > 0.7*kept {
		t.Errorf("recomputation takes %.0f bytes, and keeping all %.0f", redone, kept)
	}
}

// drawn runs a property for fewer draws than rapid would, since each compiles. It passes over meshes that the machine is
// too small for.
func drawn(t *testing.T, draws int, property func(t *rapid.T, options engine.Options)) {
	d, ranks := openDevice(t)
	rapid.Check(t, func(r *rapid.T) {
		if m := drawMesh(r); m.Size() <= ranks && (draws > 0 || t.Failed()) {
			draws--
			property(r, engine.Options{Device: d.WithBlocks(4), Mesh: m})
		}
	})
}

func TestDeviceRedistributes(t *testing.T) { drawn(t, 40, redistributes) }

func TestDeviceComputesEveryOpUnderAnyLayout(t *testing.T) { drawn(t, 6, computesOpsUnderLayouts) }

func TestDeviceRunsRandomPrograms(t *testing.T) { drawn(t, 15, runsARandomProgram) }

func TestDeviceReportsALateErrorAndCannotBeReproducible(t *testing.T) {
	d, _ := openDevice(t)
	g, v := graph.New("silent"), graph.NewVariable("v", tensor.Float32, 1, 2)
	g.Write(v, graph.Gather(g.Read(v), g.Input("row", tensor.Int32, graph.Fixed(1))))
	runner := start(t, engine.Options{Device: d}, g)
	must(runner.Run(g, engine.Tensors{"row": ints(5)}))(t)
	_, err := runner.Get(v)
	requireError(t, err, "index 5, at position 0, is outside [0, 1)")
	_, err = engine.Compile(engine.Options{Device: d, Reproducible: true}, g)
	requireError(t, err, "order of its sums")
}
