//go:build !windows

package python

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/shoal/shoal/internal/base/tooltest"
)

func TestTheChildOutlivesTheSignalsThatStopARun(t *testing.T) {
	p := start(t, "def one(completions): return [1]", Options{})
	if group, err := syscall.Getpgid(p.cmd.Process.Pid); err != nil || group == syscall.Getpgrp() {
		t.Errorf("it is in the terminal's process group, or %v", err)
	}
	for _, signal := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGUSR1} {
		if err := p.cmd.Process.Signal(signal); err != nil {
			t.Fatal(err)
		}
		if _, err := scoreWith(p, "user.one"); err != nil {
			t.Fatalf("after %v: %v", signal, err)
		}
	}
}

// The function holds the GIL, and has a child of its own. Both hold the pipe of standard error until they die.
func TestTheChildDiesWithItsParent(t *testing.T) {
	const asParent = "SHOAL_TEST_AS_PARENT"
	if os.Getenv(asParent) != "" {
		_, _ = scoreWith(start(t, `
import subprocess
def spin(completions):
    subprocess.Popen(["sleep", "100"])
    print("spinning")
    sum(range(10**10))
`, Options{}), "user.spin")
		return
	}
	tooltest.Need(t, "python3", "apt-get install python3")
	parent := exec.Command(os.Args[0], "-test.run="+t.Name())
	parent.Env = append(os.Environ(), asParent+"=1", "TMPDIR="+t.TempDir())
	printed, err := parent.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := parent.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = parent.Wait() }() // it is killed
	line, _ := bufio.NewReader(printed).ReadString('\n')
	if err := parent.Process.Kill(); err != nil || line != "spinning\n" {
		t.Fatalf("got %q and %v", line, err)
	}
	hung := time.AfterFunc(30*time.Second, func() { _ = printed.Close() })
	defer hung.Stop()
	if _, err := io.ReadAll(printed); err != nil {
		t.Errorf("a process has outlived its parent: %v", err)
	}
}
