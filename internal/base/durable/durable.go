// Package durable writes files so that a crash leaves either the old content or the new.
//
// Every change goes through a [Disk], so that a test can fail it, or lose what it has not synced. Reads need no such
// seam, and use package os.
package durable

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// DraftSuffix ends the name of a file or folder that is not whole. One that outlives its process is rubbish.
const DraftSuffix = ".partial"

// A Disk changes files. It is safe for concurrent use.
type Disk interface {
	// Create makes an empty file, and fails if the name is taken.
	Create(path string) (File, error)
	// Open opens a file that exists, and keeps its content.
	Open(path string) (File, error)
	// Mkdir makes one folder, and fails if the name is taken.
	Mkdir(path string) error
	// Rename moves a file or folder atomically. It replaces a file.
	Rename(from, to string) error
	// Remove deletes a file, or a folder with all that it holds, if it exists. That is not atomic for a folder.
	Remove(path string) error
	// SyncDir makes the names in a folder survive a crash.
	SyncDir(path string) error
}

// A File is open for writing. Its content survives a crash once Sync has returned.
type File interface {
	io.WriterAt
	Sync() error
	Close() error
}

// OS is the operating system's Disk.
type OS struct{}

// Create implements Disk.
func (OS) Create(path string) (File, error) { return openFile(path, os.O_CREATE|os.O_EXCL) }

// Open implements Disk.
func (OS) Open(path string) (File, error) { return openFile(path, 0) }

func openFile(path string, flags int) (File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|flags, 0o666)
	if err != nil {
		return nil, err
	}
	return file, nil
}

// Mkdir implements Disk.
func (OS) Mkdir(path string) error { return os.Mkdir(path, 0o777) }

// Rename implements Disk.
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// Remove implements Disk.
func (OS) Remove(path string) error { return os.RemoveAll(path) }

// SyncDir implements Disk, where the file system has a way to.
func (OS) SyncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	err = dir.Sync()
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) {
		err = nil
	}
	return errors.Join(err, dir.Close())
}

// Exists reports whether dir has an entry of that name.
func Exists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

// MkdirAll makes a folder and its missing parents, so that they survive a crash.
func MkdirAll(disk Disk, path string) error {
	path = filepath.Clean(path)
	info, err := os.Stat(path)
	parent := filepath.Dir(path)
	switch {
	case err == nil && !info.IsDir():
		return &fs.PathError{Op: "mkdir", Path: path, Err: syscall.ENOTDIR}
	case !errors.Is(err, fs.ErrNotExist) || parent == path:
		return err
	}
	if err := MkdirAll(disk, parent); err != nil {
		return err
	}
	if err := disk.Mkdir(path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return disk.SyncDir(parent)
}

// Write makes a new file of what write writes, and syncs it. Its name is not yet durable.
func Write(disk Disk, path string, write func(io.Writer) error) error {
	file, err := disk.Create(path)
	if err != nil {
		return err
	}
	err = write(io.NewOffsetWriter(file, 0))
	if err == nil {
		err = file.Sync()
	}
	return cmp.Or(err, file.Close())
}

// Bytes returns a function for Write that writes content.
func Bytes(content []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}
}

// WriteUnder is Write for a name in dir that may have a slash. It makes the subfolder, and syncs it.
func WriteUnder(disk Disk, dir, name string, write func(io.Writer) error) error {
	path := filepath.Join(dir, name)
	if filepath.Base(name) == name {
		return Write(disk, path, write)
	}
	if err := MkdirAll(disk, filepath.Dir(path)); err != nil {
		return err
	}
	if err := Write(disk, path, write); err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(path))
}

// Replace gives path its new content atomically and durably. It never writes through a link, which may lead into a
// cache.
func Replace(disk Disk, path string, content io.Reader) error {
	return ReplaceWith(disk, path, func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
}

// ReplaceWith is Replace with what write writes.
func ReplaceWith(disk Disk, path string, write func(io.Writer) error) error {
	draft := path + DraftSuffix
	if err := disk.Remove(draft); err != nil {
		return err
	}
	err := Write(disk, draft, write)
	if err == nil {
		err = disk.Rename(draft, path)
	}
	if err != nil {
		_ = disk.Remove(draft) // the first failure is the one to report
		return err
	}
	return disk.SyncDir(filepath.Dir(path))
}
