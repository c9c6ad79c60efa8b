package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/ui/console"
	"github.com/shoal/shoal/train"
)

// configAction is the work of a verb that reads a config. The options report to the console.
type configAction func(cfg *train.Config, options train.Options) error

// A source is a verb's argument, with the keys that its flags set.
type source struct {
	name      string
	overrides map[string]string
}

// readConfig makes cmd a verb of the form `shoal VERB CONFIG.yml`, with a flag for every key of the config.
func readConfig(cmd *cobra.Command, action configAction) *cobra.Command {
	cmd.ValidArgsFunction = cobra.FixedCompletions([]string{"yml", "yaml"}, cobra.ShellCompDirectiveFilterFileExt)
	return readSource(cmd, "config", func(file source, options train.Options) error {
		cfg, err := train.LoadConfig(file.name, file.overrides)
		if err != nil {
			return err
		}
		return action(cfg, options)
	})
}

// readModel is readConfig for a verb that takes a model's name too.
func readModel(cmd *cobra.Command, action func(source, train.Options) error) *cobra.Command {
	return readSource(cmd, "config or model", action)
}

func readSource(cmd *cobra.Command, kind string, action func(source, train.Options) error) *cobra.Command {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(dashed(name))
	})
	ranks := flags.Int("ranks", 1, "The number of ranks (parallel workers) in the run. Leave it out under mpirun or srun.")
	threads := flags.Int("threads", 0, "The number of threads for each rank. By default, all available cores are used.")
	for _, name := range []string{"ranks", "threads"} {
		flags.Lookup(name).Hidden = !isRelevant(cmd, name)
	}
	overrides := map[string]string{}
	for _, key := range config.Keys() {
		for _, name := range spellings(key) {
			flag := flags.VarPF(override{key, overrides}, name, "", key.Doc)
			flag.Hidden = key.Class != config.Honoured || name != key.Name || !isRelevant(cmd, name)
		}
		if words := key.Words(); len(words) > 0 {
			complete(cmd, key.Name, words)
		}
	}
	cmd.Long = cmp.Or(cmd.Long, cmd.Short+".") + "\n\n" + flagsHelp
	cmd.SetUsageFunc(printUsage)
	cmd.Args = func(cmd *cobra.Command, args []string) error { return wantOne(cmd, kind, args) }
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *ranks < 1 {
			return fmt.Errorf("--ranks: %d is not 1 or more", *ranks)
		}
		if *threads < 0 || *threads > engine.MaxThreads {
			return fmt.Errorf("--threads: %d is not between 1 and %d, or 0 for every core", *threads, engine.MaxThreads)
		}
		screen := console.New(cmd.OutOrStdout(), cmd.ErrOrStderr())
		defer screen.Close()
		return action(source{args[0], overrides}, train.Options{Ranks: *ranks, Threads: *threads, Callbacks: screen.Callbacks()})
	}
	return cmd
}

const flagsHelp = `Every key of the config is also a flag, which replaces the value in the file. Those listed below are the
ones that affect this command. A flag's value is YAML, and an empty value unsets the key. A boolean flag
alone, such as --bf16, means true; write --bf16 false to switch it off.`

// complete has the shell offer words as the values of a flag.
func complete(cmd *cobra.Command, flag string, words []string) {
	// It fails only for a flag that is missing, or has its completions already.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

func wantOne(cmd *cobra.Command, kind string, args []string) error {
	switch len(args) {
	case 0:
		return fmt.Errorf("name a %s, as in `%s config.yml`; `shoal init` lists examples", kind, cmd.CommandPath())
	case 1:
		return nil
	}
	return fmt.Errorf("expected one %s, but got %q; settings are flags, such as --learning-rate 1e-5", kind, args)
}

// override is the flag of a config key. Package config parses and checks its text.
type override struct {
	key   config.Key
	texts map[string]string
}

func (o override) String() string { return o.texts[o.key.Name] }
func (o override) Type() string   { return o.key.Type }

func (o override) Set(text string) error {
	o.texts[o.key.Name] = text
	return nil
}

func spellings(key config.Key) []string { return append([]string{key.Name}, key.Aliases...) }

func dashed(name string) string { return strings.ReplaceAll(name, "_", "-") }

// completeSwitches adds "=true" to each switch that has no value, so that both `--bf16` and `--bf16 false` work.
// A pflag.Flag can take only one of the two forms.
func completeSwitches(args []string) []string {
	switches := map[string]bool{}
	for _, key := range config.Keys() {
		for _, name := range spellings(key) {
			switches["--"+dashed(name)] = key.Type == "bool"
		}
	}
	args = slices.Clone(args)
	for i, arg := range args {
		if switches[dashed(arg)] && (i+1 == len(args) || !isSwitchValue(args[i+1])) {
			args[i] += "=true"
		}
	}
	return args
}

// isSwitchValue reports whether arg is a plain word, and so neither a flag nor the path of a config.
func isSwitchValue(arg string) bool {
	return !strings.HasPrefix(arg, "-") && !strings.ContainsAny(arg, "./"+string(filepath.Separator))
}
