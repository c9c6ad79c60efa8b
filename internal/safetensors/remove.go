package safetensors

import "github.com/shoal/shoal/internal/durable"

// RemoveModel removes the weights of the model in folder, if it holds one: ModelFile, or the shards and IndexFile.
func RemoveModel(folder string) error {
	return (&Writer{disk: durable.OS{}, folder: folder}).removeOldModel()
}
