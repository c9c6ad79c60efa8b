package family

import (
	"slices"
	"strings"
)

// A naming is how a family's tensors on disk differ from its parameters, which are as transformers has them in memory.
type naming struct {
	// prefixes stand for the description's in the files that transformers loads. It saves with the first.
	prefixes []string
	// renames are parts of names that it changes as it saves.
	renames []rename
	// split, if set, says that it saves a tensor for each expert, and names their gate, up and down layers.
	split *expertLayers
	// transposed says that experts are [experts in out], and alternating that gate and up columns take turns.
	transposed, alternating bool
	// carried are the modules that shoal does not train.
	carried []string
	// predictsPastLast says that layers past the last one predict further tokens. They are carried too.
	predictsPastLast bool
}

type rename struct{ inMemory, stored string }

type expertLayers struct{ gate, up, down string }

var (
	namedLayers    = &expertLayers{"gate_proj", "up_proj", "down_proj"}
	numberedLayers = &expertLayers{"w1", "w3", "w2"}
)

// predictor is the module that predicts further tokens.
const predictor = "mtp"

func namingOf(modelType string) naming {
	switch modelType {
	case "mixtral":
		return naming{renames: []rename{{".mlp.", ".block_sparse_moe."}}, split: numberedLayers}
	case "lfm2_moe":
		return naming{split: numberedLayers}
	case "lfm3":
		return naming{renames: []rename{{".self_attn.g_proj.", ".self_attn.gate_proj."}}}
	case "olmoe", "qwen2_moe", "qwen3_moe":
		return naming{split: namedLayers}
	case "qwen3_next":
		return naming{split: namedLayers, carried: []string{predictor}}
	case "qwen3_5_text", "qwen4_text":
		return naming{prefixes: []string{plainPrefix, wrappedPrefix}, carried: []string{predictor, "visual"}}
	case "qwen3_5_moe_text":
		return naming{prefixes: []string{plainPrefix, wrappedPrefix}, carried: []string{predictor, "visual"}, split: namedLayers}
	case "deepseek_v3", "glm4_moe", "glm4_moe_lite":
		return naming{split: namedLayers, predictsPastLast: true}
	case "nemotron_h":
		return naming{prefixes: []string{"backbone.", plainPrefix}, split: namedLayers, carried: []string{predictor}}
	case "granitemoe", "granitemoehybrid":
		return naming{renames: []rename{
			{".block_sparse_moe.experts.gate_up_proj", ".block_sparse_moe.input_linear.weight"},
			{".block_sparse_moe.experts.down_proj", ".block_sparse_moe.output_linear.weight"},
			{".block_sparse_moe.router.weight", ".block_sparse_moe.router.layer.weight"},
		}}
	case "gpt_oss":
		return naming{transposed: true, alternating: true}
	case "llama4_text":
		return naming{transposed: true}
	}
	return naming{}
}

// The prefixes of a text model: alone, inside a multimodal one, and in the files of older multimodal families.
const (
	plainPrefix   = "model."
	wrappedPrefix = "model.language_model."
	outerPrefix   = "language_model."
	nestedPrefix  = outerPrefix + "model."
)

// loadablePrefixes returns the prefixes with which transformers loads the family's tensors. It saves with the first.
func (d description) loadablePrefixes() []string {
	if d.prefixes == nil {
		return []string{d.prefix}
	}
	return d.prefixes
}

// cutPrefix removes the longest prefix that may stand for the family's.
func (d description) cutPrefix(stored string) (prefix, rest string) {
	for _, candidate := range slices.Concat([]string{d.prefix}, d.prefixes, d.otherPrefixes) {
		if len(candidate) > len(prefix) && strings.HasPrefix(stored, candidate) {
			prefix = candidate
		}
	}
	return prefix, stored[len(prefix):]
}

// fullName returns the name that a stored tensor has in memory, before any experts are stacked.
func (d description) fullName(stored string) string {
	_, name := d.cutPrefix(stored)
	if IsLanguageHead(name) || isClassifierTensor(name) {
		return name
	}
	for _, r := range d.renames {
		name = strings.Replace(name, r.stored, r.inMemory, 1)
	}
	return d.prefix + name
}

// FullName returns the name that a tensor of a stored model or adapter has among the model's own.
func (m *Model) FullName(stored string) string { return m.family.fullName(stored) }

// Aliases returns the name of a module or a parameter, and those that it has inside the model's multimodal wrapper. They
// differ where AutoModelForCausalLM leaves the wrapper out, which axolotl does not.
func (m *Model) Aliases(name string) []string {
	if rest, ok := strings.CutPrefix(name, plainPrefix); ok && m.IsWrapped() && m.family.prefix == plainPrefix {
		return []string{name, m.family.prefixes[0] + rest}
	}
	return []string{name}
}

// AdapterName returns the name by which an adapter's files know a module or a parameter. A classifier of transformers'
// always keeps the wrapper.
func (m *Model) AdapterName(name string) string {
	if rest, ok := strings.CutPrefix(name, m.family.prefix); ok && m.IsWrapped() && m.Head.IsClassifier() {
		return wrappedPrefix + rest
	}
	return name
}

// storedName is the reverse of fullName, for files with the given prefix.
func (d description) storedName(name, prefix string) string {
	for _, r := range d.renames {
		name = strings.Replace(name, r.inMemory, r.stored, 1)
	}
	if rest, ok := strings.CutPrefix(name, d.prefix); ok {
		return prefix + rest
	}
	if prefix == nestedPrefix && IsLanguageHead(name) { // that is nested too
		return outerPrefix + name
	}
	return name
}
