package safetensors

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The names under which transformers keeps a model's weights.
const (
	ModelFile = "model.safetensors"
	IndexFile = "model.safetensors.index.json"
)

// PickleRemedy tells a user how to turn pickled weights into safetensors.
const PickleRemedy = "convert it in Python with " +
	"transformers.AutoModelForCausalLM.from_pretrained(MODEL).save_pretrained(FOLDER)"

// ErrNoWeights reports a folder without weights in any format. A folder whose weights
// are merely unusable gets another error, so that nobody trains from scratch by accident.
var ErrNoWeights = errors.New("the folder has no weights")

var (
	pickleExtensions = []string{"bin", "pt", "pth", "ckpt", "pkl", "pickle"}
	otherExtensions  = []string{
		"distcp", "engine", "ggml", "gguf", "h5", "hdf5", "keras", "llamafile", "mlmodel", "mlpackage", "msgpack",
		"nemo", "npy", "npz", "onnx", "ot", "pb", "pdparams", "safetensor", "sft", "tflite",
	}
)

// explainMissingWeights says what a folder holds in place of ModelFile and IndexFile.
func explainMissingWeights(folder string) error {
	listing, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, kind := range []struct {
		matches func(name string) bool
		problem string
	}{
		{hasPrefix("pytorch_model"), "is a pickle, which can run code and is never read; " + PickleRemedy},
		{hasPrefix("adapter_"), "belongs to an adapter, not a whole model; use its base model, or merge the two"},
		{hasExtension("safetensors"), "is not loaded without " + IndexFile +
			"; restore the index if it is a shard, or rename it to " + ModelFile + " if it is a whole model"},
		{hasExtension(pickleExtensions...), "may be pickled weights, which are never read; " + PickleRemedy},
		{hasExtension(otherExtensions...), "is in a format that cannot be trained; use the model's safetensors release"},
		{isWeightsFolder, "may hold weights, but the model's own folder has none; name a folder with " + ModelFile},
	} {
		for _, item := range listing {
			if kind.matches(strings.ToLower(item.Name())) {
				return fmt.Errorf("%s %s", filepath.Join(folder, item.Name()), kind.problem)
			}
		}
	}
	return fmt.Errorf("%s: %w", folder, ErrNoWeights)
}

func hasPrefix(prefix string) func(string) bool {
	return func(name string) bool { return strings.HasPrefix(name, prefix) }
}

// hasExtension matches inner extensions too, as in model.ckpt.index or model.gguf.part.
func hasExtension(extensions ...string) func(string) bool {
	return func(name string) bool {
		return slices.ContainsFunc(strings.Split(name, ".")[1:], func(part string) bool {
			return slices.Contains(extensions, part)
		})
	}
}

func isWeightsFolder(name string) bool {
	return name == "onnx" || name == "original" || strings.HasPrefix(name, "checkpoint-")
}

// present reports whether path has a directory entry, be it a dangling link.
func present(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// checkRegular returns the size of a file, and refuses a pipe or device, which could block for ever.
func checkRegular(path string) (size int64, _ error) {
	switch info, err := os.Stat(path); {
	case errors.Is(err, os.ErrNotExist) && present(path):
		return 0, fmt.Errorf("%s is a link to a missing file; copy the model again with `cp -L`", path)
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular():
		return 0, fmt.Errorf("%s is not a regular file", path)
	default:
		return info.Size(), nil
	}
}
