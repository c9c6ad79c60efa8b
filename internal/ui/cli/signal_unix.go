//go:build unix

package cli

import (
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// keySignals are those of Ctrl-C and Ctrl-\.
var keySignals = []os.Signal{syscall.SIGINT, syscall.SIGQUIT}

// endingSignals returns the signals whose default is to end a process, apart from these: SIGUSR1 only asks for a
// checkpoint, SIGPIPE and SIGXFSZ come with a write that fails, and Go keeps SIGPROF for itself.
func endingSignals() []os.Signal {
	signals := []os.Signal{
		syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGVTALRM,
		syscall.SIGXCPU, syscall.SIGABRT,
	}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	if runtime.GOOS != "linux" {
		return signals
	}
	// Go passes on a fault's signal only if a process sent it, so a real fault still ends in a stack trace.
	for name := range strings.FieldsSeq("SIGPWR SIGIO SIGSTKFLT SIGILL SIGTRAP SIGBUS SIGFPE SIGSEGV SIGSYS") {
		signals = append(signals, unix.SignalNum(name))
	}
	const firstRealTime, lastRealTime = 35, 64 // the C libraries keep those before
	for s := syscall.Signal(firstRealTime); s <= lastRealTime; s++ {
		signals = append(signals, s)
	}
	return signals
}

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
