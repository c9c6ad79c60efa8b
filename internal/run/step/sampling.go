package step

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/mesh"
)

// sampling is the graphs that generate text with the weights as they stand.
type sampling struct {
	*infer.Graphs
	// prepare does for the weights, once, what the other graphs would otherwise do for every token.
	prepare *graph.Graph
}

func (s *sampling) all() []*graph.Graph { return append([]*graph.Graph{s.prepare}, s.All()...) }

// AddSampling adds the graphs of Sample, for the model that trains. The variables whose role is Sampling are then for
// engine.Options.Transient.
func (gs *Graphs) AddSampling(m *assemble.Model, limits infer.Limits) {
	s := &sampling{prepare: graph.New("prepare to sample")}
	m.Params.MergeRows(s.prepare)
	copies := gs.addCopies(m, s.prepare)
	s.Graphs = infer.NewGraphs(m.Model, limits, func(g *graph.Graph, build func()) {
		m.Params.AssumeMerged(g)
		g.Substitute(copies, build)
	})
	for _, v := range s.Cache() {
		layout := mesh.Layout{}
		if v.HeadDim >= 0 {
			layout[config.TensorAxis] = mesh.Shard(v.HeadDim)
		}
		gs.add(Sampling, v.Variable, layout)
	}
	gs.sampling = s
}

// addCopies makes g copy each weight that is slow to read as training keeps it: one that would be gathered for every token, and
// a master that would be read at twice the width that is used. Tensor and expert parallelism split a copy as they do its weight.
func (s *State) addCopies(m *assemble.Model, g *graph.Graph) map[*graph.Variable]*graph.Variable {
	trial := graph.New("trial")
	m.Params.AssumeMerged(trial)
	types, copies := readTypes(m, trial), map[*graph.Variable]*graph.Variable{}
	for _, p := range m.Params.All() {
		for _, piece := range p.Pieces() {
			v, layout := piece.Variable, s.place(piece, mesh.Replicate, false)
			dtype, isRead := types[v]
			if !isRead || dtype == v.DType() && s.lieAlike(layout, s.Layouts[v]) {
				continue
			}
			copies[v] = graph.NewVariable("sampling."+v.Name(), dtype, v.Shape()...)
			s.add(Sampling, copies[v], layout)
			// Write would gather it too, but only at the end, when all the rounded shards were held at once.
			g.Write(copies[v], graph.Redistribute(graph.Cast(g.Read(v), dtype), layout))
		}
	}
	return copies
}

// lieAlike reports whether two layouts give each rank the same part.
func (s *State) lieAlike(a, b mesh.Layout) bool {
	return !slices.ContainsFunc(s.layout.Axes(), func(axis config.Axis) bool {
		return axis.Size > 1 && a[axis.Name] != b[axis.Name]
	})
}

// Sample answers this data rank's requests, of which there may be none, and tells progress, unless that is nil, how many are
// done. If a rank is cancelled, or cannot answer a request, all ranks return an error and can go on to other work together.
func (r Runner) Sample(ctx context.Context, requests []infer.Request, progress func(done int)) ([][]infer.Answer, error) {
	if err := r.checkTogether(requests); err != nil {
		return nil, err
	}
	if _, err := r.Engine.Run(r.sampling.prepare, nil); err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return infer.NewBatcher(r.sampling.Graphs, r.Engine).AnswerAll(ctx, requests, r.agree, progress)
}

// checkTogether returns an error on every rank if any has a bad request.
func (r Runner) checkTogether(requests []infer.Request) (own error) {
	var complaint []byte
	for i := range requests {
		own = r.sampling.Check(&requests[i])
		if own != nil {
			complaint = []byte(own.Error())
			break
		}
	}
	complaints, err := r.Rank.Share(complaint)
	if own != nil || err != nil {
		return cmp.Or(own, err)
	}
	for _, complaint := range complaints {
		if len(complaint) > 0 {
			return errors.New(string(complaint))
		}
	}
	return nil
}

// agree returns the OR of all ranks' masks.
func (r Runner) agree(own byte) (all byte, _ error) {
	masks, err := r.Rank.Share([]byte{own})
	for _, mask := range slices.Concat(masks...) {
		all |= mask
	}
	return all, err
}
