package cli

import (
	"fmt"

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
			if err := train.Dump(cmd.Context(), cfg, options, data, *dump); err != nil {
				return fmt.Errorf("--dump: %w", err)
			}
		}
		summary := cmd.OutOrStdout()
		if o, ok := summary.(*outlet); ok && o.isFile(*dump) { // it would be mixed with the rows, or written over them
			summary = cmd.ErrOrStderr()
		}
		return console.Data(summary, data, int(*samples))
	})
}
