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
	"github.com/shoal/shoal/internal/ui/console"
	"github.com/shoal/shoal/train"
)

// The exit statuses of a command that fails.
const (
	exitError       = 1
	exitInterrupted = 130 // after any signal, as a shell reports Ctrl-C
	exitReaderLeft  = 141 // as a shell reports SIGPIPE
)

const xlaLogLevel = "TF_CPP_MIN_LOG_LEVEL"

// Main runs the command that args spell, and returns its exit status. It takes over the process's signals for good:
// they stop the command in good order, and a second Ctrl-C ends the process at once.
func Main(args []string, stdout, stderr io.Writer) int {
	if _, set := os.LookupEnv(xlaLogLevel); !set {
		_ = os.Setenv(xlaLogLevel, "1") // warnings and errors; without it, XLA is only more talkative
	}

	root, args := newRoot(), completeSwitches(args)
	verb, _, _ := root.Find(args) // a mistake is reported below
	training := verb.Name() == trainVerb
	ctx := untilSignal(training)
	lasting := training || verb.Name() == serveVerb // It goes on whatever becomes of its output's reader.
	if lasting {
		signal.Ignore(syscall.SIGPIPE)
	}
	results := &outlet{ctx: ctx, to: stdout, ofRun: lasting}
	remarks := &outlet{ctx: ctx, to: stderr, ofRun: lasting}
	root.SetArgs(args)
	root.SetOut(results)
	root.SetErr(remarks)

	err := root.ExecuteContext(ctx)
	if _, joined := errors.AsType[jobError](err); err != nil && training && !joined {
		err = failTogether(ctx, err)
	}
	status := report(ctx, console.Escaping(remarks), err)
	_ = results.flush() // only a run leaves a backlog, and its status does not depend on that
	_ = remarks.flush()
	return status
}

// report prints a command's error, if this process has one to print, and returns the exit status.
func report(ctx context.Context, stderr io.Writer, err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReaderLeft):
		return exitReaderLeft
	}
	message, status := explain(err)
	if errors.Is(err, comm.ErrReportedElsewhere) {
		return status
	}
	note := ""
	if s := signalOf(ctx); s != nil && s != os.Interrupt {
		note = fmt.Sprintf("note: received signal %d (%[1]v)\n", s)
	}
	_, _ = fmt.Fprintf(stderr, "%serror: %s\n", note, message) // there is nowhere else to say it
	return status
}

// A jobError comes from a run whose ranks have already settled which of them reports it.
type jobError struct{ error }

func (e jobError) Unwrap() error { return e.error }

// failTogether joins the job of mpirun or srun, if there is one, only to end it with an error met on the way there.
// So a mistake in the flags or the config is printed once, and ranks that did not meet it do not wait for this one.
func failTogether(ctx context.Context, err error) error {
	return comm.Launch(ctx, comm.Options{GiveUp: ctx.Done()}, func(context.Context, *comm.Rank) error { return err })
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
  shoal serve finetune.yml     # offer it through OpenAI's API
  shoal export finetune.yml    # write it for llama.cpp and Ollama`,
		Version:       version(),
		Args:          refuseUnknownVerb,
		RunE:          func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newTrain(), newPlan(), newPreprocess(), newEvaluate(), newInference(), newServe(), newMergeLoRA(),
		newExport(), newInit(), newDevices(), newVersion())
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
