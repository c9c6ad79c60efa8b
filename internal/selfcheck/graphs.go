package selfcheck

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// A meshShape is the sizes of a mesh's axes. The empty one has one rank.
type meshShape []int

func (sizes meshShape) needs() Needs { return Needs{Devices: tensor.Shape(sizes).Len()} }

func axisName(i int) string { return fmt.Sprint("axis", i) }

// onEveryRank starts a graph on each rank of the mesh, and returns what work gave on each.
func (sizes meshShape) onEveryRank[T any](
	ctx context.Context, options engine.Options, g *graph.Graph, work func(*engine.Runner) (T, error),
) (_ []T, err error) {
	var axes []mesh.Axis
	for i, size := range sizes {
		axes = append(axes, mesh.Axis{Name: axisName(i), Size: size})
	}
	options.Mesh, err = mesh.New(axes...)
	if err != nil {
		return nil, err
	}
	program, err := engine.Compile(options, g)
	if err != nil {
		return nil, err
	}
	results := make([]T, options.Mesh.Size())
	err = engine.Launch(ctx, len(results), func(_ context.Context, rank *engine.Rank) error {
		runner, err := program.StartOn(rank)
		if err != nil {
			return err
		}
		results[rank.ID()], err = work(runner)
		return errors.Join(err, runner.Close())
	})
	return results, err
}

// A graphTest is a graph that must give, on every rank of the device, what it gives on the CPU.
type graphTest struct {
	graph *graph.Graph
	// whole stands in for graph on the CPU, which has one rank. It is needed only with a mesh.
	whole     *graph.Graph
	mesh      meshShape
	recompute bool
	batches   []engine.Tensors
	compare   comparison
}

// outputs returns those of each batch, by rank.
func (gt graphTest) outputs(ctx context.Context, options engine.Options) ([][]engine.Tensors, error) {
	return gt.mesh.onEveryRank(ctx, options, gt.graph, func(r *engine.Runner) (all []engine.Tensors, _ error) {
		for _, batch := range gt.batches {
			outputs, err := r.Run(gt.graph, batch)
			if err != nil {
				return nil, err
			}
			all = append(all, outputs)
		}
		return all, nil
	})
}

func (gt graphTest) run(t *Trial) error {
	alone := graphTest{graph: cmp.Or(gt.whole, gt.graph), batches: gt.batches}
	want, err := alone.outputs(t.ctx, engine.Options{Threads: 1})
	if err != nil {
		return fmt.Errorf("on the CPU: %w", err)
	}
	got, err := gt.outputs(t.ctx, engine.Options{Device: t.device, Recompute: gt.recompute})
	if err != nil {
		return err
	}
	for rank := range got {
		for batch := range gt.batches {
			prefix := numbered("rank", rank, len(got)) + numbered("batch", batch, len(gt.batches))
			t.tensors(prefix, got[rank][batch], want[0][batch], gt.compare)
		}
	}
	return nil
}

// runLikeTheCPU checks that a graph gives the CPU's outputs for the good batches, and the CPU's errors for the bad ones.
func (t *Trial) runLikeTheCPU(g *graph.Graph, compare comparison, good, bad []engine.Tensors) error {
	onCPU, err := engine.Compile(engine.Options{Threads: 1}, g)
	if err != nil {
		return fmt.Errorf("on the CPU: %w", err)
	}
	onDevice, err := engine.Compile(engine.Options{Device: t.device}, g)
	if err != nil {
		return err
	}
	for i, batch := range good {
		want, err := runOnce(onCPU, g, batch)
		if err != nil {
			return fmt.Errorf("on the CPU: %w", err)
		}
		got, err := runOnce(onDevice, g, batch)
		if err != nil {
			return err
		}
		t.tensors(numbered("batch", i, len(good)), got, want, compare)
	}
	for i, batch := range bad {
		_, want := runOnce(onCPU, g, batch)
		_, got := runOnce(onDevice, g, batch)
		same := got != nil && want != nil && got.Error() == want.Error()
		t.expect(same, "bad batch %d gives the error %q, want %q", i, fmt.Sprint(got), fmt.Sprint(want))
	}
	return nil
}

// runOnce gives each run a runner of its own, since an error may end one.
func runOnce(program *engine.Program, g *graph.Graph, inputs engine.Tensors) (engine.Tensors, error) {
	runner, err := program.Start()
	if err != nil {
		return nil, err
	}
	outputs, err := runner.Run(g, inputs)
	return outputs, errors.Join(err, runner.Close())
}

// numbered returns a prefix that tells one of several things from the others.
func numbered(thing string, i, count int) string {
	if count == 1 {
		return ""
	}
	return fmt.Sprintf("%s %d: ", thing, i)
}
