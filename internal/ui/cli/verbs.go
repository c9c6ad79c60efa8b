package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/config/starter"
	"github.com/shoal/shoal/internal/ui/console"
	"github.com/shoal/shoal/train"
)

const trainVerb = "train"

func newTrain() *cobra.Command {
	cmd := &cobra.Command{
		Use:   trainVerb + " CONFIG.yml",
		Short: "Train a model, and write it with its logs to output_dir",
		Long:  "Train a model, and write it with its logs to output_dir.",
		Example: `  shoal train finetune.yml
  shoal train finetune.yml --learning-rate 1e-5 --gradient-checkpointing --output-dir out/second
  shoal train finetune.yml --ranks 4 --fsdp full_shard
  mpirun -n 16 shoal train finetune.yml --deepspeed zero3.json`,
	}
	profile := cmd.Flags().Bool("profile", false, "Print the time and speed of each op, and write a trace for Perfetto.")
	return readConfig(cmd, func(cfg *train.Config, options train.Options) error {
		options.Profile = *profile
		options.Control = new(train.Control)
		defer onSaveSignal(options.Control.Save)()
		defer context.AfterFunc(cmd.Context(), options.Control.Stop)() // so a signal saves the run, and does not abandon it
		if _, err := train.Run(context.WithoutCancel(cmd.Context()), cfg, options); err != nil {
			return jobError{err}
		}
		return nil
	})
}

func newPlan() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan CONFIG.yml",
		Short: "Forecast a run's steps, FLOPs and memory without reading weights",
		Long:  "Forecast a run's steps, FLOPs and memory without reading or downloading weights.",
		Example: `  shoal plan finetune.yml
  shoal plan finetune.yml --micro-batch-size 4 --json
  shoal plan finetune.yml --ranks 64 --memory 32GiB
  shoal plan finetune.yml --target h100 --ranks 8`,
	}
	asJSON := cmd.Flags().Bool("json", false, "Print the forecast as a JSON object.")
	explain := cmd.Flags().Bool("explain", false, "Print the compiled program too.")
	var memory size
	cmd.Flags().Var(&memory, "memory", "List instead the layouts of --ranks that fit in this much a rank, such as 64GiB.")
	cards := engine.Targets()
	target := cmd.Flags().String("target", "", "Plan for a GPU that this machine need not have: "+strings.Join(cards, ", ")+".")
	// It fails only for a flag that is missing, or has its completions already.
	_ = cmd.RegisterFlagCompletionFunc("target", cobra.FixedCompletions(cards, cobra.ShellCompDirectiveNoFileComp))
	return readConfig(cmd, func(cfg *train.Config, options train.Options) error {
		options.Target = strings.ToLower(*target)
		var result output
		var err error
		switch {
		case memory == 0:
			result, err = plan(cmd.Context(), cfg, options, *explain)
		case *explain:
			err = errors.New("--explain shows one program, but --memory lists many; drop one of them")
		default:
			result, err = listLayouts(cmd.Context(), cfg, options, int64(memory))
		}
		if err != nil {
			return err
		}
		return result.write(cmd.OutOrStdout(), *asJSON)
	})
}

func plan(ctx context.Context, cfg *train.Config, options train.Options, explain bool) (output, error) {
	forecast, err := train.Plan(ctx, cfg, options)
	if err != nil {
		return output{}, err
	}
	p := struct {
		train.Forecast
		Program string `json:"program,omitempty"`
	}{Forecast: forecast}
	if explain {
		p.Program = forecast.Explain()
	}
	return output{p, p.Program + "\n" + console.Plan(forecast)}, nil
}

func listLayouts(ctx context.Context, cfg *train.Config, options train.Options, bytes int64) (output, error) {
	choices, err := train.PlanLayouts(ctx, cfg, options, bytes)
	if err != nil {
		return output{}, err
	}
	return output{map[string]any{"layouts": choices}, console.Choices(choices, options.Ranks, bytes)}, nil
}

// output is a verb's result, for a program and for a person.
type output struct {
	object any
	text   string
}

func (o output) write(w io.Writer, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(o.object)
	}
	_, err := fmt.Fprintln(w, strings.TrimSpace(o.text))
	return err
}

func newInit() *cobra.Command {
	var names []string
	list := "Examples that `shoal init NAME` writes into the current folder:\n"
	for _, example := range starter.List() {
		names = append(names, example.Name)
		list += fmt.Sprintf("\n  %-14s%s", example.Name, example.Description)
	}
	return &cobra.Command{
		Use:       "init [NAME]",
		Short:     "Write an example config and its data into the current folder",
		Long:      list,
		Example:   "  shoal init finetune",
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: names,
		RunE: func(cmd *cobra.Command, args []string) error {
			text := list
			if len(args) == 1 {
				paths, err := starter.Write(args[0], ".")
				if err != nil {
					return err
				}
				text = fmt.Sprintf("Wrote %s\nNext: shoal train %s.yml", strings.Join(paths, ", "), args[0])
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), text)
			return err
		},
	}
}

func newVersion() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version and the kernels in use",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			kernels, err := kernel.Chosen()
			if err != nil {
				return err
			}
			for _, message := range kernels.Warnings {
				_, _ = fmt.Fprintln(cmd.ErrOrStderr(), "warning:", message) // there is nowhere else to say it
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\nkernels: %v\n", version(), kernels.Level())
			return err
		},
	}
}

// release is set by the linker, for a binary whose version is not that of its commit.
var release string

// version describes the binary. The Go tool stamps it with the module's tag or commit.
func version() string {
	stamped := ""
	if info, ok := debug.ReadBuildInfo(); ok {
		stamped = info.Main.Version
	}
	return fmt.Sprintf("shoal %s %s %s/%s", cmp.Or(release, stamped, "(devel)"),
		runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
