package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/model/export"
	"github.com/shoal/shoal/train"
)

const checkpointHelp = "The folder of a checkpoint, adapter or model to use instead of the one in output_dir."

func newMergeLoRA() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "merge-lora CONFIG.yml",
		Short: "Merge an adapter into its base model, and write the result to output_dir/merged",
		Long: "Merge an adapter into its base model, and write the result to output_dir/merged.\n" +
			"The adapter is the one in output_dir. lora_model_dir selects another, unless training went on from it.",
		Example: `  shoal merge-lora lora.yml
  shoal merge-lora lora.yml --lora-model-dir other/adapter`,
	}
	return readConfig(cmd, func(cfg *train.Config, options train.Options) error {
		dir, err := train.MergeLoRA(cmd.Context(), cfg, options)
		if err != nil {
			return err
		}
		return say(cmd, "The merged model is in %s", dir)
	})
}

func newExport() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export CONFIG.yml",
		Short: "Write the tuned model as a GGUF for llama.cpp, with a Modelfile for Ollama",
		Long: "Write the tuned model as a GGUF for llama.cpp, with a Modelfile for Ollama beside it.\n" +
			"An adapter is merged in first. The file keeps the chat template and the stop tokens used in training.",
		Example: `  shoal export finetune.yml
  shoal export finetune.yml --quant q8_0 --out captain.gguf
  shoal export finetune.yml --checkpoint out/finetune/checkpoint-20`,
	}
	var which train.ExportOptions
	flags := cmd.Flags()
	flags.StringVar(&which.Quant, "quant", "f16",
		"The format of the weight matrices: "+strings.Join(export.QuantNames(), ", ")+".")
	flags.StringVar(&which.Path, "out", "", "The file to write; by default model-QUANT.gguf in output_dir, or CHECKPOINT-QUANT.gguf.")
	flags.BoolVar(&which.Model.Base, "base", false, "Export the base model instead of the tuned one.")
	flags.StringVar(&which.Model.Checkpoint, "checkpoint", "", checkpointHelp)
	complete(cmd, "quant", export.QuantNames())
	return readConfig(cmd, func(cfg *train.Config, options train.Options) error {
		e, err := train.Export(cmd.Context(), cfg, options, which)
		if err != nil {
			return err
		}
		if e.Modelfile == "" {
			return say(cmd, "Wrote %s (%s). Try it:\n  llama-cli -m %s", e.GGUF, units.Bytes(e.Bytes), shellWord(e.GGUF))
		}
		return say(cmd, "Wrote %s (%s) and %s. Try either of:\n  llama-cli -m %s\n  ollama create tuned -f %s && ollama run tuned",
			e.GGUF, units.Bytes(e.Bytes), e.Modelfile, shellWord(e.GGUF), shellWord(e.Modelfile))
	})
}

// shellWord quotes a path if a shell would not take it as it is.
func shellWord(path string) string {
	if !strings.ContainsAny(path, " \t\n!\"#$&'()*;<>?[]^`{|}~") {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
