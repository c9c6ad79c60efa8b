package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/ui/console"
	"github.com/shoal/shoal/train"
)

func newEvaluate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "evaluate CONFIG.yml",
		Short: "Compare the base and the tuned model on the held-out rows",
		Long: "Print the loss, perplexity and token accuracy of the base and the tuned model, on the validation rows\n" +
			"and on each of test_datasets. Each model also answers those rows, and is scored by exact match or by\n" +
			"eval_reward_funcs. The answers go to output_dir, and some of them into the run's report.",
		Example: `  shoal evaluate finetune.yml
  shoal evaluate finetune.yml --eval-reward-funcs number_match --eval-generate-rows 0
  shoal evaluate finetune.yml --checkpoint out/finetune/checkpoint-20 --json
  shoal evaluate finetune.yml --base --test-datasets '[{path: other.jsonl, type: alpaca}]'`,
	}
	which := train.EvaluateOptions{Save: true}
	cmd.Flags().BoolVar(&which.Model.Base, "base", false, "Measure only the base model.")
	cmd.Flags().StringVar(&which.Model.Checkpoint, "checkpoint", "", checkpointHelp)
	cmd.Flags().BoolVar(&which.Training, "training-rows", false, "Also measure the training rows.")
	cmd.Flags().BoolVar(&which.SkipAnswers, "no-answers", false, "Measure only the loss, and generate no answers.")
	cmd.Flags().StringVar(&which.AnswersFile, "answers", "", "The file for the answers; by default answers.jsonl in output_dir.")
	asJSON := cmd.Flags().Bool("json", false, "Print the figures as a JSON object.")
	return readConfig(cmd, func(cfg *train.Config, options train.Options) error {
		screen := console.New(cmd.OutOrStdout(), cmd.ErrOrStderr())
		defer screen.Close()
		options.Callbacks, which.Progress = screen.Callbacks(), screen.Evaluating
		sets, err := train.Evaluate(cmd.Context(), cfg, options, which)
		if err != nil {
			return err
		}
		for _, set := range sets {
			if *asJSON && (!arith.IsFinite(set.Base.Perplexity) || set.Tuned != nil && !arith.IsFinite(set.Tuned.Perplexity)) {
				return fmt.Errorf("a result is NaN or infinite, which JSON cannot hold; if training diverged, lower learning_rate\n%s",
					console.Scores(sets))
			}
		}
		return show(cmd, map[string]any{"sets": sets}, console.Scores(sets))
	})
}
