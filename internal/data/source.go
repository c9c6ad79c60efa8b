package data

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
)

const (
	supportedFiles = "only local JSON and JSONL files are supported"

	// runBytes is how much text a thread takes at a time: enough to make the lock cheap, and little to hold.
	runBytes = 128 << 10
)

// hubName matches owner/name and URLs, but not a file name with an extension.
var hubName = regexp.MustCompile(`^(\w[\w.-]*/[\w-]+(\.\d[\w.-]*)?|\w+://.*)$`)

// check refuses a source that is not a local file of a supported format.
func (s Source) check() error {
	if s.Format != "" && s.Format != "json" && s.Format != "jsonl" {
		return fmt.Errorf("data set %s: ds_type %q is not supported; %s (ds_type: json)", s.Path, s.Format, supportedFiles)
	}
	info, err := os.Stat(s.Path)
	switch {
	case s.Path == "":
		return errors.New("a data set has no path; give it a JSON or JSONL file")
	case err == nil && info.IsDir():
		return fmt.Errorf("data set %s is a folder; list each JSON or JSONL file in it under datasets", s.Path)
	case err != nil && hubName.MatchString(s.Path):
		return fmt.Errorf("data set %s is not a local file and looks like a Hub data set or a URL; "+
			"%s, so download it and give the file's path", s.Path, supportedFiles)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("data set %s does not exist; check the path, which starts at the working folder", s.Path)
	}
	return err
}

// binaryFormat names the format that a file's first bytes announce, or returns "".
func binaryFormat(head []byte) string {
	for _, f := range []struct{ magic, name string }{
		{"PAR1", "Parquet"}, {"ARROW1", "Arrow"}, {"\xff\xff\xff\xff", "Arrow"},
		{"\x1f\x8b", "gzip"}, {"\x28\xb5\x2f\xfd", "zstd"}, {"PK\x03\x04", "zip or Excel"},
	} {
		if bytes.HasPrefix(head, []byte(f.magic)) {
			return f.name
		}
	}
	return ""
}

// readSource turns the file at path into blocks of rows.
func readSource(ctx context.Context, path string, f format, spec *Spec) ([]*block, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()

	blocks, err := readBlocks(ctx, file, f, spec)
	if errors.Is(err, errNotJSON) {
		if name := textFormat(path); name != "" {
			err = fmt.Errorf("the format is %s; %s", name, supportedFiles)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return blocks, nil
}

// textFormat names the format other than JSON that path's extension suggests, or returns "".
func textFormat(path string) string {
	return map[string]string{".csv": "CSV", ".tsv": "TSV", ".txt": "plain text"}[strings.ToLower(filepath.Ext(path))]
}

// readBlocks converts records on several threads. Neither the blocks nor the error depend on their timing.
func readBlocks(ctx context.Context, r io.Reader, f format, spec *Spec) ([]*block, error) {
	buffered := bufio.NewReader(r)
	head, _ := buffered.Peek(8) // The next read meets any error again.
	if name := binaryFormat(head); name != "" {
		return nil, fmt.Errorf("the format is %s; %s", name, supportedFiles)
	}
	q := queue{records: newJSONReader(buffered)}
	var threads sync.WaitGroup
	for range spec.threads() {
		threads.Go(func() { q.work(ctx, f, spec) })
	}
	threads.Wait()

	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for _, b := range q.blocks {
		if b.err != nil {
			return nil, b.err
		}
	}
	return q.blocks, nil
}

// A queue deals out a file's records in runs, and lists the block that each run becomes in file order.
type queue struct {
	mu      sync.Mutex
	records *jsonReader
	blocks  []*block
	closed  bool
}

// A run is some consecutive records, copied out of the reader.
type run struct {
	text    []byte
	records []span
}

type span struct{ start, end, line int }

func (q *queue) work(ctx context.Context, f format, spec *Spec) {
	var r run
	c := converter{builder: builder{spec: spec}}
	for ctx.Err() == nil {
		b := q.take(&r)
		if b == nil {
			return
		}
		for _, s := range r.records {
			if err := c.convert(r.text[s.start:s.end], f); err != nil {
				b.err = fmt.Errorf("line %d: %w", s.line, err) // It precedes any error from reading this run.
				q.close()
				return
			}
		}
		c.flush(b)
	}
}

// take fills r with the next run and returns its block, or nil when there is no more to do.
func (q *queue) take(r *run) *block {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return nil
	}
	b := new(block)
	q.blocks = append(q.blocks, b)
	r.text, r.records = r.text[:0], r.records[:0]
	for len(r.text) < runBytes {
		text, line, err := q.records.next()
		if err != nil {
			q.closed = true
			if !errors.Is(err, io.EOF) {
				b.err = err
			}
			break
		}
		r.records = append(r.records, span{len(r.text), len(r.text) + len(text), line})
		r.text = append(r.text, text...)
	}
	return b
}

func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
}
