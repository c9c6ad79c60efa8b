//go:build !unix

package cli

// onSaveSignal does nothing, since the system has no SIGUSR1.
func onSaveSignal(func()) (release func()) { return func() {} }
