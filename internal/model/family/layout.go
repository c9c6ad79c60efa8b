package family

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// Tensors is the open files of a model. A *safetensors.Reader is one.
type Tensors interface {
	Tensors() []safetensors.Info
	Read(dst []byte, name string, dtype tensor.DType, box safetensors.Box) error
}

// A Layout is how the files of a model hold its parameters. It goes by their names, so it also serves for that model
// with more tokens or an untied head.
type Layout struct {
	// Carried lists the tensors of From that are no parameters, and that are saved with the model unchanged.
	Carried []safetensors.Info
	From    Tensors

	family description
	prefix string
	// Where these have nothing to say, a parameter is stored as transformers saves it.
	split     map[string]bool   // by the names of the experts' parameters
	spellings map[string]string // by the tensors' full names
}

// NewLayout returns the layout in which transformers saves a model that it has made itself.
func (m *Model) NewLayout() *Layout {
	return &Layout{
		family: m.family, prefix: m.family.loadablePrefixes()[0], split: map[string]bool{}, spellings: map[string]string{},
	}
}

// HasOneLayout reports whether the model is saved in NewLayout whatever files it came from.
func (m *Model) HasOneLayout() bool {
	d := m.family
	return d.prefixes == nil && d.renames == nil && d.split == nil && d.carried == nil && m.sharingLayers() == 0
}

// Slabs returns the tensors in which p is saved, in the order of its rows.
func (l *Layout) Slabs(p *nn.Param) []Slab {
	split, known := l.split[p.Name()]
	slabs := l.family.slabs(p, l.family.split != nil && (split || !known))
	for i, s := range slabs {
		slabs[i].Name = cmp.Or(l.spellings[s.Name], l.family.storedName(s.Name, l.prefix))
	}
	return slabs
}

// InMemory returns a tensor of that name which holds p as transformers does in memory.
func (m *Model) InMemory(name string, p *nn.Param) Slab {
	slab := m.family.slabs(p, false)[0]
	slab.Name = name
	return slab
}

// The last parts of the names of experts' parameters.
const (
	gateUpLeaf = "gate_up_proj"
	downLeaf   = "down_proj"
)

// slabs returns the tensors of p under their full names. split asks for a tensor for each expert, if p has experts.
func (d description) slabs(p *nn.Param, split bool) []Slab {
	name, isMatrix := p.Name(), len(p.Shape()) == 2
	module, leaf, _ := strings.CutLast(name, ".")
	switch {
	case p.Experts() > 0 && isMatrix && split:
		return d.splitSlabs(p, module, leaf)
	case p.Experts() > 0:
		return []Slab{NewSlab(name, p, d.stackedOrder(isMatrix), strings.HasPrefix(leaf, gateUpLeaf))}
	case isMatrix && (strings.HasSuffix(module, ".conv1d") || strings.HasSuffix(module, ".conv")):
		return []Slab{NewSlab(name, p, "r 1 c", false)}
	}
	return []Slab{NewSlab(name, p, "", false)}
}

func (d description) stackedOrder(isMatrix bool) Order {
	outputs := Order("hr")
	if d.alternating {
		outputs = "rh"
	}
	switch {
	case !isMatrix:
		return "e " + outputs
	case d.transposed:
		return "e c " + outputs
	}
	return "e " + outputs + " c"
}

func (d description) splitSlabs(p *nn.Param, module, leaf string) (slabs []Slab) {
	names := cmp.Or(d.split, namedLayers)
	layers := []string{names.up}
	switch leaf {
	case gateUpLeaf:
		layers = []string{names.gate, names.up}
	case downLeaf:
		layers = []string{names.down}
	}
	rows := p.Shape()[0] / p.Experts() / len(layers)
	for expert := range p.Experts() {
		for _, layer := range layers {
			slabs = append(slabs, rowsSlab(fmt.Sprintf("%s.%d.%s.weight", module, expert, layer), p, len(slabs)*rows, rows))
		}
	}
	return slabs
}
