//go:build !windows

package python

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// startTied starts a child in a session of its own, which the terminal's Ctrl-C does not reach. The script kills that session's
// process group when the result is closed, which the system does however shoal ends.
func startTied(cmd *exec.Cmd) (io.Closer, error) {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = theirs.Close() }()
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{theirs}, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	return ours, nil
}
