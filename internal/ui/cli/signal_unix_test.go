//go:build unix

package cli

import (
	"os"
	"syscall"
	"testing"
)

func TestSIGUSR1AsksForACheckpoint(t *testing.T) {
	requests := make(chan struct{}, 1)
	release := onSaveSignal(func() { requests <- struct{}{} })
	defer release()
	for range 2 {
		if err := syscall.Kill(os.Getpid(), syscall.SIGUSR1); err != nil {
			t.Fatal(err)
		}
		<-requests
	}
}
