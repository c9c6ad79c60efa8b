package mpitest

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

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

// joinHosts links the namespaces of hosts $2 and $3, whose names start with $1. It then waits out the second or so that
// Linux takes to call a new link running, since until then UCX ignores it.
const joinHosts = `
ip -n $1$2 link add eth0 type veth peer name eth0 netns $1$3
for host in $2 $3; do
	ip -n $1$host address add $host/24 dev eth0
	ip -n $1$host link set eth0 up
	ip -n $1$host link set lo up
done
for host in $2 $3; do
	until ip -n $1$host link show eth0 | grep -q 'state UP'; do sleep 0.05; done
done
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
		if err := run("ip", "netns", "add", prefix+host); err != nil {
			tooltest.Missing(t, "making a network namespace takes root: "+err.Error())
		}
		t.Cleanup(func() {
			if err := run("ip", "netns", "delete", prefix+host); err != nil {
				t.Error(err)
			}
		})
	}
	if err := run("timeout", "30", "sh", "-ec", joinHosts, "sh", prefix, firstHost, secondHost); err != nil {
		t.Fatalf("the link did not come up: %v", err)
	}
	return prefix
}

func run(program string, arguments ...string) error {
	if output, err := exec.Command(program, arguments...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, output)
	}
	return nil
}
