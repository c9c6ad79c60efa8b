package cli

import (
	"bufio"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/shoal/shoal/internal/ui/console"
	"github.com/shoal/shoal/train"
)

func newPreprocess() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "preprocess CONFIG.yml",
		Short: "Tokenize and cache the data, and show which tokens a run would train on",
		Long: "Tokenize and cache the data, and show which tokens a run would train on. It needs no weights.\n" +
			"The flags about batches and ranks only decide how much of a pretraining_dataset is read.",
		Example: `  shoal preprocess finetune.yml
  shoal preprocess finetune.yml --samples 10 --dump rows.jsonl`,
	}
	samples := cmd.Flags().Uint16("samples", 3, "The number of rows to show.")
	dump := cmd.Flags().String("dump", "", "Write each row's input_ids and labels to this file, as a line of JSON.")
	return readConfig(cmd, func(cfg *train.Config, options train.Options) error {
		data, err := train.Preprocess(cmd.Context(), cfg, options)
		if err != nil {
			return err
		}
		if *dump != "" {
			if err := dumpRows(cmd.Context(), *dump, data); err != nil {
				return fmt.Errorf("--dump: %w", err)
			}
		}
		return console.Data(cmd.OutOrStdout(), data, int(*samples))
	})
}

// dumpRows writes the training rows, and then the others with the name of their split.
func dumpRows(ctx context.Context, path string, data *train.Data) (err error) {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(file)
	defer func() { err = errors.Join(err, w.Flush(), file.Close()) }()
	var row struct {
		IDs    []int32 `json:"input_ids"`
		Labels []int32 `json:"labels"`
		Split  string  `json:"split,omitempty"`
	}
	encoder := jsontext.NewEncoder(w, jsontext.AllowInvalidUTF8(true), jsontext.EscapeForHTML(true))
	for i, split := range data.Splits {
		if i > 0 {
			row.Split = split.Name
		}
		for r := range split.Rows {
			row.IDs, row.Labels = split.Row(r)
			if err := errors.Join(ctx.Err(), json.MarshalEncode(encoder, row)); err != nil {
				return err
			}
		}
	}
	return nil
}
