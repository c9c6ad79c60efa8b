package durable

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// LockFile is the file in a folder that Lock locks. It stays behind, since removing it would let two processes lock
// different files, and it means nothing by itself.
const LockFile = ".lock"

// ErrLocked reports a folder that someone else has locked.
var ErrLocked = errors.New("the folder is locked")

// Lock claims a folder until the result is closed or the process ends, however it ends. It does not wait. On a file
// system without locks the error matches errors.ErrUnsupported.
func Lock(dir string) (io.Closer, error) {
	// NFS grants an exclusive lock only on a file that is open for writing.
	lock := flock.New(filepath.Join(dir, LockFile), flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o666))
	locked, err := lock.TryLock()
	switch {
	case err != nil:
		return nil, err
	case !locked:
		return nil, ErrLocked
	}
	return lock, nil
}
