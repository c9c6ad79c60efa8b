package host

import (
	"os"
	"strings"
)

// Affinity names the CPUs that the process may run on, such as "0-7,16". It is empty if the system does not say.
func Affinity() string {
	status, _ := os.ReadFile("/proc/self/status") // only Linux has it
	_, rest, _ := strings.Cut(string(status), "\nCpus_allowed_list:")
	list, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(list)
}
