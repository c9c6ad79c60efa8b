//go:build !unix

package cli

import (
	"os"
	"syscall"
)

// keySignals has the one signal that Go makes of both Ctrl-C and Ctrl-Break.
var keySignals = []os.Signal{os.Interrupt}

// endingSignals has SIGTERM, which Go makes of closing the console, logging off and shutting down. Windows ends the
// process a few seconds later.
func endingSignals() []os.Signal { return []os.Signal{os.Interrupt, syscall.SIGTERM} }

// onSaveSignal does nothing, since the system has no SIGUSR1.
func onSaveSignal(func()) (release func()) { return func() {} }
