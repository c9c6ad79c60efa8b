// Package packed reads the weights of models that are published quantized. It shows each as the float tensor that it
// stands for, and can also hand out its codes and scales, in a [tensor.Quantization] that holds them exactly.
package packed

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/tensor"
)

const remedy = "download or quantize the model again"

// Options has what the files do not say about themselves.
type Options struct {
	// Tile is the rows and the columns that share a scale in an FP8 matrix. Where it does not fit the scales, or is
	// zero, their number must leave no doubt.
	Tile [2]int
	// InputsFirst says that the model's layers are [in out], as GPT-2's are. bitsandbytes packs their transposes.
	InputsFirst bool
}

// A View is the tensors of a model as they would be if it were not quantized. It is safe for concurrent use.
type View struct {
	reader   *safetensors.Reader
	matrices map[string]*matrix
	tensors  []safetensors.Info
}

// Open finds the quantized tensors of r by their names and types, and checks that their parts fit together. Tensors in
// a format that it does not know are shown as they are.
func Open(r *safetensors.Reader, options Options) (*View, error) {
	v := &View{reader: r, matrices: map[string]*matrix{}}
	stored, hidden := r.Tensors(), map[string]bool{}
	for _, info := range stored {
		m, err := recognise(r, info, options)
		if err != nil {
			return nil, fmt.Errorf("%s: the quantized tensor %.200q %w; %s", r.Path(), info.Name, err, remedy)
		}
		if m == nil {
			continue
		}
		if _, taken := r.Lookup(m.name); taken && m.name != m.codes || v.matrices[m.name] != nil {
			return nil, fmt.Errorf("%s: %.200q is stored twice, once as %.200q; keep one", r.Path(), m.name, info.Name)
		}
		v.matrices[m.name] = m
		for _, part := range m.parts {
			hidden[part] = true
		}
	}
	v.tensors = slices.DeleteFunc(stored, func(info safetensors.Info) bool {
		return hidden[info.Name] || len(v.matrices) > 0 && scalesActivations(info.Name)
	})
	dtype := mainType(v.tensors)
	for name, m := range v.matrices {
		v.tensors = append(v.tensors, safetensors.Info{Name: name, DType: dtype, Shape: m.shape()})
	}
	slices.SortFunc(v.tensors, func(a, b safetensors.Info) int { return cmp.Compare(a.Name, b.Name) })
	return v, nil
}

// scalesActivations reports whether a tensor only tells an inference engine how to quantize inputs, keys or values.
func scalesActivations(name string) bool {
	return slices.ContainsFunc([]string{
		".activation_scale", "_proj_activation_scale", ".input_scale", ".input_global_scale", ".input_zero_point",
		".output_scale", ".q_scale", ".k_scale", ".v_scale", ".kv_scale",
	}, func(end string) bool { return strings.HasSuffix(name, end) })
}

// mainType returns the type of the largest float tensor, which is the one that the model had before it was quantized.
func mainType(tensors []safetensors.Info) tensor.DType {
	dtype, most := tensor.BFloat16, 0
	for _, info := range tensors {
		if info.DType.IsFloat() && info.Shape.Len() > most {
			dtype, most = info.DType, info.Shape.Len()
		}
	}
	return dtype
}

// Tensors lists the tensors, sorted by name. A quantized one has the float type of the rest of the model.
func (v *View) Tensors() []safetensors.Info {
	infos := slices.Clone(v.tensors)
	for i := range infos {
		infos[i].Shape = slices.Clone(infos[i].Shape)
	}
	return infos
}

// Quantized returns how many of the tensors are quantized.
func (v *View) Quantized() int { return len(v.matrices) }

// Read is [safetensors.Reader.Read]. A quantized value is its level times its scale in float32, rounded once to dtype.
func (v *View) Read(dst []byte, name string, dtype tensor.DType, box safetensors.Box) error {
	m := v.matrices[name]
	if m == nil {
		return v.reader.Read(dst, name, dtype, box)
	}
	return m.about(m.widen(dst, dtype, box))
}

// Holds reports whether ReadPacked can give the named tensor in a format. Transposed says that the caller takes the
// tensor's last dimension for its outputs.
func (v *View) Holds(name string, format tensor.Quantization, transposed bool) bool {
	m := v.matrices[name]
	return m != nil && m.transposed == transposed && m.kind == format.Kind() && m.sharesScales(format.Block())
}

// Rows are evenly spaced rows of a quantized tensor, or the same columns of each. A row has the weights of one output,
// and the rows of stacked experts are counted through.
type Rows struct {
	First, Step, Count int
	Column, Width      int
}

// IsTransposed reports whether the named tensor is quantized, and has its outputs along its last dimension.
func (v *View) IsTransposed(name string) bool {
	return v.matrices[name] != nil && v.matrices[name].transposed
}

// ReadRows fills dst with rows of a quantized tensor, as floats.
func (v *View) ReadRows(dst []byte, name string, dtype tensor.DType, rows Rows) error {
	m := v.matrices[name]
	if m == nil || !m.has(rows) || !dtype.IsFloat() || len(dst) != rows.Count*rows.Width*dtype.Size() {
		return fmt.Errorf("tensor %q has no quantized rows %+v that make %d bytes of %v", name, rows, len(dst), dtype)
	}
	return m.about(m.widenRows(dst, dtype, rows, false))
}

// ReadPacked fills codes and scales, whose shapes are format.Shapes, with rows of a tensor that the view Holds.
// They must begin at a block.
func (v *View) ReadPacked(name string, format tensor.Quantization, rows Rows, codes []byte, scales []float32) error {
	m := v.matrices[name]
	if m == nil || !v.Holds(name, format, m.transposed) {
		return fmt.Errorf("tensor %q is not stored as %v", name, format)
	}
	return m.about(m.repack(format, rows, codes, scales))
}

// Checksum returns the CRC-32C of all that is stored of a tensor, if that is quantized.
func (v *View) Checksum(name string) (sum uint32, quantized bool, err error) {
	m := v.matrices[name]
	if m == nil {
		return 0, false, nil
	}
	for _, part := range m.parts {
		info, _ := v.reader.Lookup(part)
		buffer := make([]byte, min(info.Bytes(), bandElements))
		for at := int64(0); at < info.Bytes(); at += bandElements {
			buffer = buffer[:min(info.Bytes()-at, bandElements)]
			if err := v.reader.ReadBytes(buffer, part, at); err != nil {
				return 0, true, err
			}
			sum = crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), buffer)
		}
	}
	return sum, true, nil
}
