// Package cli is shoal's command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/shoal/shoal/internal/base/suggest"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/train"
)

// The exit statuses of a command that fails.
const (
	exitError       = 1
	exitInterrupted = 130 // as a shell reports Ctrl-C
)

const xlaLogLevel = "TF_CPP_MIN_LOG_LEVEL"

// Main runs the command that args spell, and returns its exit status. A first Ctrl-C or SIGTERM stops the command
// in good order, and a second ends the process at once.
func Main(args []string, stdout, stderr io.Writer) int {
	ctx, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer restoreSignals()
	context.AfterFunc(ctx, restoreSignals)

	if _, set := os.LookupEnv(xlaLogLevel); !set {
		_ = os.Setenv(xlaLogLevel, "1") // warnings and errors; without it, XLA is only more talkative
	}

	root := newRoot()
	root.SetArgs(completeSwitches(args))
	root.SetOut(stdout)
	root.SetErr(stderr)
	verb, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if _, joined := errors.AsType[jobError](err); !joined && verb.Name() == trainVerb {
		err = failTogether(ctx, err)
	}
	message, status := explain(err)
	if !errors.Is(err, comm.ErrReportedElsewhere) {
		_, _ = fmt.Fprintln(stderr, "error:", message) // there is nowhere else to say it
	}
	return status
}

// A jobError comes from a run whose ranks have already settled which of them reports it.
type jobError struct{ error }

func (e jobError) Unwrap() error { return e.error }

// failTogether joins the job of mpirun or srun, if there is one, only to end it with an error met on the way there.
// So a mistake in the flags or the config is printed once, and ranks that did not meet it do not wait for this one.
func failTogether(ctx context.Context, err error) error {
	return comm.Launch(ctx, comm.Options{}, func(context.Context, *comm.Rank) error { return err })
}

// explain returns an error's text in the terms of the command line, and the exit status that goes with it.
func explain(err error) (message string, status int) {
	message = err.Error()
	switch {
	case errors.Is(err, train.ErrStopped):
		return message, exitInterrupted
	case errors.Is(err, context.Canceled):
		return strings.Replace(message, context.Canceled.Error(), "interrupted", 1), exitInterrupted
	case errors.Is(err, hub.ErrUnreachable):
		message += "\n`shoal init from-scratch` writes an example that needs no download"
	}
	return message, exitError
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "shoal",
		Short: "Fine-tune and train language models from an axolotl config",
		Example: `  shoal init finetune          # write an example config and its data here
  shoal plan finetune.yml      # see the steps and the memory that the run needs
  shoal train finetune.yml
  shoal inference finetune.yml # chat with the result
  shoal export finetune.yml    # write it for llama.cpp and Ollama`,
		Version:       version(),
		Args:          refuseUnknownVerb,
		RunE:          func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newTrain(), newPlan(), newPreprocess(), newEvaluate(), newInference(), newMergeLoRA(), newExport(),
		newInit(), newDevices(), newVersion())
	root.SetVersionTemplate("{{.Version}}\n")
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages ", ".FlagUsagesWrapped 110 "))
	root.SetFlagErrorFunc(explainFlagError)
	return root
}

func refuseUnknownVerb(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var verbs []string
	for _, cmd := range root.Commands() {
		verbs = append(verbs, cmd.Name())
	}
	return unknown(root, "command", args[0], verbs)
}

func explainFlagError(cmd *cobra.Command, err error) error {
	missing, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || missing.GetSpecifiedShortnames() != "" {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	}
	var flags []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { flags = append(flags, "--"+f.Name) })
	return unknown(cmd, "flag", "--"+missing.GetSpecifiedName(), flags)
}

// unknown returns the error for a word that cmd does not know, with the nearest that it does.
func unknown(cmd *cobra.Command, kind, word string, known []string) error {
	hint := suggest.Hint(word, known)
	if hint == "" {
		hint = fmt.Sprintf("; see `%s --help`", cmd.CommandPath())
	}
	return fmt.Errorf("unknown %s %q%s", kind, word, hint)
}
