package family

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/format/packed"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// Formats says in which format each of some parameters is quantized.
type Formats map[*nn.Param]tensor.Quantization

// QuantMethod returns the quant_method that the config gives the weights, or "" if they do not ship quantized.
func (m *Model) QuantMethod() string {
	if m.shipped == nil {
		return ""
	}
	return m.shipped.method
}

// ShippedFormats returns the parameters that the config says are quantized in the files, each with a format that holds
// it exactly. It leaves out those that are better widened: tables, and the few matrices that no such format fits.
func (m *Model) ShippedFormats() (Formats, error) {
	if m.shipped == nil {
		return nil, nil
	}
	formats, err := m.formatsIn(m.shipped)
	if err != nil {
		return nil, fmt.Errorf("%s: %s: %w", m.config.path, schemeField, err)
	}
	return formats, nil
}

// FormatsOnLoad returns what transformers quantizes as it loads floats with a quant_method: for "mxfp4" the experts,
// and for "fp8" the layers too. skipped is its modules_to_not_convert.
func (m *Model) FormatsOnLoad(method string, skipped []string) (Formats, error) {
	s := &scheme{
		groups: []group{{kind: tensor.FP8, block: tensor.BlockSize}}, skipped: &moduleSet{names: map[string]bool{}},
		layers: true, experts: func(description) bool { return true },
	}
	if method == "mxfp4" {
		s.layers, s.groups[0] = false, group{kind: tensor.FP4, block: 32}
	}
	for _, name := range skipped {
		if err := s.skipped.addLoose(name); err != nil {
			return nil, fmt.Errorf("%s is %w", show(name), err)
		}
	}
	return m.formatsIn(s)
}

func (m *Model) formatsIn(s *scheme) (Formats, error) {
	var weights []*nn.Param
	for _, l := range m.Params.Linears() {
		if s.layers && !l.Transposed() {
			weights = append(weights, l.Weight)
		}
	}
	for _, p := range m.Params.All() {
		if p.Experts() > 0 && len(p.Shape()) == 2 && !p.IsAdapter() && s.experts(m.family) {
			weights = append(weights, p)
		}
	}
	formats := Formats{}
	for _, p := range weights {
		format, err := s.formatOf(m.family.moduleNames(p), p.Shape()[1])
		if err != nil {
			return nil, err
		}
		if format != 0 {
			formats[p] = format
		}
	}
	return formats, nil
}

// formatOf returns the format of the module with these names and that many inputs, or 0.
func (s *scheme) formatOf(names []string, inputs int) (tensor.Quantization, error) {
	if skipped, err := s.skipped.hasAny(names); skipped {
		return 0, err
	}
	for _, g := range slices.Backward(s.groups) {
		var err error
		named := g.targets == nil
		if !named {
			named, err = g.targets.hasAny(names)
		}
		if named {
			return g.kind.InBlocks(cmp.Or(g.block, inputs)), err
		}
	}
	return 0, nil
}

// Files is a Source that reads a model's files, some of whose weights may be quantized. It widens those.
type Files struct {
	*Stored
	View *packed.View
}

// Open is Bind for files that may hold quantized weights.
func (m *Model) Open(r *safetensors.Reader) (files *Files, notices []string, err error) {
	options := packed.Options{InputsFirst: slices.ContainsFunc(m.Params.Linears(), (*nn.Linear).Transposed)}
	if m.shipped != nil {
		options.Tile = m.shipped.tile
	}
	view, err := packed.Open(r, options)
	if err != nil {
		return nil, nil, err
	}
	stored, notices, err := m.Bind(view)
	if err != nil {
		return nil, nil, err
	}
	if m.shipped == nil && view.Quantized() > 0 {
		notices = append(notices, fmt.Sprintf("%d stored tensors are quantized; without a %s, they are widened",
			view.Quantized(), schemeField))
	}
	return &Files{stored, view}, notices, nil
}

// Fill implements Source.
func (f *Files) Fill(p *nn.Param, offset []int, part *tensor.Tensor) error {
	// These are packed the way round that the parameter is, so going through their plain form would transpose them twice.
	if slab := f.params[p].slabs[0]; slab.Transposed() && f.View.IsTransposed(slab.Name) {
		rowBytes := part.Shape()[1] * part.DType().Size()
		return f.eachRun(p, offset, part.Shape(), func(slab Slab, rows packed.Rows, done int) error {
			return f.View.ReadRows(part.Bytes()[done*rowBytes:][:rows.Count*rowBytes], slab.Name, part.DType(), rows)
		})
	}
	return f.Stored.Fill(p, offset, part)
}

// Packed returns a reader of the codes and scales of p, which the files must hold in a format.
func (f *Files) Packed(p *nn.Param, format tensor.Quantization) (nn.PackedReader, error) {
	for _, slab := range f.params[p].slabs {
		if !f.View.Holds(slab.Name, format, slab.Transposed()) {
			return nil, fmt.Errorf("%s: %s is not stored as %v, though %s implies that; to widen every weight, %s",
				f.folder, printable(slab.Name), format, schemeField, widenRemedy)
		}
	}
	return func(offset []int, size tensor.Shape, codes []byte, scales []float32) error {
		codeShape, scaleShape := format.Shapes(size[0], size[1])
		return f.eachRun(p, offset, size, func(slab Slab, rows packed.Rows, done int) error {
			return f.View.ReadPacked(slab.Name, format, rows,
				codes[done*codeShape[1]:][:rows.Count*codeShape[1]], scales[done*scaleShape[1]:][:rows.Count*scaleShape[1]])
		})
	}, nil
}

// eachRun divides a box of a matrix into runs of rows that are evenly spaced in one tensor. It gives visit each run, and
// the number of rows before it.
func (f *Files) eachRun(p *nn.Param, offset []int, size tensor.Shape, visit func(Slab, packed.Rows, int) error) error {
	slabs := f.params[p].slabs
	for row, end := offset[0], offset[0]+size[0]; row < end; {
		slab := slabs[row/slabs[0].Rows.End] // each has as many
		left := min(end, slab.Rows.End) - row
		rows := packed.Rows{First: slab.StoredRow(row), Step: 1, Count: 1, Column: offset[1], Width: size[1]}
		if left > 1 {
			rows.Step = max(1, slab.StoredRow(row+1)-rows.First)
		}
		for rows.Count < left && slab.StoredRow(row+rows.Count) == rows.First+rows.Count*rows.Step {
			rows.Count++
		}
		if err := visit(slab, rows, row-offset[0]); err != nil {
			return err
		}
		row += rows.Count
	}
	return nil
}
