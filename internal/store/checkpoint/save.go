package checkpoint

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/format/box"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

const (
	partPrefix = "part-"
	// bufferBytes is how much is read or written at a time, so that it is summed while it is in the cache.
	bufferBytes = 256 << 10
)

// A Snapshot is what one rank saves.
type Snapshot struct {
	State
	// Files returns the files that go with the tensors, by name. Only rank 0 calls it.
	Files func() (map[string][]byte, error)

	Variables []Variable
	Storage   Viewer
	Mesh      mesh.Mesh
	Layouts   map[*graph.Variable]mesh.Layout // none is Partial
}

// Save writes the checkpoint of the snapshot's step, which appears only once it is whole and synced. Every rank calls
// it, writes its own part straight from its storage, and gets the same error.
func (f Folder) Save(rank *comm.Rank, s Snapshot) error {
	step := s.Progress.Step
	if err := f.save(rank, s); err != nil {
		if rank.ID() == 0 {
			_ = f.Disk.Remove(f.draft(step)) // to free its space; failing that, Sweep will
		}
		return fmt.Errorf("saving %s: %w", f.Path(step), err)
	}
	return nil
}

func (f Folder) save(rank *comm.Rank, s Snapshot) error {
	d := draft{Snapshot: s, disk: f.Disk, dir: f.draft(s.Progress.Step), sums: map[string]fileSum{}}
	if err := onFirst(rank, d.begin); err != nil {
		return err
	}
	err := d.writePart(rank.ID())
	sums, err := gather(rank, d.sums, err)
	if err != nil {
		return err
	}
	return onFirst(rank, func() error {
		for _, other := range sums {
			maps.Copy(d.sums, other)
		}
		return d.commit(f.Path(s.Progress.Step))
	})
}

// A draft is one rank's view of a checkpoint that is being written.
type draft struct {
	Snapshot
	disk durable.Disk
	dir  string
	sums map[string]fileSum // of the files written
}

// begin makes the folder, and writes the files that go with the tensors.
func (d draft) begin() error {
	files, err := d.Files()
	if err != nil {
		return err
	}
	if err := d.disk.Remove(d.dir); err != nil {
		return err
	}
	if err := d.disk.Mkdir(d.dir); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := d.write(name, func(w io.Writer) error { return writeAll(w, files[name]) }); err != nil {
			return err
		}
	}
	return nil
}

func (d draft) write(name string, write func(io.Writer) error) error {
	var s summer
	err := durable.WriteUnder(d.disk, d.dir, name, func(w io.Writer) error {
		return write(io.MultiWriter(&s, w))
	})
	d.sums[name] = s.sum()
	return err
}

func writeAll(w io.Writer, data []byte) error {
	for chunk := range slices.Chunk(data, bufferBytes) {
		if _, err := w.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}

func (d draft) writePart(rank int) error {
	var tensors []safetensors.Info
	owners := map[string]Variable{}
	for _, v := range d.Variables {
		err := d.share(v, rank, func(rows box.Part) error {
			key := keyOf(v.Tensor, rows.Box)
			tensors, owners[key] = append(tensors, safetensors.Info{Name: key, DType: rows.DType(), Shape: rows.Size}), v
			return nil
		})
		if err != nil {
			return err
		}
	}
	header, order, err := safetensors.Header(tensors)
	if err != nil {
		return err
	}
	// A variable's boxes have one type, and so stay together and in order.
	order = slices.CompactFunc(order, func(a, b string) bool { return owners[a].Variable == owners[b].Variable })
	return d.write(fmt.Sprintf("%s%05d.safetensors", partPrefix, rank), func(w io.Writer) error {
		if err := writeAll(w, header); err != nil {
			return err
		}
		for _, key := range order {
			if err := d.share(owners[key], rank, func(rows box.Part) error { return writeAll(w, rows.Bytes()) }); err != nil {
				return err
			}
		}
		return nil
	})
}

// share visits the boxes of v that a rank writes. Ranks that hold the same part divide its rows, so each element is
// written once and all ranks write about as much.
func (d draft) share(v Variable, rank int, visit func(box.Part) error) error {
	replica, replicas := 0, 1
	for i, axis := range d.Mesh.Axes() {
		if d.Layouts[v.Variable][axis.Name] == mesh.Replicate {
			replica, replicas = replica*axis.Size+d.Mesh.Coordinate(rank, i), replicas*axis.Size
		}
	}
	return d.Storage.View(v.Variable, func(offset []int, part *tensor.Tensor) error {
		first, end := mesh.Span(height(part.Shape()), replicas, replica)
		return v.boxes(box.At(offset, part), first, end, visit)
	})
}

// commit adds the manifest, and gives the folder its name.
func (d draft) commit(path string) error {
	m := manifest{Version: version, State: d.State, Shapes: map[string]tensor.Shape{}, Files: d.sums}
	for _, v := range d.Variables {
		m.Shapes[v.Tensor] = v.Whole
	}
	for _, name := range slices.Sorted(maps.Keys(d.sums)) {
		if _, err := os.Stat(filepath.Join(d.dir, name)); err != nil {
			return fmt.Errorf("rank 0 cannot see what another rank wrote; use a folder that all ranks share: %w", err)
		}
	}
	text, err := m.encode()
	if err != nil {
		return err
	}
	if err := d.write(ManifestFile, func(w io.Writer) error { return writeAll(w, text) }); err != nil {
		return err
	}
	if err := d.disk.SyncDir(d.dir); err != nil {
		return err
	}
	if err := d.disk.Rename(d.dir, path); err != nil {
		return err
	}
	return d.disk.SyncDir(filepath.Dir(path))
}

// A Viewer lends out a rank's part of a variable, as an engine.Runner does.
type Viewer interface {
	View(v *graph.Variable, view func(offset []int, part *tensor.Tensor) error) error
}
