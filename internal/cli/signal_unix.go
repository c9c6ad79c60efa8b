//go:build unix

package cli

import (
	"os"
	"os/signal"
	"syscall"
)

// saveRequests returns a channel that gets a value for SIGUSR1, until release is called.
func saveRequests() (requests <-chan struct{}, release func()) {
	signals, pending := make(chan os.Signal, 1), make(chan struct{}, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	go func() {
		for range signals {
			select {
			case pending <- struct{}{}:
			default: // one checkpoint serves both
			}
		}
	}()
	return pending, func() {
		signal.Stop(signals)
		close(signals)
	}
}
