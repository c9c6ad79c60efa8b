package nn

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
)

// Style is a way to split a layer between the ranks of a mesh axis.
type Style int

// The styles of tensor parallelism.
const (
	// Columnwise splits the outputs of a Linear, and its bias with them. Of a parameter, it splits the first dimension.
	Columnwise Style = iota + 1
	// Rowwise splits the inputs of a Linear. The ranks' products are summed, and then the
	// bias is added once.
	Rowwise
	// VocabParallel splits the rows of an Embedding, for its look-up and its loss.
	VocabParallel
	// SequenceParallel gives each rank a share of the tokens of a Norm. If a plan has it,
	// the sums of Rowwise and VocabParallel layers, and of experts, end up split in the same way.
	SequenceParallel
)

// Plan gives styles to layers and parameters. A key is the name of one, or the end of that name after a dot.
type Plan map[string]Style

// layer is what Params knows of every layer.
type layer interface {
	// parallelize takes on a style, and reports false if it is not for this kind of layer.
	parallelize(style Style, s split) bool
}

// split is the axis along which a layer is split, and where its activations go.
type split struct {
	axis    string
	between mesh.Placement // of the activations between split layers
}

func (s split) at(placement mesh.Placement) mesh.Layout { return mesh.Layout{s.axis: placement} }

// boundary has the layouts of a layer's input and output; nil leaves a value where it is.
type boundary struct {
	input, output mesh.Layout
}

func (b boundary) in(x graph.Value) graph.Value  { return graph.Redistribute(x, b.input) }
func (b boundary) out(y graph.Value) graph.Value { return graph.Redistribute(y, b.output) }

// Parallelize splits layers along an axis of the mesh, as the plan says. Call it before
// building a graph, and give each Piece's Layout to the engine. The model's code, its
// parameters' names and their logical shapes stay as they are.
func (ps *Params) Parallelize(axis string, plan Plan) error {
	s := split{axis: axis}
	if slices.Contains(slices.Collect(maps.Values(plan)), SequenceParallel) {
		s.between = mesh.Shard(0)
	}
	ps.between[axis] = s.between
	for _, key := range slices.Sorted(maps.Keys(plan)) {
		named := ps.named(key)
		if len(named) == 0 {
			return fmt.Errorf("the plan has a style for %q, but no layer is named that", key)
		}
		for _, l := range named {
			if !l.parallelize(plan[key], s) {
				return fmt.Errorf("the plan gives %q a style that does not apply to its kind of layer, %T", key, l)
			}
		}
	}
	return nil
}

// Has reports whether a key of a Plan would name any layer or parameter.
func (ps *Params) Has(key string) bool { return len(ps.named(key)) > 0 }

// named returns what a key of a Plan names. Experts and adapters follow their layer, so their parameters are left out.
func (ps *Params) named(key string) []layer {
	var found []layer
	ends := func(name string) bool { return name == key || strings.HasSuffix(name, "."+key) }
	for name, l := range ps.layers {
		if ends(name) {
			found = append(found, l)
		}
	}
	for _, p := range ps.all {
		if p.experts == 0 && !p.adapter && ends(p.name) {
			found = append(found, p)
		}
	}
	return found
}

func (p *Param) parallelize(style Style, s split) bool {
	if style != Columnwise || len(p.shape) == 0 {
		return false
	}
	p.layout = s.at(mesh.Shard(0))
	return true
}

func (l *Linear) parallelize(style Style, s split) bool {
	l.style, l.split = style, s
	l.layOut()
	return style == Columnwise || style == Rowwise
}

// layOut applies the layer's style to its parameters. Of an adapter, the matrix that shares
// the split dimension is split with it, and the other is replicated.
func (l *Linear) layOut() {
	s, outputs, inputs := l.split, mesh.Shard(0), mesh.Shard(1)
	if l.transposed {
		outputs, inputs = inputs, outputs
	}
	switch l.style {
	case Columnwise:
		l.Weight.layout, l.boundary = s.at(outputs), boundary{input: s.at(mesh.Replicate)}
		if l.Bias != nil {
			l.Bias.layout = s.at(mesh.Shard(0))
		}
		if l.adapter != nil {
			l.adapter.b.layout = s.at(mesh.Shard(0))
		}
	case Rowwise:
		l.Weight.layout, l.boundary = s.at(inputs), boundary{s.at(mesh.Shard(1)), s.at(s.between)}
		if l.adapter != nil {
			l.adapter.a.layout = s.at(mesh.Shard(1))
		}
	}
}

func (e *Embedding) parallelize(style Style, s split) bool {
	if style == VocabParallel {
		e.Weight.layout, e.boundary = s.at(mesh.Shard(0)), boundary{s.at(mesh.Replicate), s.at(s.between)}
	}
	return style == VocabParallel
}

func (n *Norm) parallelize(style Style, s split) bool {
	if style == SequenceParallel {
		n.boundary = boundary{input: s.at(mesh.Shard(0))}
	}
	return style == SequenceParallel
}
