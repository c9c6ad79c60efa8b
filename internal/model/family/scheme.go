package family

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/tensor"
)

const (
	schemeField    = "quantization_config"
	algorithmField = "quant_algo" // ModelOpt's
	widenRemedy    = "set " + schemeField + " to null in " + overridesKey
	schemeRemedy   = "use the model that it was quantized from, or its NF4, MXFP4, FP8 or NVFP4 release"
)

// A scheme is what quantization_config says of a model's files: which weights are quantized, and how. Where it leaves
// a doubt, it takes a weight for a float, because any weight can be widened.
type scheme struct {
	method  string
	tile    [2]int // the rows and columns that share a scale in FP8, or zeros
	groups  []group
	skipped *moduleSet
	// These say whether the method applies to Linear layers, and to the experts of a family.
	layers  bool
	experts func(description) bool
}

// A group is the modules that have one format. The last group that names a module decides.
type group struct {
	targets *moduleSet // nil for all
	kind    tensor.Quantization
	block   int // the weights in a row that share a scale, or 0 if blocks run across the ends of rows
}

// readScheme returns nil unless the config says that the weights are quantized.
func readScheme(f *fields) *scheme {
	delete(f.values, "compression_config") // an old name, which would make vLLM take the saved weights for quantized
	q := f.object(schemeField)
	if text, _ := f.values[textField].(map[string]any); q == nil && text[schemeField] != nil && !f.overridden(schemeField) {
		q = f.object(textField).object(schemeField)
	}
	if q == nil {
		return nil
	}
	s := &scheme{method: q.text("quant_method", ""), layers: true, experts: description.hasLinearExperts}
	switch { // Older files leave the method unsaid.
	case s.method == "" && q.has("load_in_4bit"):
		s.method = "bitsandbytes"
	case s.method == "" && q.has(algorithmField):
		s.method = "modelopt"
	}
	switch s.method {
	case "bitsandbytes":
		s.readBitsAndBytes(q, f)
	case "mxfp4":
		s.layers, s.experts = false, func(d description) bool { return d.alternating }
		s.groups, s.skipped = []group{{kind: tensor.FP4, block: 32}}, readLooseNames(q, "modules_to_not_convert")
	case "fp8":
		s.readFP8(q)
	case "compressed-tensors":
		s.readCompressedTensors(q)
	case "modelopt":
		s.readModelOpt(cmp.Or(q.object("quantization"), q))
	default:
		f.failf(schemeField, "is not supported with the quant_method %s; %s, or, if the weights are not quantized, %s",
			show(s.method), schemeRemedy, widenRemedy)
	}
	return s
}

// hasLinearExperts reports whether tools that quantize layers take the family's experts for layers too.
func (d description) hasLinearExperts() bool {
	const experts = ".block_sparse_moe.experts." + downLeaf
	return !d.transposed && strings.Contains(d.storedName(experts, ""), ".experts.")
}

func refuseValue(q *fields, name string) {
	q.failf(name, "%s is not supported; %s", show(q.values[name]), schemeRemedy)
}

func (s *scheme) readBitsAndBytes(q, model *fields) {
	switch {
	case q.flag("load_in_8bit", false):
		q.failf("load_in_8bit", "is not supported; use the model that it was quantized from, with load_in_8bit: true")
	case q.text("bnb_4bit_quant_type", "fp4") != "nf4":
		q.failf("bnb_4bit_quant_type", `is not "nf4", the only one that is supported; %s`, schemeRemedy)
	}
	s.groups, s.skipped = []group{{kind: tensor.NF4}}, readLooseNames(q, "llm_int8_skip_modules")
	// From version 5 on, transformers stacks experts, and bitsandbytes passes them over.
	version, _ := model.values["transformers_version"].(string)
	s.experts = func(d description) bool { return d.split != nil && strings.HasPrefix(version, "4.") }
}

