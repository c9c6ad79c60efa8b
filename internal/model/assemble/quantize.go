package assemble

import (
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

const methodKey = "model_quantization_config"

// quantize chooses the format of each frozen weight. One that ships quantized is never quantized a second time, unless
// the user asks for it to be widened first.
func (m *Model) quantize() (err error) {
	s, shipped, asked := m.Spec, m.QuantMethod(), string(m.Spec.Shipped.Method)
	var formats family.Formats
	switch {
	case shipped != "" && asked != "" && shipped != asked:
		return s.Keys.Errorf(methodKey, "it asks for %s, but base_model ships as %s; remove this key", asked, shipped)
	case m.keepsShipped():
		formats, err = m.ShippedFormats()
	case asked != "" && s.KeepPacked:
		formats, err = m.formatsOnLoad()
	case s.Quantization != 0:
		m.Params.Quantize(s.Quantization)
	}
	if err != nil {
		return err
	}
	if s.Quantization != 0 && s.QuantizeExperts {
		m.Params.QuantizeExperts(s.Quantization)
	}
	m.packed = map[*nn.Param]bool{}
	for p, format := range formats {
		if shipped != "" && !s.Adapted {
			p.Freeze() // an adapter's base on its own never trains, and packing it loses nothing
		}
		if !m.StartAdapter.Has(m.Names(p)) { // or else its values are not those of the files
			p.Quantize(format)
			m.packed[p] = shipped != ""
		}
	}
	return nil
}

func (m *Model) keepsShipped() bool { return m.Spec.KeepPacked && m.QuantMethod() != "" }

// IsPacked reports whether p is held as the base model's files have it, and not quantized from floats.
func (m *Model) IsPacked(p *nn.Param) bool { return m.packed[p] && p.Quantization() != 0 }

func (m *Model) formatsOnLoad() (family.Formats, error) {
	s := m.Spec
	if s.Quantization != 0 {
		return nil, s.Keys.Errorf(methodKey, "it would quantize base_model, and so would %s; keep one", s.quantizationKey())
	}
	formats, err := m.FormatsOnLoad(string(s.Shipped.Method), s.Shipped.Skip)
	if err != nil {
		return nil, s.Keys.Errorf(methodKey+"_kwargs", "modules_to_not_convert: %w", err)
	}
	if len(formats) == 0 {
		return nil, s.Keys.Errorf(methodKey, "base_model has no weight to quantize as %s; remove this key", s.Shipped.Method)
	}
	return formats, nil
}

// quantizationKey returns the key that set Quantization.
func (s Spec) quantizationKey() string {
	if s.Quantization == tensor.Int8 {
		return "load_in_8bit"
	}
	return "load_in_4bit"
}

func (m *Model) remarkOnQuantization(at site.Site) {
	s, shipped := m.Spec, m.QuantMethod()
	switch {
	case m.keepsShipped() && s.Quantization != 0 && (shipped != "bitsandbytes" || s.Quantization != tensor.NF4):
		at.Notice(s.Keys.Errorf(s.quantizationKey(), "base_model ships quantized, as %s, so its layers are kept as "+
			"they are published", shipped).Error())
	case shipped != "" && !s.KeepPacked:
		at.Notice("base_model ships quantized, as " + shipped + "; its weights are widened")
	case s.Shipped.Method != "" && !s.Shipped.Dequantize && !s.KeepPacked:
		at.Notice(s.Keys.Errorf(methodKey, "it has no effect without an adapter, since weights train as floats").Error())
	}
}
