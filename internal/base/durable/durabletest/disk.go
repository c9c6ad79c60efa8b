// Package durabletest has a disk that fails or crashes at a chosen operation.
package durabletest

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/shoal/shoal/internal/base/durable"
)

// ErrInjected is the cause of every operation that a Disk fails.
var ErrInjected = errors.New("injected fault")

// A Fault is what happens at the chosen operation, which itself has no effect.
type Fault int

// The faults. All but Failure fail every later operation too, as if the process were gone.
const (
	// Failure fails one operation, as a full disk does.
	Failure Fault = iota
	// Kill loses nothing that was written.
	Kill
	// LoseData keeps every name, but only the content that was synced.
	LoseData
	// LoseAll keeps only the names and the content that were synced.
	LoseAll
)

// Faults returns every Fault.
func Faults() []Fault { return []Fault{Failure, Kill, LoseData, LoseAll} }

func (f Fault) String() string {
	return [...]string{"failure", "kill", "lost data", "lost names and data"}[f]
}

// A Disk changes the real files below a folder, and remembers what a crash would keep of them. It never really syncs.
type Disk struct {
	root  string
	fault Fault
	at    int

	mutex sync.Mutex
	done  int
	tree  *node
}

// A node is a file, or a folder if it has names.
type node struct {
	data, syncedData   []byte
	names, syncedNames map[string]*node
}

// New returns a Disk for the files below root, which count as synced. The fault strikes at operation number at,
// counted from 0, or never if that is negative.
func New(root string, fault Fault, at int) (*Disk, error) {
	tree, err := scan(root, true)
	return &Disk{root: root, fault: fault, at: at, tree: tree}, err
}

func scan(path string, isDir bool) (*node, error) {
	if !isDir {
		data, err := os.ReadFile(path)
		return &node{data: data, syncedData: slices.Clone(data)}, err
	}
	entries, err := os.ReadDir(path)
	names := map[string]*node{}
	for _, entry := range entries {
		child, childErr := scan(filepath.Join(path, entry.Name()), entry.IsDir())
		names[entry.Name()] = child
		err = errors.Join(err, childErr)
	}
	return &node{names: names, syncedNames: maps.Clone(names)}, err
}

// Operations returns how many operations were asked for.
func (d *Disk) Operations() int {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.done
}

// Reboot leaves below the root only what the fault would have kept. Every file must be closed.
func (d *Disk) Reboot() error {
	if d.fault < LoseData {
		return nil
	}
	if err := os.RemoveAll(d.root); err != nil {
		return err
	}
	return d.restore(d.root, d.tree)
}

func (d *Disk) restore(path string, n *node) error {
	if n.names == nil {
		return os.WriteFile(path, n.syncedData, 0o666)
	}
	names := n.names
	if d.fault == LoseAll {
		names = n.syncedNames
	}
	err := os.Mkdir(path, 0o777)
	for name, child := range names {
		err = errors.Join(err, d.restore(filepath.Join(path, name), child))
	}
	return err
}

// do counts an operation, and carries it out unless the fault has struck.
func (d *Disk) do(op, path string, operation func() error) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	number := d.done
	d.done++
	if number == d.at || d.fault != Failure && d.at >= 0 && number > d.at {
		return &fs.PathError{Op: op, Path: path, Err: ErrInjected}
	}
	return operation()
}

// find returns the node of a path that exists, at or below the root.
func (d *Disk) find(path string) *node {
	n := d.tree
	for name := range strings.SplitSeq(strings.TrimPrefix(path, d.root), string(filepath.Separator)) {
		if name != "" {
			n = n.names[name]
		}
	}
	return n
}

// link gives path a node, or with nil takes its node away.
func (d *Disk) link(path string, n *node) {
	if names := d.find(filepath.Dir(path)).names; n == nil {
		delete(names, filepath.Base(path))
	} else {
		names[filepath.Base(path)] = n
	}
}

// Create implements durable.Disk.
func (d *Disk) Create(path string) (durable.File, error) {
	f := &file{disk: d, path: path, node: &node{}}
	err := d.do("create", path, func() (err error) {
		f.File, err = (durable.OS{}).Create(path)
		if err == nil {
			d.link(path, f.node)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Open implements durable.Disk.
func (d *Disk) Open(path string) (durable.File, error) {
	f := &file{disk: d, path: path}
	err := d.do("open", path, func() (err error) {
		f.node = d.find(path)
		f.File, err = (durable.OS{}).Open(path)
		return err
	})
	return f, err
}

// Mkdir implements durable.Disk.
func (d *Disk) Mkdir(path string) error {
	return d.do("mkdir", path, func() error {
		err := os.Mkdir(path, 0o777)
		if err == nil {
			d.link(path, &node{names: map[string]*node{}})
		}
		return err
	})
}

// Rename implements durable.Disk.
func (d *Disk) Rename(from, to string) error {
	return d.do("rename", from, func() error {
		err := os.Rename(from, to)
		if err == nil {
			d.link(to, d.find(from))
			d.link(from, nil)
		}
		return err
	})
}

// Remove implements durable.Disk. Each file in a folder is an operation of its own.
func (d *Disk) Remove(path string) error {
	if _, err := os.Lstat(path); err != nil {
		return nil
	}
	entries, _ := os.ReadDir(path) // a file has none
	for _, entry := range entries {
		if err := d.Remove(filepath.Join(path, entry.Name())); err != nil {
			return err
		}
	}
	return d.do("remove", path, func() error {
		// A file system may make a removal durable sooner than anything else.
		delete(d.find(filepath.Dir(path)).syncedNames, filepath.Base(path))
		d.link(path, nil)
		return os.Remove(path)
	})
}

// SyncDir implements durable.Disk.
func (d *Disk) SyncDir(path string) error {
	return d.do("sync", path, func() error {
		dir := d.find(path)
		dir.syncedNames = maps.Clone(dir.names)
		return nil
	})
}

type file struct {
	durable.File
	disk *Disk
	path string
	node *node
}

func (f *file) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.disk.do("write", f.path, func() error {
		data := f.node.data
		f.node.data = append(data, make([]byte, max(0, int(offset)+len(p)-len(data)))...)
		copy(f.node.data[offset:], p)
		n, err = f.File.WriteAt(p, offset)
		return err
	})
	return n, err
}

func (f *file) Sync() error {
	return f.disk.do("sync", f.path, func() error {
		f.node.syncedData = slices.Clone(f.node.data)
		return nil
	})
}

func (f *file) Close() error {
	err := f.File.Close()
	return f.disk.do("close", f.path, func() error { return err })
}
