package train

import (
	"bufio"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"os"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/run/outdir"
)

// Dump writes the input_ids and labels of each row as a line of JSON: the training rows, and then the others with the
// name of their split. A pair also has rejected_ids and rejected_labels, and a row with [Split.Values] has values. A
// prompt has expected and columns, as in [Split.ForRewards]. It replaces no file but an earlier dump, and none that cfg
// reads. The path may also be a pipe.
func Dump(ctx context.Context, cfg *Config, options Options, data *Data, path string) (err error) {
	at := site.Alone(1)
	at.Warning = func(message string) { tell(options.Warning, message) }
	dump := outdir.New(at, cfg.settings).Dump(path)
	if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
		if err := dump.Check(); err != nil {
			return err
		}
		defer dump.Record()
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(writeRows(ctx, file, data), file.Close())
}

func writeRows(ctx context.Context, file io.Writer, data *Data) error {
	var row struct {
		IDs            []int32            `json:"input_ids"`
		Labels         []int32            `json:"labels"`
		RejectedIDs    []int32            `json:"rejected_ids,omitempty"`
		RejectedLabels []int32            `json:"rejected_labels,omitempty"`
		Values         map[string]float64 `json:"values,omitempty"`
		Expected       string             `json:"expected,omitempty"`
		Columns        jsontext.Value     `json:"columns,omitzero"`
		Split          string             `json:"split,omitempty"`
	}
	w := bufio.NewWriter(file)
	encoder := jsontext.NewEncoder(w, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), jsontext.EscapeForHTML(true))
	for i, split := range data.Splits {
		if i > 0 {
			row.Split = split.Name
		}
		for r := range split.Rows {
			row.IDs, row.Labels = split.Row(r)
			row.RejectedIDs, row.RejectedLabels = split.Rejected(r)
			row.Values = split.Values(r)
			row.Expected, row.Columns = split.ForRewards(r)
			if err := errors.Join(ctx.Err(), json.MarshalEncode(encoder, row, json.Deterministic(true))); err != nil {
				return err
			}
		}
	}
	return w.Flush()
}
