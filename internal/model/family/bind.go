package family

import (
	"bytes"
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// Bind matches the parameters with the tensors of r, from their headers alone. The source reads from r, which must
// stay open while it is used. The notices are for the user: they tell of stored weights and settings that do not train.
func (m *Model) Bind(r Tensors) (source *Stored, notices []string, err error) {
	s := &Stored{layout: m.NewLayout(), folder: filepath.Dir(m.config.path), params: map[*nn.Param]storedParam{}}
	s.layout.From = r
	unused, err := s.match(m)
	if err == nil {
		s.layout.Carried, notices, err = m.explainUnused(unused)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", s.folder, err)
	}
	return s, slices.Concat(m.config.notices, notices), nil
}

// Stored is a Source that reads a model's files.
type Stored struct {
	layout *Layout
	folder string
	params map[*nn.Param]storedParam
}

type storedParam struct {
	slabs []Slab
	dtype tensor.DType
	twin  string // the head, if a tied embedding is stored as that as well
}

// Layout returns how a model is saved as these files have it.
func (s *Stored) Layout() *Layout { return s.layout }

// Slabs returns the tensors that p is read from, in the order of its rows.
func (s *Stored) Slabs(p *nn.Param) []Slab { return slices.Clone(s.params[p].slabs) }

// byFullName is stored tensors, under the names that they have in memory.
type byFullName map[string]safetensors.Info

// match finds each parameter's tensors, and returns the others.
func (s *Stored) match(m *Model) (byFullName, error) {
	unused := byFullName{}
	for _, info := range s.layout.From.Tensors() {
		name := m.family.fullName(info.Name)
		if other, taken := unused[name]; taken {
			return nil, fmt.Errorf("the weights have both %s and %s, which name the same parameter; keep one",
				printable(other.Name), printable(info.Name))
		}
		unused[name] = info
	}
	for _, p := range m.Params.All() {
		found, err := s.take(m, p, unused)
		if err != nil {
			return nil, err
		}
		s.params[p] = found
	}
	return unused, nil
}

// take removes the tensors of p from unused.
func (s *Stored) take(m *Model, p *nn.Param, unused byFullName) (found storedParam, err error) {
	has := func(name string) bool { return unused[name].Name != "" }
	found.slabs = m.family.slabs(p, false)
	if p.Experts() > 0 {
		split := m.family.slabs(p, true)
		isSplit := !has(p.Name()) && (m.family.split != nil || has(split[0].Name))
		s.layout.split[p.Name()] = isSplit
		if isSplit {
			found.slabs = split
		}
	}
	switch isHeadToo := len(m.Names(p)) > 1 && has(headName); {
	case isHeadToo && !has(p.Name()):
		found.slabs[0].Name = headName
	case isHeadToo:
		found.twin, _, err = s.takeTensor(NewSlab(headName, p, "", false), unused)
		if err != nil {
			return found, err
		}
	}
	for i, slab := range found.slabs {
		var dtype tensor.DType
		found.slabs[i].Name, dtype, err = s.takeTensor(slab, unused)
		if err != nil {
			return found, err
		}
		found.dtype = tensor.Wider(cmp.Or(found.dtype, dtype), dtype)
	}
	return found, nil
}

const mismatchRemedy = "make " + ConfigFile + " and " + overridesKey + " agree with the weights, " +
	"or set reinit_weights: true to train from scratch"

// takeTensor removes the tensor with a slab's full name from unused, and returns its own name and its type.
func (s *Stored) takeTensor(slab Slab, unused byFullName) (string, tensor.DType, error) {
	l := s.layout
	info, ok := unused[slab.Name]
	switch {
	case !ok:
		return "", 0, fmt.Errorf("the weights lack %s; %s", l.family.storedName(slab.Name, l.prefix), mismatchRemedy)
	case !slices.Equal(info.Shape, slab.Shape):
		return "", 0, fmt.Errorf("%s has shape %v, but the model needs %v; %s",
			info.Name, info.Shape, slab.Shape, mismatchRemedy)
	case !info.DType.IsFloat():
		return "", 0, fmt.Errorf("%s is not float32, bfloat16 or float16; use a model saved in one of those", info.Name)
	}
	delete(unused, slab.Name)
	// A name that lacks its prefix gains it, since a head could not be saved beside it.
	if prefix, _ := l.family.cutPrefix(info.Name); slices.Contains(l.family.loadablePrefixes(), prefix) {
		l.prefix, l.spellings[slab.Name] = prefix, info.Name
	}
	return info.Name, info.DType, nil
}

// DType implements Source.
func (s *Stored) DType(p *nn.Param) tensor.DType { return s.params[p].dtype }

// Fill implements Source.
func (s *Stored) Fill(p *nn.Param, offset []int, part *tensor.Tensor) error {
	found := s.params[p]
	rows := found.slabs[0].Rows.End // each has as many
	for _, slab := range found.slabs[offset[0]/rows : (offset[0]+part.Shape()[0]+rows-1)/rows] {
		read := func(offset []int, dst *tensor.Tensor) error {
			return s.layout.From.Read(dst.Bytes(), slab.Name, dst.DType(), safetensors.Box{Offset: offset, Size: dst.Shape()})
		}
		if err := slab.Fill(read, offset, part); err != nil {
			return err
		}
	}
	if found.twin == "" {
		return nil
	}
	same, err := s.holds(found.twin, offset, part)
	if err == nil && !same {
		// Tying them would throw a trained head away.
		err = fmt.Errorf("%s: the config ties %s to %s, but they differ; set tie_word_embeddings: false in %s",
			s.folder, found.twin, found.slabs[0].Name, overridesKey)
	}
	return err
}

// holds reports whether the named matrix has part at offset. It reads a few rows at a time.
func (s *Stored) holds(name string, offset []int, part *tensor.Tensor) (bool, error) {
	const step = 64
	rows, width := part.Shape()[0], part.Shape()[1]
	rowBytes := width * part.DType().Size()
	buffer := tensor.New(part.DType(), step, width).Bytes()
	for first := 0; first < rows; first += step {
		count := min(step, rows-first)
		box := safetensors.Box{Offset: []int{offset[0] + first, offset[1]}, Size: tensor.Shape{count, width}}
		read := buffer[:count*rowBytes]
		if err := s.layout.From.Read(read, name, part.DType(), box); err != nil {
			return false, err
		}
		if !bytes.HasPrefix(part.Bytes()[first*rowBytes:], read) {
			return false, nil
		}
	}
	return true, nil
}
