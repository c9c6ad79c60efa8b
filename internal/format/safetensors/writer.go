package safetensors

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/tensor"
)

// DefaultShardBytes is the most tensor data in one shard unless CreateModel is told otherwise.
const DefaultShardBytes = 5_000_000_000

// modelFiles matches what CreateModel writes, and the drafts that a killed process leaves.
var modelFiles = regexp.MustCompile(`^model(-\d{5,}-of-\d{5,})?\.safetensors(\.index\.json)?(\.\w+\.partial)?$`)

// IsModelFile reports whether a file of that name is one that CreateModel writes.
func IsModelFile(name string) bool { return modelFiles.MatchString(name) }

// Writer streams declared tensors into draft files, which get their real names in Commit.
// Defer Close to remove the drafts after a failure. It is not safe for concurrent use.
type Writer struct {
	disk    durable.Disk
	folder  string
	isModel bool    // whether Commit replaces the folder's model, rather than one file
	drafts  []draft // an index comes last
	tensors []*pending
	byName  map[string]*pending
	buffer  []byte
}

type draft struct {
	durable.File
	path string
	name string // after Commit
}

// pending is a declared tensor; begin advances as its data arrives.
type pending struct {
	entry
	file durable.File
}

// Create starts a single file at path, making its folder if need be.
func Create(disk durable.Disk, path string, tensors []Info) (*Writer, error) {
	w := &Writer{disk: disk, folder: filepath.Dir(path)}
	return w.start(tensors, func() error { return w.addFile(filepath.Base(path), w.tensors) })
}

// CreateModel starts a model in folder, making that if need be: ModelFile if the tensors
// fit in shardBytes (0 means DefaultShardBytes), and otherwise shards that are filled in
// the order given, and IndexFile. A tensor is never split.
func CreateModel(disk durable.Disk, folder string, tensors []Info, shardBytes int64) (*Writer, error) {
	w := &Writer{disk: disk, folder: folder, isModel: true}
	return w.start(tensors, func() error { return w.addModel(cmp.Or(shardBytes, DefaultShardBytes)) })
}

func (w *Writer) start(tensors []Info, addFiles func() error) (*Writer, error) {
	if err := w.declare(tensors); err != nil {
		return nil, err
	}
	if err := durable.MkdirAll(w.disk, w.folder); err != nil {
		return nil, err
	}
	if err := addFiles(); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	w.buffer = make([]byte, bufferBytes)
	return w, nil
}

// declare gives each tensor a range that starts at 0.
func (w *Writer) declare(tensors []Info) error {
	w.byName = map[string]*pending{}
	for _, info := range tensors {
		if w.byName[info.Name] != nil || info.Name == metadataKey {
			return fmt.Errorf("cannot save tensor %q: the name is taken", info.Name)
		}
		size, err := byteSize(info.TypeName(), info.Shape)
		if err != nil {
			return fmt.Errorf("cannot save tensor %q as %v: %w", info.Name, info.DType, err)
		}
		t := &pending{entry: entry{info, 0, size}}
		w.tensors, w.byName[info.Name] = append(w.tensors, t), t
	}
	return nil
}

// Header is for writing a file from start to end, without a Writer. It returns the bytes that start a file of the
// tensors, and the order in which their data must follow.
func Header(tensors []Info) (header []byte, order []string, err error) {
	var w Writer
	if err := w.declare(tensors); err != nil {
		return nil, nil, err
	}
	header, err = encodeHeader(w.tensors)
	for _, t := range w.tensors {
		order = append(order, t.Name)
	}
	return header, order, err
}

func (w *Writer) addModel(shardBytes int64) error {
	var shards [][]*pending
	var filled, total int64
	for _, t := range w.tensors {
		size := t.end - t.begin
		if len(shards) == 0 || filled+size > shardBytes {
			shards, filled = append(shards, nil), 0
		}
		shards[len(shards)-1] = append(shards[len(shards)-1], t)
		filled, total = filled+size, total+size
	}
	if len(shards) <= 1 {
		return w.addFile(ModelFile, w.tensors)
	}
	shardOf := map[string]string{}
	for i, shard := range shards {
		name := fmt.Sprintf("model-%05d-of-%05d.safetensors", i+1, len(shards))
		if err := w.addFile(name, shard); err != nil {
			return err
		}
		for _, t := range shard {
			shardOf[t.Name] = name
		}
	}
	index, err := encodeIndex(shardOf, total)
	if err != nil {
		return err
	}
	_, err = w.addDraft(IndexFile, index)
	return err
}

