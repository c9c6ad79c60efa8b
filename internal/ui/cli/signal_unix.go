//go:build unix

package cli

import (
	"os"
	"os/signal"
	"syscall"
)

// onSaveSignal calls save for each SIGUSR1, until release is called.
func onSaveSignal(save func()) (release func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	go func() {
		for range signals {
			save()
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}
