// Package nn has named parameters and the layers that use them. It only builds graphs.
//
// Layers work on a flat run of tokens, [tokens width], with no batch dimension and no
// padding. Weights are float32 masters; activations have the model's working type.
package nn

import (
	"fmt"
	"maps"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// Params holds the parameters of one model.
type Params struct {
	working tensor.DType
	all     []*Param
	layers  map[string]layer
	keys    map[*graph.Graph]graph.Value
}

// NewParams returns an empty model whose activations have the working type: Float32, or
// BFloat16 for mixed precision.
func NewParams(working tensor.DType) *Params {
	return &Params{working: working, layers: map[string]layer{}, keys: map[*graph.Graph]graph.Value{}}
}

// Working returns the type of the model's activations.
func (ps *Params) Working() tensor.DType { return ps.working }

// All returns the parameters in the order of their creation.
func (ps *Params) All() []*Param { return slices.Clone(ps.all) }

// New adds a parameter, named as in the model's checkpoint. Weight decay applies to it if
// it has two or more dimensions, which leaves out biases and the gains of norms.
func (ps *Params) New(name string, init Init, shape ...int) *Param {
	p := &Param{owner: ps, name: name, shape: slices.Clone(shape), init: init, sections: 1}
	ps.all = append(ps.all, p)
	return p
}

// Param is a named tensor of a model. It is stored as one or more pieces.
type Param struct {
	owner *Params
	name  string
	shape tensor.Shape
	init  Init
	// The last dimension is made of this many equal parts, each stored on its own.
	sections int
	pieces   []Piece
	layout   mesh.Layout
}

// Piece is a rectangular part of a parameter, with a variable of its own.
type Piece struct {
	Variable *graph.Variable
	// Offset is where the piece starts in the parameter, along each dimension.
	Offset []int
	// Layout is where tensor parallelism wants the variable. It is the caller's to extend.
	Layout mesh.Layout
}

// Name returns the name.
func (p *Param) Name() string { return p.name }

// Shape returns the logical shape, however the parameter is stored.
func (p *Param) Shape() tensor.Shape { return slices.Clone(p.shape) }

// Decays reports whether weight decay applies.
func (p *Param) Decays() bool { return len(p.shape) > 1 }

// Pieces returns the parts that tile the parameter, in order.
func (p *Param) Pieces() []Piece {
	if p.pieces == nil {
		p.pieces = p.cut()
	}
	pieces := slices.Clone(p.pieces)
	for i := range pieces {
		pieces[i].Layout = mesh.Layout{}
		maps.Copy(pieces[i].Layout, p.layout)
	}
	return pieces
}

func (p *Param) cut() []Piece {
	pieces := make([]Piece, p.sections)
	for i := range pieces {
		name, shape, offset := p.name, p.Shape(), make([]int, len(p.shape))
		if last := len(shape) - 1; p.sections > 1 {
			shape[last] /= p.sections
			offset[last] = i * shape[last]
			name = fmt.Sprintf("%s[..., %d:%d]", name, offset[last], offset[last]+shape[last])
		}
		pieces[i] = Piece{Variable: graph.NewVariable(name, tensor.Float32, shape...), Offset: offset}
	}
	return pieces
}

// Value returns the parameter in the working type. On the CPU the rounding happens as a
// kernel reads the master, so no rounded copy is kept.
func (p *Param) Value(g *graph.Graph) graph.Value {
	sections := p.sectionValues(g)
	if len(sections) == 1 {
		return sections[0]
	}
	return graph.Concat(-1, sections...)
}

func (p *Param) sectionValues(g *graph.Graph) []graph.Value {
	values := make([]graph.Value, p.sections)
	for i, piece := range p.Pieces() {
		values[i] = graph.Cast(g.Read(piece.Variable), p.owner.working)
	}
	return values
}

// master returns a parameter of one section without rounding it.
func (p *Param) master(g *graph.Graph) graph.Value { return g.Read(p.Pieces()[0].Variable) }
