package family

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/suggest"
	"github.com/shoal/shoal/nn"
)

// A description is all that is particular to one family.
type description struct {
	modelType string
	class     string // the name in transformers of the language model, or of the multimodal one around it
	// prefix starts the name of every parameter but the head. A model saved without its head lacks it.
	prefix string
	// otherPrefixes may stand in its place in files that transformers would not load. savedPrefix, if there is one, does
	// in a model of text alone.
	otherPrefixes []string
	savedPrefix   string
	naming
	// stack follows the prefix in the names of the layers' parameters, and depthField counts those layers.
	stack, depthField string
	// buffers end the names of tensors that some checkpoints store, though they follow from the config.
	buffers []string
	// outer is the config of the multimodal model that this one is the text part of, or nil. vision names that
	// model's other modules.
	outer  *fields
	vision []string
	// parallel is the tensor-parallel style of each layer but the head.
	parallel nn.Plan
	// loraTargets are the layers that LoRA adapts if none are named.
	loraTargets []string
	// build reads the family's fields and completes the model. It must read or refuse each field that
	// changes transformers' result, because all others are ignored.
	build func(m *Model, f *fields)
}

func findFamily(f *fields) description {
	modelType := f.text("model_type", "")
	var supported []string
	for _, w := range wrappers() {
		if w.modelType == modelType {
			return w.describe(f)
		}
		supported = append(supported, w.modelType)
	}
	if d, found := lookUpFamily(modelType); found {
		return d
	}
	for _, d := range families() {
		supported = append(supported, d.modelType)
	}
	slices.Sort(supported)
	problem := fmt.Sprintf("%s is not supported", show(modelType))
	if modelType == "" {
		problem = "is missing"
	} else if nearest := nearestFamily(modelType, supported); nearest != "" {
		problem += ", and the nearest that is supported is " + nearest
	}
	f.failf("model_type", "%s; the supported architectures are %s", problem, strings.Join(supported, ", "))
	return description{}
}

func lookUpFamily(modelType string) (d description, found bool) {
	for _, d := range families() {
		if d.modelType == modelType {
			d.naming = namingOf(modelType)
			return d, true
		}
	}
	return description{}, false
}

// nearestFamily returns the known type that modelType may be a slip for, or else the first of those that share the
// longest start with it, as its relatives do. It returns "" if none is near.
func nearestFamily(modelType string, known []string) (nearest string) {
	longest := 2 // fewer letters are shared by chance
	for _, name := range known {
		shared := 0
		for shared < min(len(name), len(modelType)) && name[shared] == modelType[shared] {
			shared++
		}
		if shared > longest {
			nearest, longest = name, shared
		}
	}
	return cmp.Or(suggest.Nearest(modelType, known), nearest)
}

// Type returns the model_type of the text model.
func (m *Model) Type() string { return m.family.modelType }
