package peft

import (
	"fmt"
	"path/filepath"

	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/format/pyjson"
)

// Base is the model that an adapter was made for, as far as its ConfigFile says.
type Base struct {
	Model    string `json:"base_model_name_or_path"`
	Revision string `json:"revision"`
}

// BaseOf returns that of the adapter in dir.
func BaseOf(dir string) (b Base, _ error) {
	path := filepath.Join(dir, ConfigFile)
	text, err := textfile.Read(path, maxConfigBytes)
	if err != nil {
		return b, err
	}
	if err := pyjson.Unmarshal(text, &b); err != nil {
		return b, fmt.Errorf("%s is not an adapter's config (%w); restore the file", path, err)
	}
	return b, nil
}
