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
	"runtime"
	"slices"
	"syscall"

	"github.com/shoal/shoal/tensor"
)

// DefaultShardBytes is the most tensor data in one shard unless CreateModel is told otherwise.
const DefaultShardBytes = 5_000_000_000

// modelFiles matches what CreateModel writes, and the drafts that a killed process leaves.
var modelFiles = regexp.MustCompile(`^model(-\d{5,}-of-\d{5,})?\.safetensors(\.index\.json)?(\.\w+\.partial)?$`)

// Writer streams declared tensors into draft files, which get their real names in Commit.
// Defer Close to remove the drafts after a failure. It is not safe for concurrent use.
type Writer struct {
	folder  string
	isModel bool    // whether Commit replaces the folder's model, rather than one file
	drafts  []draft // an index comes last
	tensors []*pending
	byName  map[string]*pending
	buffer  []byte
}

type draft struct {
	*os.File
	name string // after Commit
}

// pending is a declared tensor; begin advances as its data arrives.
type pending stored

// Create starts a single file at path, making its folder if need be.
func Create(path string, tensors []Info) (*Writer, error) {
	w, err := declare(filepath.Dir(path), tensors)
	if err != nil {
		return nil, err
	}
	if err := w.addFile(filepath.Base(path), w.tensors); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// CreateModel starts a model in folder, making that if need be: ModelFile if the tensors
// fit in shardBytes (0 means DefaultShardBytes), and otherwise shards that are filled in
// the order given, and IndexFile. A tensor is never split.
func CreateModel(folder string, tensors []Info, shardBytes int64) (*Writer, error) {
	w, err := declare(folder, tensors)
	if err != nil {
		return nil, err
	}
	w.isModel = true
	if err := w.addModel(cmp.Or(shardBytes, DefaultShardBytes)); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

func declare(folder string, tensors []Info) (*Writer, error) {
	w := &Writer{folder: folder, byName: map[string]*pending{}, buffer: make([]byte, bufferBytes)}
	for _, info := range tensors {
		if w.byName[info.Name] != nil || info.Name == metadataKey {
			return nil, fmt.Errorf("cannot save tensor %q: the name is taken", info.Name)
		}
		size, err := byteSize(typeNames[info.DType], info.Shape)
		if err != nil {
			return nil, fmt.Errorf("cannot save tensor %q as %v: %w", info.Name, info.DType, err)
		}
		t := &pending{entry: entry{info, typeNames[info.DType], 0, size}}
		w.tensors, w.byName[info.Name] = append(w.tensors, t), t
	}
	return w, os.MkdirAll(folder, 0o777)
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
	entries := make([]*entry, len(tensors))
	for i, t := range tensors {
		entries[i] = &t.entry
	}
	header, err := encodeHeader(entries)
	if err != nil {
		return fmt.Errorf("cannot save %s: %w", filepath.Join(w.folder, name), err)
	}
	file, err := w.addDraft(name, header)
	for _, t := range tensors {
		t.file = file
	}
	return err
}

func (w *Writer) addDraft(name string, start []byte) (*os.File, error) {
	// Not os.CreateTemp, whose files only their owner can read.
	path := filepath.Join(w.folder, name+"."+rand.Text()[:8]+".partial")
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	w.drafts = append(w.drafts, draft{file, name})
	_, err = file.Write(start)
	return file, err
}

// Write appends elements of type dtype to the named tensor, converting them to its
// declared type. Pieces of different tensors may come in any order.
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
	if !convertible(dtype, t.DType) {
		return fmt.Errorf("%v does not convert to %v", dtype, t.DType)
	}
	if room := t.missing(); len(data)%dtype.Size() != 0 || len(data)/dtype.Size() > room {
		return fmt.Errorf("%d bytes of %v do not fit its remaining %d elements", len(data), dtype, room)
	}
	for len(data) > 0 {
		n, piece := len(data)/dtype.Size(), data
		if dtype != t.DType {
			n = min(n, len(w.buffer)/t.DType.Size())
			piece = w.buffer[:n*t.DType.Size()]
			convert(piece, t.DType, data[:n*dtype.Size()], dtype)
		}
		if _, err := t.file.WriteAt(piece, t.begin); err != nil {
			return err
		}
		t.begin += int64(len(piece))
		data = data[n*dtype.Size():]
	}
	return nil
}

func (t *pending) missing() int { return int(t.end-t.begin) / t.DType.Size() }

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
		if err := remove(filepath.Join(w.folder, IndexFile)); err != nil {
			return err
		}
	}
	for _, d := range w.drafts {
		if err := os.Rename(d.Name(), filepath.Join(w.folder, d.name)); err != nil {
			return err
		}
	}
	if err := syncFolder(w.folder); err != nil || !w.isModel {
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
		if !isNew && modelFiles.MatchString(item.Name()) {
			if err := remove(filepath.Join(w.folder, item.Name())); err != nil {
				return err
			}
		}
	}
	return syncFolder(w.folder)
}

// Close removes whatever has not been committed.
func (w *Writer) Close() error {
	var err error
	for _, d := range w.drafts {
		_ = d.Close() // it is closed already or about to be discarded
		err = errors.Join(err, remove(d.Name()))
	}
	w.drafts = nil
	return err
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// syncFolder makes renames durable, where the file system has a way to.
func syncFolder(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	if err = folder.Sync(); errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) {
		err = nil
	}
	return errors.Join(err, folder.Close())
}
