package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/selfcheck"
)

// checkFlags are those of `shoal devices`.
type checkFlags struct {
	check     bool
	device    string
	only      string
	timeLimit time.Duration
	serve     bool // this is the check's child process
}

// withCheck adds --check to the verb that lists the devices.
func withCheck(cmd *cobra.Command) *cobra.Command {
	var f checkFlags
	flags := cmd.Flags()
	flags.BoolVar(&f.check, "check", false, "Compare a device's ops and training runs with the CPU's, in a few minutes.")
	flags.StringVar(&f.device, "device", "", "The device to check: cuda, rocm or xla:cpu. By default, the machine's GPUs.")
	flags.StringVar(&f.only, "only", "", "Check only the cases whose names match this regular expression.")
	flags.DurationVar(&f.timeLimit, "time-limit", 3*time.Minute, "Fail a case of the check that takes longer than this.")
	flags.BoolVar(&f.serve, "serve", false, "")
	flags.Lookup("serve").Hidden = true
	cmd.Example += "\n  shoal devices --check\n  shoal devices --check --device xla:cpu --only 'attention|lora'"

	list := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if f.check {
			return f.run(cmd)
		}
		for _, name := range []string{"device", "only", "time-limit", "serve"} {
			if flags.Changed(name) {
				return fmt.Errorf("--%s is a setting of the check; add --check, or drop it to list the devices", name)
			}
		}
		return list(cmd, args)
	}
	return cmd
}

func (f checkFlags) run(cmd *cobra.Command) error {
	if f.device == config.AutoDevice {
		f.device = ""
	}
	if f.serve {
		open := func() (selfcheck.Device, error) { return selfcheck.Open(f.device, selfcheck.MostDevices) }
		return selfcheck.Serve(cmd.InOrStdin(), cmd.OutOrStdout(), selfcheck.Cases(), open)
	}
	if f.timeLimit <= 0 {
		return errors.New("--time-limit: give a time above 0, such as 10m")
	}
	cases, err := selfcheck.Choose(selfcheck.Cases(), f.only)
	if err != nil {
		return fmt.Errorf("--only: %w", err)
	}
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("the check runs shoal again, but cannot find it: %w", err)
	}
	signal.Ignore(syscall.SIGPIPE) // so that the temporary folder is removed even if the report's reader has gone
	return selfcheck.Run(cmd.Context(), cmd.OutOrStdout(), cases, selfcheck.Options{
		Serve:     []string{self, cmd.Name(), "--check", "--serve", "--device=" + f.device},
		Version:   version(),
		Describe:  []string{self, cmd.Name()},
		TimeLimit: f.timeLimit,
	})
}
