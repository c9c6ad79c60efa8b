package export

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/format/gguf"
)

// Write replaces the GGUF file at path.
func Write(disk durable.Disk, path string, file *gguf.File) error {
	dir := filepath.Dir(path)
	if err := durable.MkdirAll(disk, dir); err != nil {
		return err
	}
	if free, err := host.FreeDisk(dir); err == nil && free < file.Size() {
		return fmt.Errorf("%s needs %s, but its disk has %s free; make room or choose another folder",
			path, units.Bytes(file.Size()), units.Bytes(free))
	}
	switch err := durable.ReplaceWith(disk, path, file.Write); {
	case errors.Is(err, gguf.ErrTooLarge):
		return fmt.Errorf("%w; export in bf16", err)
	case errors.Is(err, gguf.ErrNotFinite):
		return fmt.Errorf("%w; if training diverged, lower learning_rate", err)
	default:
		return err
	}
}
