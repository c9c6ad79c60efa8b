package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/format/box"
	"github.com/shoal/shoal/internal/format/safetensors"
)

// maxVerifiers is enough goroutines to keep a fast disk busy.
const maxVerifiers = 8

// A Checkpoint is open for reading, and its files match their checksums. It is safe for concurrent use.
type Checkpoint struct {
	State
	Dir string

	manifest *manifest
	parts    []*safetensors.Reader
	chunks   map[string][]chunk // by the tensor's name
}

// A chunk is a box of a tensor in a part.
type chunk struct {
	box.Box
	part *safetensors.Reader
	info safetensors.Info
}

// Open verifies the checkpoint in dir and opens it. Every process of a job calls it with its rank among them. They
// share out the files to verify, and get the same error.
func Open(ctx context.Context, dir string, process *comm.Rank) (*Checkpoint, error) {
	m, err := readManifest(dir)
	if err == nil {
		err = verify(ctx, dir, m.Files, process)
	}
	if _, err := gather(process, 0, err); err != nil {
		return nil, err
	}
	c := &Checkpoint{State: m.State, Dir: dir, manifest: m, chunks: map[string][]chunk{}}
	if _, err := gather(process, 0, c.openParts()); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// ReadState returns what the manifest in dir says, without verifying the other files.
func ReadState(dir string) (State, error) {
	m, err := readManifest(dir)
	if err != nil {
		return State{}, err
	}
	return m.State, nil
}

// verify checks a process's share of the files.
func verify(ctx context.Context, dir string, files map[string]fileSum, process *comm.Rank) error {
	names := slices.Sorted(maps.Keys(files))
	var verifying errgroup.Group
	verifying.SetLimit(maxVerifiers)
	for i := process.ID(); i < len(names); i += process.Size() {
		verifying.Go(func() error { return verifyFile(ctx, dir, names[i], files[names[i]]) })
	}
	return verifying.Wait()
}

func verifyFile(ctx context.Context, dir, name string, want fileSum) error {
	file, err := openFile(dir, name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it was only read
	var s summer
	buffer := make([]byte, bufferBytes)
	for err == nil && s.bytes <= want.Bytes {
		var n int
		n, err = file.Read(buffer)
		_, _ = s.Write(buffer[:n]) // it never fails
		err = cmp.Or(err, ctx.Err())
	}
	switch got := s.sum(); {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case got.Bytes < want.Bytes:
		return damaged(dir, "%s has only %d of its %d bytes", name, got.Bytes, want.Bytes)
	case got != want:
		return damaged(dir, "%s does not match its checksum", name)
	}
	return nil
}

func (c *Checkpoint) openParts() error {
	for _, file := range slices.Sorted(maps.Keys(c.manifest.Files)) {
		if !strings.HasPrefix(file, partPrefix) {
			continue
		}
		part, err := safetensors.Open(filepath.Join(c.Dir, file))
		if err != nil {
			return err
		}
		c.parts = append(c.parts, part)
		for _, info := range part.Tensors() {
			name, b, ok := parseKey(info.Name, info.Shape)
			if shape, listed := c.manifest.Shapes[name]; !ok || !listed || !b.Within(shape) {
				return damaged(c.Dir, "%s holds %.200q, which is not part of a tensor in %s", file, info.Name, ManifestFile)
			}
			c.chunks[name] = append(c.chunks[name], chunk{b, part, info})
		}
	}
	return nil
}

// Checksum identifies the checkpoint's tensors and files.
func (c *Checkpoint) Checksum() string {
	var s summer
	for _, name := range slices.Sorted(maps.Keys(c.manifest.Files)) {
		_, _ = fmt.Fprintln(&s, name, c.manifest.Files[name].CRC32C) // it never fails
	}
	return s.sum().CRC32C
}

// ReadFile returns one of the files that go with the tensors.
func (c *Checkpoint) ReadFile(name string) ([]byte, error) {
	if !c.HasFile(name) {
		return nil, damaged(c.Dir, "%s does not list %s", ManifestFile, name)
	}
	return os.ReadFile(filepath.Join(c.Dir, name))
}

// HasFile reports whether the manifest lists a file.
func (c *Checkpoint) HasFile(name string) bool {
	_, listed := c.manifest.Files[name]
	return listed
}

// Close closes the files.
func (c *Checkpoint) Close() (err error) {
	for _, part := range c.parts {
		err = errors.Join(err, part.Close())
	}
	c.parts = nil
	return err
}
