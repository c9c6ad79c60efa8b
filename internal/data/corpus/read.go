package corpus

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/format/table"
)

func (f *file) read(ctx context.Context, columns []string, visit func(Record) bool) error {
	if f.lines != nil {
		return f.readLines(ctx, visit)
	}
	if f.passOver != nil && len(columns) > 0 {
		if cause := f.lacks(ctx, columns); cause != nil && ctx.Err() == nil {
			f.passOver(fmt.Sprintf("left out %v", cause))
			return nil
		}
	}
	return f.readRows(ctx, columns, visit)
}

// lacks returns why a file's first row has none of the columns, or nil if it has one.
func (f *file) lacks(ctx context.Context, columns []string) error {
	if f.format == table.Text && slices.Contains(columns, "text") {
		return nil // Whatever is wrong with it is an error.
	}
	found := false
	err := f.readRows(ctx, columns, func(r Record) bool {
		var row map[string]jsontext.Value
		_ = json.Unmarshal(r.JSON, &row, jsontext.AllowDuplicateNames(true)) // It is known to be an object.
		for name := range row {
			isThis := func(column string) bool { return strings.EqualFold(strings.TrimSpace(name), column) }
			found = found || slices.ContainsFunc(columns, isThis)
		}
		return false
	})
	switch {
	case found:
		return nil
	case err == nil, errors.Is(err, errStopped):
		return fmt.Errorf("%s, which has no column %s", f.name, some(columns))
	}
	return err
}

func (f *file) readRows(ctx context.Context, columns []string, visit func(Record) bool) error {
	input, err := f.open(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", f.name, err)
	}
	defer input.close()
	options := table.Options{Size: input.size, Format: f.format, Columns: columns, Dialect: f.dialect}
	reader, err := table.NewReader(input, options)
	for err == nil {
		r := Record{Place: Place{file: f.name, unit: reader.Unit}}
		r.JSON, r.Place.position, err = reader.Next()
		if err == nil && !visit(r) {
			err = errStopped
		}
	}
	if changed := f.checkUnchanged(); changed != nil {
		err = changed
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return fmt.Errorf("%s: %w", f.name, err)
}
