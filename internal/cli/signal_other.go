//go:build !unix

package cli

// saveRequests returns a channel that never gets a value, since the system has no SIGUSR1.
func saveRequests() (requests <-chan struct{}, release func()) { return nil, func() {} }
