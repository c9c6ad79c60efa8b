package durable

import (
	"os"
	"path/filepath"
)

// Exists reports whether dir has an entry of that name.
func Exists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}
