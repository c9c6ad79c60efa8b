package mpitest

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoal/shoal/internal/base/tooltest"
)

// The two hosts have addresses reserved for documentation, and a route to nothing but each other.
const firstHost, secondHost = "192.0.2.1", "192.0.2.2"

// remoteShell stands in for ssh: it runs a command in a host's network namespace, under that host's name.
const remoteShell = `#!/bin/sh
host=$1
shift
exec ip netns exec %s$host unshare --uts sh -c "hostname $host; $*"
`

// TwoHosts returns the command line that runs a program as two ranks on two hosts, which talk only by TCP. The hosts
// are network namespaces joined by a veth pair, and last until the test ends. It takes Linux and root.
func (m MPI) TwoHosts(t testing.TB, program ...string) []string {
	t.Helper()
	launcher := m.launcher(t)
	prefix := makeHosts(t)
	shell := filepath.Join(t.TempDir(), "remote-shell")
	if err := os.WriteFile(shell, fmt.Appendf(nil, remoteShell, prefix), 0o700); err != nil {
		t.Fatal(err)
	}
	hosts := firstHost + "," + secondHost
	flags := []string{"-launcher", "rsh", "-launcher-exec", shell, "-hosts", hosts, "-iface", "eth0",
		"-genv", "UCX_TLS", "self,tcp", "-genv", "UCX_NET_DEVICES", "eth0"}
	if m == OpenMPI {
		flags = []string{"--mca", "plm_rsh_agent", shell, "--host", hosts, "--mca", "btl", "self,tcp",
			"--mca", "btl_tcp_if_include", "eth0", "--mca", "oob_tcp_if_include", "eth0"}
	}
	onFirstHost := []string{"ip", "netns", "exec", prefix + firstHost}
	return slices.Concat(onFirstHost, launcher, flags, []string{"-n", "2"}, program)
}

// makeHosts returns the prefix that, followed by a host's address, names its namespace.
func makeHosts(t testing.TB) string {
	t.Helper()
	need(t, "ip", "iproute2")
	need(t, "unshare", "util-linux")
	prefix := "shoal-test-" + rand.Text()[:8] + "-"
	for _, host := range []string{firstHost, secondHost} {
		if _, err := ip("netns add " + prefix + host); err != nil {
			tooltest.Missing(t, "making a network namespace takes root: "+err.Error())
		}
		t.Cleanup(func() {
			if _, err := ip("netns delete " + prefix + host); err != nil {
				t.Error(err)
			}
		})
	}
	steps := []string{"-n " + prefix + firstHost + " link add eth0 type veth peer name eth0 netns " + prefix + secondHost}
	for _, host := range []string{firstHost, secondHost} {
		in := "-n " + prefix + host
		steps = append(steps, in+" address add "+host+"/24 dev eth0", in+" link set eth0 up", in+" link set lo up")
	}
	for _, step := range steps {
		if _, err := ip(step); err != nil {
			t.Fatal(err)
		}
	}
	awaitLink(t, prefix+firstHost)
	awaitLink(t, prefix+secondHost)
	return prefix
}

// awaitLink waits out the second or so that Linux takes to call a new link running. Until then UCX ignores it.
func awaitLink(t testing.TB, namespace string) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		state, err := ip("-n " + namespace + " link show eth0")
		if strings.Contains(state, "state UP") {
			return
		}
		if err != nil || time.Now().After(deadline) {
			t.Fatalf("the link did not come up: %s %v", state, err)
		}
	}
}

func ip(arguments string) (string, error) {
	output, err := exec.Command("ip", strings.Fields(arguments)...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("ip %s: %w: %s", arguments, err, output)
	}
	return string(output), nil
}
