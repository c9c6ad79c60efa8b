package cli

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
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
		Example: `  shoal train finetune.yml
  shoal train finetune.yml --learning-rate 1e-5 --gradient-checkpointing --output-dir out/second
  shoal train finetune.yml --ranks 4 --fsdp full_shard
  mpirun -n 16 shoal train finetune.yml --deepspeed zero3.json`,
	}
	profile := cmd.Flags().Bool("profile", false,
		"Print the time and speed of each op, and write a trace that Perfetto can open.")
	return readConfig(cmd, func(cfg *train.Config, options train.Options) error {
		options.Profile = *profile
		options.Control = new(train.Control)
		defer onSaveSignal(options.Control.Save)()
		defer context.AfterFunc(cmd.Context(), func() { // so a signal saves the run, and does not abandon it
			if signalOf(cmd.Context()) == os.Interrupt && isTerminal(cmd.ErrOrStderr()) {
				options.Notice("stopping; to quit at once without saving, press Ctrl-C again")
			}
			options.Control.Stop()
		})()
		if _, err := train.Run(context.WithoutCancel(cmd.Context()), cfg, options); err != nil {
			return jobError{err}
		}
		return nil
	})
}

func newPlan() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan CONFIG.yml",
		Short: "Forecast a run's steps, FLOPs and memory without reading or downloading weights",
		Example: `  shoal plan finetune.yml
  shoal plan finetune.yml --micro-batch-size 4 --json
  shoal plan finetune.yml --ranks 64 --memory 32GiB
  shoal plan finetune.yml --target h100 --ranks 8`,
	}
	cmd.Flags().Bool("json", false, "Print the forecast as a JSON object.")
	explain := cmd.Flags().Bool("explain", false, "Also print the compiled program.")
	var memory size
	cmd.Flags().Var(&memory, "memory",
		"List the ways to shard the run over --ranks that need at most this much memory per rank, such as 64GiB.")
	cards := engine.Targets()
	target := cmd.Flags().String("target", "", "Plan for this GPU, even if it is not installed: "+strings.Join(cards, ", ")+".")
	complete(cmd, "target", cards)
	return readConfig(cmd, func(cfg *train.Config, options train.Options) error {
		options.Target = strings.ToLower(*target)
		switch {
		case memory == 0:
			return plan(cmd, cfg, options, *explain)
		case *explain:
			return errors.New("--explain shows the program of one layout, but --memory lists many layouts; drop one of them")
		}
		choices, err := train.PlanLayouts(cmd.Context(), cfg, options, int64(memory))
		if err != nil {
			return err
		}
		return show(cmd, map[string]any{"layouts": choices}, console.Choices(choices, options.Ranks, int64(memory)))
	})
}

func plan(cmd *cobra.Command, cfg *train.Config, options train.Options, explain bool) error {
	forecast, err := train.Plan(cmd.Context(), cfg, options)
	if err != nil {
		return err
	}
	p := struct {
		train.Forecast
		Program string `json:"program,omitempty"`
	}{Forecast: forecast}
	if explain {
		p.Program = forecast.Explain()
	}
	return show(cmd, p, p.Program+"\n"+console.Plan(forecast))
}

// show prints a verb's result: the object if --json is given, and otherwise the text.
func show(cmd *cobra.Command, object any, text string) error {
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON { // only verbs that have the flag call this
		encoded, err := json.Marshal(object, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true),
			jsontext.EscapeForHTML(true))
		if err != nil {
			return err
		}
		text = string(encoded)
	}
	return say(cmd, "%s", strings.TrimSpace(text))
}

// remark prints on stderr. A failure is dropped, since there is nowhere else to say it.
func remark(cmd *cobra.Command, format string, args ...any) {
	_, _ = fmt.Fprintf(console.Escaping(cmd.ErrOrStderr()), format, args...)
}

// say prints a line of a verb's result.
func say(cmd *cobra.Command, format string, args ...any) error {
	_, err := fmt.Fprintf(console.Escaping(cmd.OutOrStdout()), format+"\n", args...)
	return err
}

func newInit() *cobra.Command {
	names := slices.Sorted(maps.Keys(starter.Examples))
	list := "Examples that `shoal init NAME` writes into the current folder:\n"
	for _, name := range names {
		list += fmt.Sprintf("\n  %-14s%s", name, starter.Examples[name])
	}
	return &cobra.Command{
		Use:       "init [NAME]",
		Short:     "Write an example config and its data into the current folder",
		Long:      list,
		Example:   "  shoal init finetune",
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: names,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return say(cmd, "%s", list)
			}
			paths, err := starter.Write(args[0], ".")
			if err != nil {
				return err
			}
			return say(cmd, "Wrote %s\nNext: shoal train %s.yml", strings.Join(paths, ", "), args[0])
		},
	}
}

func newVersion() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version, and the instruction set that the CPU kernels use",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			kernels, err := kernel.Chosen()
			if err != nil {
				return err
			}
			for _, message := range kernels.Warnings {
				remark(cmd, "warning: %s\n", message)
			}
			return say(cmd, "%s\nkernels: %v", version(), kernels.Level())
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
