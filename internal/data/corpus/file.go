package corpus

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/shoal/shoal/internal/format/table"
)

// ErrStream reports records that have no fingerprint, and so are not to be cached: those of a pipe, which cannot be
// known before they are read, and those that a program holds in memory.
var ErrStream = errors.New("the file can be read only once")

// A file is local, with info, or on the Hub, with a commit, or in memory, with lines.
type file struct {
	name    string // for messages
	format  table.Format
	dialect table.Dialect
	fetch   func(context.Context) (path string, err error)

	// passOver, unless nil, lets the file be left out if it has none of the wanted columns, and is told so.
	passOver func(message string)

	info   fs.FileInfo // as it was when the file was found
	commit string
	lines  []byte
	extent int64 // how far it has been read
}

func localFile(path string) (*file, error) {
	info, err := os.Stat(path)
	return &file{name: path, info: info, fetch: func(context.Context) (string, error) { return path, nil }}, err
}

// checkUnchanged guards against rows that are not those of the fingerprint.
func (f *file) checkUnchanged() error {
	if f.info == nil || !f.info.Mode().IsRegular() {
		return nil
	}
	if now, err := os.Stat(f.name); err != nil || now.Size() != f.info.Size() || !now.ModTime().Equal(f.info.ModTime()) {
		return errors.New("the file changed while it was being read; run again once it is complete")
	}
	return nil
}

// An openFile keeps its file's extent, and fails once its context has ended.
type openFile struct {
	ctx          context.Context
	file         *file
	handle       *os.File
	size, offset int64
}

func (f *file) open(ctx context.Context) (*openFile, error) {
	path, err := f.fetch(ctx)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	handle, err := os.Open(path)
	return &openFile{ctx: ctx, file: f, handle: handle, size: info.Size()}, err
}

func (o *openFile) close() { _ = o.handle.Close() }

func (o *openFile) Read(p []byte) (int, error) {
	if err := o.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := o.handle.Read(p)
	o.offset += int64(n)
	o.file.extent = max(o.file.extent, o.offset)
	return n, err
}

func (o *openFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := o.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := o.handle.ReadAt(p, offset)
	o.file.extent = max(o.file.extent, offset+int64(n))
	return n, err
}

// Extent returns how far into the local files, laid end to end, [Corpus.Records] has read.
func (c *Corpus) Extent() (extent int64) {
	var start int64
	for _, p := range c.parts {
		for _, f := range p.files {
			if f.info == nil {
				continue
			}
			if f.extent > 0 {
				extent = start + f.extent
			}
			start += f.info.Size()
		}
	}
	return extent
}

// Fingerprint returns a hash of all that decides the records in the first extent bytes of the local files, laid end to
// end. It covers their content and not their names. A file on the Hub is known by its commit, and is not downloaded.
func (c *Corpus) Fingerprint(ctx context.Context, extent int64) (string, error) {
	sum := sha256.New()
	note := func(facts ...any) { _, _ = fmt.Fprintln(sum, facts...) }
	note(c.skip)
	for _, p := range c.parts {
		note(p.slice, len(p.files))
		for _, f := range p.files {
			if f.lines != nil {
				return "", ErrStream
			}
			note(f.format, fmt.Sprintf("%#v", f.dialect), f.passOver != nil)
			if f.info == nil {
				note(f.commit, f.name)
				continue
			}
			note(f.info.Size())
			n := min(extent, f.info.Size())
			if err := f.copyStart(ctx, sum, n); err != nil {
				return "", err
			}
			extent -= n
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil)), nil
}

// copyStart writes the first n bytes of a local file to w.
func (f *file) copyStart(ctx context.Context, w io.Writer, n int64) error {
	if !f.info.Mode().IsRegular() {
		return ErrStream
	}
	if n == 0 {
		return nil
	}
	aside := *f // This is not reading that counts towards the extent.
	input, err := aside.open(ctx)
	if err != nil {
		return err
	}
	defer input.close()
	_, err = io.Copy(w, io.LimitReader(input, n))
	return err
}
