package family

import (
	"bytes"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// Bind matches the parameters with the tensors of r, from their headers alone. The source reads from r, which must
// stay open while it is used. The notices are for the user: they tell of stored weights and settings that are left
// out.
func (m *Model) Bind(r *safetensors.Reader) (source Source, notices []string, err error) {
	s := &stored{reader: r, folder: filepath.Dir(m.config.path), copies: map[*nn.Param][]safetensors.Info{}}
	unused, err := s.match(m)
	if err == nil {
		notices, err = m.explainUnused(unused)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", s.folder, err)
	}
	return s, slices.Concat(m.config.notices, notices), nil
}

// stored is a Source that reads a checkpoint.
type stored struct {
	reader *safetensors.Reader
	folder string
	// copies has one tensor for each parameter, or two for a tied embedding that is stored as the head as well.
	copies map[*nn.Param][]safetensors.Info
}

// match finds each parameter's tensors, and returns the others under their full names.
func (s *stored) match(m *Model) (map[string]safetensors.Info, error) {
	unused := map[string]safetensors.Info{}
	for _, info := range s.reader.Tensors() {
		name := m.family.fullName(info.Name)
		if other, taken := unused[name]; taken {
			return nil, fmt.Errorf("the weights have both %s and %s, which name the same parameter; keep one",
				printable(other.Name), printable(info.Name))
		}
		unused[name] = info
	}
	for _, p := range m.Params.All() {
		for _, name := range m.Names(p) {
			if info, ok := unused[name]; ok {
				s.copies[p] = append(s.copies[p], info)
				delete(unused, name)
			}
		}
		if err := checkCopies(p, s.copies[p]); err != nil {
			return nil, err
		}
	}
	return unused, nil
}

const mismatchRemedy = "make " + ConfigFile + " and " + overridesKey + " agree with the weights, " +
	"or set reinit_weights: true to train from scratch"

func checkCopies(p *nn.Param, copies []safetensors.Info) error {
	if len(copies) == 0 {
		return fmt.Errorf("the weights lack %s; %s", p.Name(), mismatchRemedy)
	}
	for _, info := range copies {
		if !slices.Equal(info.Shape, p.Shape()) {
			return fmt.Errorf("%s has shape %v, but the model needs %v; %s",
				info.Name, info.Shape, p.Shape(), mismatchRemedy)
		}
		if !info.DType.IsFloat() {
			return fmt.Errorf("%s is not float32, bfloat16 or float16; use a model saved in one of those", info.Name)
		}
	}
	return nil
}

// explainUnused accepts buffers, a vision tower, and the layers that an override has cut off.
func (m *Model) explainUnused(unused map[string]safetensors.Info) (notices []string, err error) {
	layers := len(m.decoder.layers)
	depth, vision := layers, 0
	for _, name := range slices.Sorted(maps.Keys(unused)) {
		layer := m.family.layerOf(name)
		switch {
		case slices.ContainsFunc(m.family.buffers, func(end string) bool { return strings.HasSuffix(name, end) }):
		case m.family.isVision(name):
			vision++
		case layer >= layers && (m.config.overridden(m.family.depthField) || m.config.overridden("num_hidden_layers")):
			depth = max(depth, layer+1)
		default:
			return nil, fmt.Errorf("the model has no place for the stored tensor %s; %s",
				printable(unused[name].Name), mismatchRemedy)
		}
	}
	if vision > 0 {
		notices = append(notices, fmt.Sprintf("only the text part of the model is trained and saved; "+
			"the %d tensors that read images are left out", vision))
	}
	if depth > layers {
		notices = append(notices, fmt.Sprintf("%s sets %s, so only the first %d of the %d stored layers are used",
			overridesKey, m.family.depthField, layers, depth))
	}
	return notices, nil
}

// layerOf returns the index of the layer that a tensor belongs to, or -1.
func (d description) layerOf(name string) int {
	rest, inStack := strings.CutPrefix(name, d.prefix+d.stack)
	digits, _, _ := strings.Cut(rest, ".")
	if index, err := strconv.Atoi(digits); inStack && err == nil && index < maxLayers {
		return index
	}
	return -1
}

// DType implements Source.
func (s *stored) DType(p *nn.Param) tensor.DType { return s.copies[p][0].DType }

// Fill implements Source.
func (s *stored) Fill(p *nn.Param, offset []int, part *tensor.Tensor) error {
	copies := s.copies[p]
	box := safetensors.Box{Offset: offset, Size: part.Shape()}
	if err := s.reader.Read(part.Bytes(), copies[0].Name, part.DType(), box); err != nil || len(copies) == 1 {
		return err
	}
	same, err := s.holds(copies[1].Name, offset, part)
	if err == nil && !same {
		// Tying them would throw a trained head away.
		err = fmt.Errorf("%s: the config ties %s to %s, but they differ; set tie_word_embeddings: false in %s",
			s.folder, copies[1].Name, copies[0].Name, overridesKey)
	}
	return err
}

// holds reports whether the named matrix has part at offset. It reads a few rows at a time.
func (s *stored) holds(name string, offset []int, part *tensor.Tensor) (bool, error) {
	const step = 64
	rows, width := part.Shape()[0], part.Shape()[1]
	rowBytes := width * part.DType().Size()
	buffer := tensor.New(part.DType(), step, width).Bytes()
	for first := 0; first < rows; first += step {
		count := min(step, rows-first)
		box := safetensors.Box{Offset: []int{offset[0] + first, offset[1]}, Size: tensor.Shape{count, width}}
		read := buffer[:count*rowBytes]
		if err := s.reader.Read(read, name, part.DType(), box); err != nil {
			return false, err
		}
		if !bytes.HasPrefix(part.Bytes()[first*rowBytes:], read) {
			return false, nil
		}
	}
	return true, nil
}
