// Package nn has named parameters and the layers that use them. It only builds graphs.
//
// Layers work on a flat run of tokens, [tokens width], with no batch dimension and no
// padding. Weights that train are float32 masters; activations and frozen weights have the
// model's working type.
//
// Make a model's layers first. Then adapt, freeze, quantize and parallelize it, in any order.
// Its storage is settled once a graph is built or a parameter's Pieces are asked for, and
// changing it after that panics.
package nn

import (
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// Params holds the parameters of one model.
type Params struct {
	working, trained tensor.DType
	adapterPath      tensor.DType
	scope            string
	all              []*Param
	layers           map[string]layer
	linears          []*Linear
	mixtures         []*Mixture
	between          mesh.Layout // of the activations between the layers that Parallelize has split
	keys             map[*graph.Graph]graph.Value
	assumeMerged     map[*graph.Graph]bool
}

// NewParams returns an empty model whose activations have the working type: Float32, or
// BFloat16 for mixed precision.
func NewParams(working tensor.DType) *Params {
	return &Params{
		working: working, trained: tensor.Float32, adapterPath: tensor.Float32,
		layers: map[string]layer{}, between: mesh.Layout{}, keys: map[*graph.Graph]graph.Value{},
		assumeMerged: map[*graph.Graph]bool{},
	}
}

// Working returns the type of the model's activations.
func (ps *Params) Working() tensor.DType { return ps.working }

// DropMasters stores the matrices that train in the working type too. Package optim then
// rounds their updates stochastically.
func (ps *Params) DropMasters() {
	for _, p := range ps.all {
		p.unsettled()
	}
	ps.trained = ps.working
}

// NarrowAdapters computes the adapters' path in the working type, as PEFT does under autocast.
// That suits a GPU, where float32 products are many times slower. The adapters stay float32.
func (ps *Params) NarrowAdapters() { ps.adapterPath = ps.working }

// SetScope puts a prefix before the names of the model's variables, so that several models can
// be in one program. The names of the parameters stay as they are.
func (ps *Params) SetScope(prefix string) {
	for _, p := range ps.all {
		p.unsettled()
	}
	ps.scope = prefix
}

// newVariable returns a variable in the model's scope.
func (ps *Params) newVariable(name string, dtype tensor.DType, shape ...int) *graph.Variable {
	return graph.NewVariable(ps.scope+name, dtype, shape...)
}

// All returns the parameters in the order of their creation.
func (ps *Params) All() []*Param { return slices.Clone(ps.all) }

// Linears returns the model's Linear layers, in the order of their creation.
func (ps *Params) Linears() []*Linear { return slices.Clone(ps.linears) }

// New adds a parameter, named as in the model's checkpoint. Weight decay applies to it if
// it has two or more dimensions, which leaves out biases and the gains of norms; see [Param.SetDecays].
func (ps *Params) New(name string, init Init, shape ...int) *Param {
	p := &Param{owner: ps, name: name, shape: slices.Clone(shape), init: init, decays: len(shape) > 1}
	p.trains = []graph.Range{{End: p.rows()}}
	ps.all = append(ps.all, p)
	return p
}

// Buffer adds a fixed parameter; see [Param.Fix].
func (ps *Params) Buffer(name string, init Init, shape ...int) *Param {
	p := ps.New(name, init, shape...)
	p.Fix()
	return p
}

// Param is a named tensor of a model. It is stored as one or more pieces.
type Param struct {
	owner *Params
	name  string
	shape tensor.Shape
	init  Init
	// sections, if set, are the sizes of parts of dimension sectionDim, each stored on its own.
	sections     []int
	sectionDim   int
	trains       []graph.Range // of rows, ascending and apart
	quantization tensor.Quantization
	inputsFirst  bool // the shape is [in out], so a quantized copy is of the transpose
	layout       mesh.Layout
	delta        *adapter // that AddLoRA has added to a bare matrix
	adapter      bool
	decays       bool
	fixed        bool
	exact        bool // it is never quantized
	experts      int  // how many are stacked along dimension 0, or 0

	stored []*section // nil until the storage is settled
}

// Name returns the name.
func (p *Param) Name() string { return p.name }

// Shape returns the logical shape, however the parameter is stored.
func (p *Param) Shape() tensor.Shape { return slices.Clone(p.shape) }

// Decays reports whether weight decay applies.
func (p *Param) Decays() bool { return p.decays }

// SetDecays decides whether weight decay applies, where the number of dimensions would decide wrongly.
func (p *Param) SetDecays(decays bool) { p.decays = decays }

// Experts returns the number of experts that the parameter stacks along its first dimension, each with an equal share
// of the rows. It is 0 for all but the parameters of a [Mixture] and their adapters.
func (p *Param) Experts() int { return p.experts }

// SetSections divides the first dimension into parts that are each stored on their own, so that a layout can split each
// without regard to the others. It panics if the sizes do not add up to that dimension.
func (p *Param) SetSections(sizes ...int) {
	p.unsettled()
	rest := p.rows()
	for _, size := range sizes {
		rest -= size
	}
	if rest != 0 {
		panic("nn: the sections of " + p.name + " do not add up to its rows")
	}
	p.sections, p.sectionDim = slices.Clone(sizes), 0
}

// IsAdapter reports whether AddLoRA made the parameter.
func (p *Param) IsAdapter() bool { return p.adapter }

// rows sees a scalar as one row.
func (p *Param) rows() int { return p.shape[:min(1, len(p.shape))].Len() }

func (p *Param) unsettled() {
	if p.stored != nil {
		panic("nn: the storage of " + p.name + " is already settled; change it before any graph or Pieces is made")
	}
}

// Value returns the parameter in the working type. On the CPU the rounding happens as a
// kernel reads the master, so no rounded copy is kept.
func (p *Param) Value(g *graph.Graph) graph.Value { return p.ValueAs(g, p.owner.working) }

// ValueAs returns the parameter in a float type.
func (p *Param) ValueAs(g *graph.Graph, dtype tensor.DType) graph.Value {
	sections := p.SectionValues(g, dtype)
	if len(sections) == 1 {
		return sections[0]
	}
	return graph.Concat(p.sectionDim, sections...)
}

// SectionValues returns each section of the parameter on its own, in a float type.
func (p *Param) SectionValues(g *graph.Graph, dtype tensor.DType) []graph.Value {
	if p.delta != nil {
		return []graph.Value{graph.Cast(p.delta.addTo(p.sectionValues(g, tensor.Float32)[0]), dtype)}
	}
	sections := p.sectionValues(g, dtype)
	if p.flipped() {
		for i, section := range sections {
			sections[i] = graph.Transpose(section, 1, 0)
		}
	}
	return sections
}

func (p *Param) quantized() bool { return p.quantization != 0 && len(p.trains) == 0 }

// flipped reports whether the sections are stored as their transposes.
func (p *Param) flipped() bool { return p.quantized() && p.inputsFirst }

// sectionValues returns the sections the way round that they are stored.
func (p *Param) sectionValues(g *graph.Graph, dtype tensor.DType) []graph.Value {
	values := make([]graph.Value, len(p.settle()))
	for i, s := range p.settle() {
		values[i] = graph.Cast(s.value(g), dtype)
	}
	return values
}
