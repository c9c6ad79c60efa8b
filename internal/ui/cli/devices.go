package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/backend/xla"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/units"
)

func newDevices() *cobra.Command {
	return withCheck(&cobra.Command{
		Use:     "devices",
		Short:   "List the values of the key device, with what each finds or lacks, or check one",
		Example: "  shoal devices\n  " + xla.PluginVariable + "=/opt/xla_cuda_plugin.so shoal devices",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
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
			best, _ := engine.BestDevice() // the line for cuda has the reason
			line("auto", "means %v", best)
			_, err = fmt.Fprint(cmd.OutOrStdout(), b.String())
			return err
		},
	})
}