func (w *Writer) addFile(name string, tensors []*pending) error {
	header, err := encodeHeader(tensors)
	if err != nil {
		return fmt.Errorf("cannot save %s: %w", filepath.Join(w.folder, name), err)
	}
	file, err := w.addDraft(name, header)
	for _, t := range tensors {
		t.file = file
	}
	return err
}

func (w *Writer) addDraft(name string, start []byte) (durable.File, error) {
	path := filepath.Join(w.folder, name+"."+rand.Text()[:8]+durable.DraftSuffix)
	file, err := w.disk.Create(path)
	if err != nil {
		return nil, err
	}
	w.drafts = append(w.drafts, draft{file, path, name})
	_, err = file.WriteAt(start, 0)
	return file, err
}

// Write appends elements of type dtype to the named tensor, converting them to its
// declared type. Pieces of different tensors may come in any order. A tensor that was declared
// with a Type and no DType takes plain bytes, with a dtype of 0.
func (w *Writer) Write(name string, dtype tensor.DType, data []byte) error {
	t := w.byName[name]
	if t == nil {
		return fmt.Errorf("cannot save tensor %q: it was not declared", name)
	}
	if err := w.write(t, dtype, data); err != nil {
		return fmt.Errorf("cannot save tensor %q: %w", name, err)
	}
	return nil
}

func (w *Writer) write(t *pending, dtype tensor.DType, data []byte) error {
	to := t.DType
	if dtype == 0 && to == 0 {
		dtype, to = tensor.Uint8, tensor.Uint8
	}
	if !convertible(dtype, to) {
		return fmt.Errorf("%v does not convert to %v", dtype, to)
	}
	if room := t.missing(); len(data)%dtype.Size() != 0 || len(data)/dtype.Size() > room {
		return fmt.Errorf("%d bytes of %v do not fit its remaining %d elements", len(data), dtype, room)
	}
	for len(data) > 0 {
		n, piece := len(data)/dtype.Size(), data
		if dtype != to {
			n = min(n, len(w.buffer)/to.Size())
			piece = w.buffer[:n*to.Size()]
			convert(piece, to, data[:n*dtype.Size()], dtype)
		}
		if _, err := t.file.WriteAt(piece, t.begin); err != nil {
			return err
		}
		t.begin += int64(len(piece))
		data = data[n*dtype.Size():]
	}
	return nil
}

func (t *pending) missing() int { return int(t.end-t.begin) / max(1, t.DType.Size()) }

// Commit makes the files durable and gives them their names, once every tensor is
// complete. For a model, it then removes the weights that the folder held before.
func (w *Writer) Commit() error {
	if len(w.drafts) == 0 {
		return fmt.Errorf("cannot save to %s: %w", w.folder, fs.ErrClosed)
	}
	return errors.Join(w.publish(), w.Close())
}

func (w *Writer) publish() error {
	for _, t := range w.tensors {
		if t.missing() > 0 {
			return fmt.Errorf("cannot save tensor %q: %d of its elements were never written", t.Name, t.missing())
		}
	}
	for _, d := range w.drafts {
		if err := errors.Join(d.Sync(), d.Close()); err != nil {
			return err
		}
	}
	// An old index goes first and the new one comes last, so that whenever the process
	// dies, no index names a mix of old and new shards.
	if len(w.drafts) > 1 {
		if err := w.disk.Remove(filepath.Join(w.folder, IndexFile)); err != nil {
			return err
		}
	}
	for _, d := range w.drafts {
		if err := w.disk.Rename(d.path, filepath.Join(w.folder, d.name)); err != nil {
			return err
		}
	}
	if err := w.disk.SyncDir(w.folder); err != nil || !w.isModel {
		return err
	}
	return w.removeOldModel()
}

func (w *Writer) removeOldModel() error {
	listing, err := os.ReadDir(w.folder)
	if err != nil {
		return err
	}
	for _, item := range listing {
		isNew := slices.ContainsFunc(w.drafts, func(d draft) bool { return d.name == item.Name() })
		if !isNew && IsModelFile(item.Name()) {
			if err := w.disk.Remove(filepath.Join(w.folder, item.Name())); err != nil {
				return err
			}
		}
	}
	return w.disk.SyncDir(w.folder)
}

// Close removes whatever has not been committed.
func (w *Writer) Close() error {
	var err error
	for _, d := range w.drafts {
		_ = d.Close() // it is closed already or about to be discarded
		err = errors.Join(err, w.disk.Remove(d.path))
	}
	w.drafts = nil
	return err
}