func (s *scheme) readFP8(q *fields) {
	if q.text("fmt", "e4m3") != "e4m3" {
		refuseValue(q, "fmt")
	}
	if q.text("expert_dtype", "fp8") != "fp8" {
		refuseValue(q, "expert_dtype")
	}
	s.groups = []group{s.readTile(q, "weight_block_size")}
	s.skipped = readLooseNames(q, "modules_to_not_convert", "ignored_layers")
}

// readTile returns FP8 in tiles of the size that a field gives, or with a scale for each row or matrix if it is null.
func (s *scheme) readTile(q *fields, name string) group {
	g := group{kind: tensor.FP8, block: tensor.BlockSize}
	sizes := q.list(name)
	for i, size := range sizes {
		n, _ := asInteger(size)
		if len(sizes) != 2 || n < 1 || n > maxInner {
			q.failf(name, "must be two whole numbers from 1 to %d, not %s", maxInner, show(sizes))
			break
		}
		s.tile[i], g.block = n, n
	}
	return g
}

func (s *scheme) readCompressedTensors(q *fields) {
	if sparsity := q.object("sparsity_config"); sparsity != nil && sparsity.text("format", "dense") != "dense" {
		refuseValue(sparsity, "format")
	}
	q.refuse("transform_config", schemeRemedy)
	s.skipped = readExactNames(q, "ignore")
	groups := q.object("config_groups")
	if groups == nil {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(groups.values)) {
		listed := groups.object(name)
		if listed == nil || listed.object("weights") == nil {
			continue // it quantizes only activations
		}
		g := s.readWeightArgs(listed.object("weights"))
		if slices.Contains(listed.list("targets"), any("Linear")) {
			s.groups = slices.Insert(s.groups, 0, g) // a name counts for more than a class
		} else {
			g.targets = readExactNames(listed, "targets")
			s.groups = append(s.groups, g)
		}
	}
	if len(s.groups) > 0 && q.text("format", "") == "dense" {
		refuseValue(q, "format")
	}
}

func (s *scheme) readWeightArgs(w *fields) group {
	bits, block := w.size("num_bits", 8, 64), w.integer("group_size", 0, -1, maxInner)
	switch numbers := w.text("type", "int"); {
	case numbers != "float":
		w.failf("type", "%s is not supported; %s", show(numbers), schemeRemedy)
	case !w.flag("symmetric", true):
		refuseValue(w, "symmetric")
	case bits == 4 && block != 16 && block != 32:
		refuseValue(w, "group_size")
	case bits == 4:
		return group{kind: tensor.FP4, block: block}
	case bits != 8:
		refuseValue(w, "num_bits")
	case block > 0:
		return group{kind: tensor.FP8, block: block}
	}
	return s.readTile(w, "block_structure")
}

func (s *scheme) readModelOpt(q *fields) {
	const mixed = "MIXED_PRECISION"
	groups := map[string]group{
		"FP8": {kind: tensor.FP8, block: tensor.BlockSize}, "NVFP4": {kind: tensor.FP4, block: 16},
	}
	groups["W4A16_NVFP4"] = groups["NVFP4"]
	s.skipped = readGlobs(q, "ignore", "exclude_modules")
	if name := q.text(algorithmField, ""); name != mixed {
		s.groups = []group{groups[name]}
		if groups[name].kind == 0 {
			refuseValue(q, algorithmField)
		}
		return
	}
	layers := q.object("quantized_layers")
	if layers == nil {
		return
	}
	for _, module := range slices.Sorted(maps.Keys(layers.values)) {
		layer := layers.object(module)
		if layer == nil {
			continue
		}
		name := layer.text(algorithmField, "")
		g, known := groups[name]
		if !known {
			refuseValue(layer, algorithmField)
			return
		}
		if g.targets == nil {
			g.targets = &moduleSet{names: map[string]bool{}}
			groups[name], s.groups = g, append(s.groups, g)
		}
		g.targets.names[module] = true
	}
}
