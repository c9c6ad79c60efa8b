package corpus

import (
	"bytes"
	"context"
	"errors"
)

// inMemory returns the spec's Lines as one file, which answers to any split.
func (f finder) inMemory() (catalogue, error) {
	if len(f.DataFiles) > 0 || f.Name != "" || f.Revision != "" || f.Format != "" {
		return nil, errors.New("its rows are in memory, so data_files, ds_type, name and revision cannot apply; remove them")
	}
	return named([]*file{{name: f.Path, lines: f.Lines}}), nil
}

func (f *file) readLines(ctx context.Context, visit func(Record) bool) error {
	row := 0
	for line := range bytes.Lines(f.lines) {
		if err := ctx.Err(); err != nil {
			return err
		}
		row++
		if !visit(Record{bytes.TrimSpace(line), Place{f.name, "row", row}}) {
			return errStopped
		}
	}
	return nil
}
