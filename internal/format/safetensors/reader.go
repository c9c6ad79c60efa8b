package safetensors

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/tensor"
)

// Reader reads the tensors of a model. It is safe for concurrent use.
type Reader struct {
	path    string
	files   []*os.File
	tensors map[string]stored
}

type stored struct {
	entry
	file *os.File
}

// Open reads and checks the headers of a safetensors file, or of the model in a folder:
// ModelFile if there is one, as in transformers, and otherwise the shards of IndexFile.
// For a folder without weights the error wraps ErrNoWeights.
func Open(path string) (*Reader, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	r := &Reader{path: path, tensors: map[string]stored{}}
	switch single, index := filepath.Join(path, ModelFile), filepath.Join(path, IndexFile); {
	case !info.IsDir():
		err = r.addFile(path)
	case present(single):
		err = r.addFile(single)
	case present(index):
		err = r.addShards(index)
	default:
		err = explainMissingWeights(path)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Reader) addFile(path string) error {
	size, err := checkRegular(path)
	if err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	r.files = append(r.files, file)
	entries, err := readHeader(file, size)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, e := range entries {
		if other, taken := r.tensors[e.Name]; taken {
			return damaged("%s: tensor %.200q is also in %s", path, e.Name, other.file.Name())
		}
		r.tensors[e.Name] = stored{e, file}
	}
	return nil
}

func (r *Reader) addShards(index string) error {
	shardOf, err := readIndex(index)
	if err != nil {
		return err
	}
	for _, shard := range shardsIn(shardOf) {
		err := r.addFile(filepath.Join(r.path, shard))
		if errors.Is(err, fs.ErrNotExist) {
			return damaged("%s: shard %s is missing", index, shard)
		}
		if err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(shardOf)) {
		if t, ok := r.tensors[name]; !ok || filepath.Base(t.file.Name()) != shardOf[name] {
			return damaged("%s: tensor %.200q is not in its shard %s", index, name, shardOf[name])
		}
	}
	return nil
}

// Path returns the file or folder that was opened.
func (r *Reader) Path() string { return r.path }

// Tensors lists the tensors, sorted by name.
func (r *Reader) Tensors() []Info {
	infos := make([]Info, len(r.tensors))
	for i, name := range slices.Sorted(maps.Keys(r.tensors)) {
		infos[i], _ = r.Lookup(name)
	}
	return infos
}

// Lookup describes the named tensor, if there is one.
func (r *Reader) Lookup(name string) (Info, bool) {
	t, ok := r.tensors[name]
	t.Shape = slices.Clone(t.Shape)
	return t.Info, ok
}

// Read fills dst with a box of the named tensor, in row-major order, converted to dtype.
// The length of dst must be exactly that of the result. A dtype of 0 gives the bytes of a
// whole tensor whose own DType is 0.
func (r *Reader) Read(dst []byte, name string, dtype tensor.DType, box Box) error {
	t, ok := r.tensors[name]
	if !ok {
		return fmt.Errorf("%s has no tensor %q", r.path, name)
	}
	if err := t.read(dst, dtype, box); err != nil {
		return fmt.Errorf("%s: tensor %q: %w", t.file.Name(), name, err)
	}
	return nil
}

// ReadBytes fills dst with the named tensor's data, whatever its type, from a number of bytes into it.
func (r *Reader) ReadBytes(dst []byte, name string, offset int64) error {
	t, ok := r.tensors[name]
	if !ok {
		return fmt.Errorf("%s has no tensor %q", r.path, name)
	}
	if offset < 0 || offset > t.end-t.begin-int64(len(dst)) {
		return fmt.Errorf("%s: tensor %q has no %d bytes at %d", t.file.Name(), name, len(dst), offset)
	}
	if err := readAt(t.file, dst, t.begin+offset); err != nil {
		return fmt.Errorf("%s: tensor %q: %w", t.file.Name(), name, err)
	}
	return nil
}

func (t stored) read(dst []byte, dtype tensor.DType, box Box) error {
	if dtype == 0 && t.DType == 0 && box.Size == nil && int64(len(dst)) == t.Bytes() {
		return readAt(t.file, dst, t.begin)
	}
	if !convertible(t.DType, dtype) {
		return fmt.Errorf("%s cannot be read as %v; weights must be F32, BF16 or F16", t.TypeName(), dtype)
	}
	box, err := box.within(t.Shape)
	if err != nil {
		return err
	}
	if need := box.Size.Len() * dtype.Size(); len(dst) != need {
		return fmt.Errorf("%v%v takes %d bytes, not %d", dtype, box.Size, need, len(dst))
	}
	if len(dst) == 0 {
		return nil
	}
	return t.readRuns(dst, dtype, box.runs(t.Shape))
}

// readRuns copies runs into dst through one buffer. A refill takes in the runs that
// follow as well if they lie close, which saves a system call for each narrow row.
func (t stored) readRuns(dst []byte, dtype tensor.DType, runs runs) error {
	const pageBytes = 4096
	width := t.DType.Size()
	offset := func(element int) int64 { return t.begin + int64(element*width) }
	if runs.count == 1 && dtype == t.DType {
		return readAt(t.file, dst, offset(runs.start(0)))
	}
	boxEnd := runs.start(runs.count-1) + runs.length
	dense := runs.count > 1 && (runs.start(1)-runs.start(0)-runs.length)*width <= pageBytes
	buffer := make([]byte, min(bufferBytes, (boxEnd-runs.start(0))*width))
	var first, limit int // the elements that the buffer holds
	for i := range runs.count {
		at := runs.start(i)
		for end := at + runs.length; at < end; {
			if at >= limit {
				wanted := end
				if dense {
					wanted = boxEnd
				}
				first, limit = at, min(wanted, at+len(buffer)/width)
				if err := readAt(t.file, buffer[:(limit-first)*width], offset(first)); err != nil {
					return err
				}
			}
			n := min(end, limit) - at
			convert(dst[:n*dtype.Size()], dtype, buffer[(at-first)*width:][:n*width], t.DType)
			dst, at = dst[n*dtype.Size():], at+n
		}
	}
	return nil
}

// Close closes the files.
func (r *Reader) Close() error {
	var err error
	for _, file := range r.files {
		err = errors.Join(err, file.Close())
	}
	return err
}
