package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shoal/shoal/train"
)

func newMergeLoRA() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "merge-lora CONFIG.yml",
		Short: "Add an adapter to its base model, and write the result to output_dir/merged",
		Long: "Add an adapter to its base model, and write the result to output_dir/merged.\n" +
			"The adapter is the one in lora_model_dir if that is set, and otherwise in output_dir.",
		Example: `  shoal merge-lora lora.yml
  shoal merge-lora lora.yml --lora-model-dir other/adapter`,
	}
	return readConfig(cmd, func(cfg *train.Config, options train.Options) error {
		dir, err := train.MergeLoRA(cmd.Context(), cfg, options)
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "The merged model is in", dir)
		}
		return err
	})
}
