package family

import (
	"fmt"
	"strings"

	"github.com/shoal/shoal/nn"
)

// A description is all that is particular to one family.
type description struct {
	modelType string
	class     string // the name of the causal language model in transformers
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
	// vision follows the prefix in the names of tensors that only serve to read images.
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
	for _, candidate := range families() {
		if candidate.modelType == modelType {
			checkClass(f, candidate.class)
			if candidate.vision == nil {
				candidate.naming = namingOf(modelType)
			}
			return candidate
		}
		supported = append(supported, candidate.modelType)
	}
	problem := fmt.Sprintf("%s is not supported", show(modelType))
	if modelType == "" {
		problem = "is missing"
	}
	f.failf("model_type", "%s; the supported architectures are %s", problem, strings.Join(supported, ", "))
	return description{}
}

// checkClass refuses a model with the head of another task, such as a classifier. transformers goes by model_type
// alone, so any other name is harmless, such as FSDPLlamaForCausalLM. It is corrected for the engines that go by it.
func checkClass(f *fields, class string) {
	const field = "architectures"
	for _, listed := range f.list(field) {
		name, _ := listed.(string)
		if strings.HasSuffix(name, "Classification") || strings.HasSuffix(name, "QuestionAnswering") {
			f.failf(field, "%s is not supported; this model_type is trained as %s", show(listed), class)
		} else if !strings.EqualFold(name, class) { // early Llama files spell it "LLaMA"
			f.values[field] = []any{class}
		}
	}
}
