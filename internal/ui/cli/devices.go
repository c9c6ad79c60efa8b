package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/backend/xla"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/selfcheck"
	"github.com/shoal/shoal/internal/ui/console"
)

// checkFlags are the settings of `shoal devices --check`.
type checkFlags struct {
	device    string
	only      string
	timeLimit time.Duration
	serve     bool // this is the check's child process
}

func newDevices() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "devices",
		Short: "List the devices that shoal can run on here, or check that one computes correctly",
		Example: `  shoal devices
  ` + xla.PluginVariable + `=/opt/xla_cuda_plugin.so shoal devices
  shoal devices --check
  shoal devices --check --device xla:cpu --only 'attention|lora'`,
		Args: cobra.NoArgs,
	}
	var f checkFlags
	flags := cmd.Flags()
	check := flags.Bool("check", false, "Run ops and short training runs on a device, and compare the results with the CPU's.")
	flags.StringVar(&f.device, "device", "", "The device to check: cuda, rocm or xla:cpu. By default, the machine's GPUs.")
	flags.StringVar(&f.only, "only", "", "Check only the cases whose names match this regular expression.")
	flags.DurationVar(&f.timeLimit, "time-limit", 3*time.Minute, "Fail a case of the check that takes longer than this.")
	flags.BoolVar(&f.serve, "serve", false, "")
	flags.Lookup("serve").Hidden = true
	cmd.RunE = func(*cobra.Command, []string) error {
		if *check {
			return f.run(cmd)
		}
		for _, name := range []string{"device", "only", "time-limit", "serve"} {
			if flags.Changed(name) {
				return fmt.Errorf("--%s is a setting of the check; add --check, or drop it to list the devices", name)
			}
		}
		return listDevices(cmd)
	}
	return cmd
}

func listDevices(cmd *cobra.Command) error {
	kernels, err := kernel.Chosen()
	if err != nil {
		return err
	}
	var b strings.Builder
	line := func(name, format string, args ...any) {
		fmt.Fprintf(&b, "%-9s%s\n", name, fmt.Sprintf(format, args...))
	}
	line("cpu", "cores: %d, kernels: %v", host.Cores(), kernels.Level())
	for _, name := range xla.Names() {
		d, err := xla.Open(name, xla.Options{})
		if err != nil {
			line(name, "not available: %v", err)
			continue
		}
		line(name, "%s", d.Plugin)
		line("", "PJRT %s, %s", d.Version(), d.Versions)
		if d.Crowding != "" {
			line("", "%s", d.Crowding)
		}
		for i, unit := range d.Units() {
			if unit.Memory > 0 {
				line("", "%d: %s, compute capability %s, %s for XLA",
					i, unit.Kind, unit.Capability, units.Bytes(unit.Memory))
			}
		}
	}
	best, _ := engine.DeviceOptions{}.OpenBest() // the line for cuda has the reason
	line("auto", "means %v", best)
	return say(cmd, "%s", strings.TrimSpace(b.String()))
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
	return selfcheck.Run(cmd.Context(), console.Escaping(cmd.OutOrStdout()), cases, selfcheck.Options{
		Serve:     []string{self, cmd.Name(), "--check", "--serve", "--device=" + f.device},
		Version:   version(),
		Describe:  []string{self, cmd.Name()},
		TimeLimit: f.timeLimit,
	})
}
