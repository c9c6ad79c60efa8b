package feed

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"

	"github.com/shoal/shoal/internal/base/python"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/corpus"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/model/assemble"
)

// A batch for Python ends with this many records or bytes, so that memory does not grow with the data.
const (
	batchRecords = 256
	batchBytes   = 4 << 20
)

// transformed is [Sources] with each data set's Python function.
func transformed(c *config.Config, m *assemble.Model, datasets []config.Dataset) []dataset.Source {
	sources := Sources(datasets)
	for i, ds := range datasets {
		if ds.Transform == "" {
			continue
		}
		t := transform{c, python.Transform{Function: ds.Transform, Index: i, TokenizerDir: m.TokenizerDir, Template: m.Vocab.ChatTemplate()}}
		sources[i].Transform = func(ctx context.Context, records dataset.Records) dataset.Records {
			return func(yield func(corpus.Record, error) bool) {
				if err := t.run(ctx, records, yield); err != nil && !errors.Is(err, errUnwanted) {
					yield(corpus.Record{}, err)
				}
			}
		}
	}
	return sources
}

var errUnwanted = errors.New("no more records are wanted")

type transform struct {
	config *config.Config
	python.Transform
}

// run has a child that lasts for one pass over the records.
func (t transform) run(ctx context.Context, records dataset.Records, yield func(corpus.Record, error) bool) error {
	child, err := python.Start(ctx, t.config.Python())
	if err != nil {
		return fmt.Errorf("the transform %s: %w", t.Function, err)
	}
	defer child.Close()
	t.Config, err = t.config.JSON()
	if err == nil {
		err = child.OpenTransform(ctx, t.Transform)
	}
	if err != nil {
		return fmt.Errorf("the transform %s: %w", t.Function, err)
	}
	var batch []corpus.Record
	size := 0
	for r, err := range records {
		if err != nil {
			return err
		}
		batch, size = append(batch, corpus.Record{JSON: bytes.Clone(r.JSON), Place: r.Place}), size+len(r.JSON)
		if len(batch) < batchRecords && size < batchBytes {
			continue
		}
		if err := t.apply(ctx, child, batch, yield); err != nil {
			return err
		}
		batch, size = batch[:0], 0
	}
	return t.apply(ctx, child, batch, yield)
}

func (t transform) apply(ctx context.Context, child *python.Process, batch []corpus.Record, yield func(corpus.Record, error) bool) error {
	if len(batch) == 0 {
		return nil
	}
	rows := make([]jsontext.Value, len(batch))
	for i, r := range batch {
		rows[i] = r.JSON
	}
	rows, err := child.Transform(ctx, rows)
	if failure, ok := errors.AsType[*python.Error](err); ok && failure.Row != nil && uint(*failure.Row) < uint(len(batch)) {
		return fmt.Errorf("%v: the transform %s: %w", batch[*failure.Row].Place, t.Function, err)
	} else if err != nil {
		return fmt.Errorf("%v, or a row soon after: the transform %s: %w", batch[0].Place, t.Function, err)
	}
	for i, r := range batch {
		if !yield(corpus.Record{JSON: rows[i], Place: r.Place}, nil) {
			return errUnwanted
		}
	}
	return nil
}
