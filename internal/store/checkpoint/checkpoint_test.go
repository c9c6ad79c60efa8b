package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/durable/durabletest"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// variables returns a scalar, a vector, codes, a cube, and a matrix of which two column sections have some rows.
func variables() []Variable {
	whole := func(name string, dtype tensor.DType, shape ...int) Variable {
		rows := []graph.Range{{End: height(shape)}}
		return Variable{Variable: graph.NewVariable(name, dtype, shape...), Tensor: name, Whole: shape, Rows: rows}
	}
	section := func(column int) Variable {
		rows := []graph.Range{{Start: 1, End: 3}, {Start: 5, End: 8}}
		return Variable{graph.NewVariable("section", tensor.Float32, 5, 3), WeightName("m"), tensor.Shape{9, 6}, rows, []int{column}}
	}
	return []Variable{
		whole(StepsName, tensor.Int32), whole(WeightName("v"), tensor.BFloat16, 7),
		section(0), whole(StateName("codes", "m"), tensor.Uint8, 3, 11), section(3),
		whole(WeightName("cube"), tensor.Float32, 4, 3, 5),
	}
}

// A job lays the variables out on a mesh.
type job struct {
	variables []Variable
	mesh      mesh.Mesh
	layouts   map[*graph.Variable]mesh.Layout
}

func randomJob(t testing.TB, rng *rand.Rand) job {
	m, err := mesh.New(mesh.Axis{Name: "a", Size: 1 + rng.IntN(4)}, mesh.Axis{Name: "b", Size: 1 + rng.IntN(3)})
	must(t, err)
	j := job{variables(), m, map[*graph.Variable]mesh.Layout{}}
	for _, v := range j.variables {
		choices := len(v.Shape()) + 1 // Replicate, and a Shard of each dimension
		j.layouts[v.Variable] = mesh.Layout{"a": mesh.Placement(rng.IntN(choices)), "b": mesh.Placement(rng.IntN(choices))}
	}
	return j
}

// A storage is one rank's memory. If it is written, each element says which variable and place it belongs to.
type storage struct {
	job
	rank    int
	written bool
	parts   map[*graph.Variable]*tensor.Tensor
}

func (j job) storage(rank int, written bool) storage {
	return storage{j, rank, written, map[*graph.Variable]*tensor.Tensor{}}
}

func (s storage) Fill(v *graph.Variable, fill func([]int, *tensor.Tensor) error) error {
	offset, size := s.mesh.Box(s.rank, v.Shape(), s.layouts[v])
	values := make([]float32, size.Len())
	for i := range values {
		if !s.written {
			break
		}
		place, stride := 1+20*slices.IndexFunc(s.variables, func(o Variable) bool { return o.Variable == v }), 1
		for d, rest := len(size)-1, i; d >= 0; d, rest = d-1, rest/size[d] {
			place, stride = place+(offset[d]+rest%size[d])*stride, stride*v.Shape()[d]
		}
		values[i] = float32(place)
	}
	s.parts[v] = tensor.FromFloat32s(values, size...).To(v.DType())
	return fill(offset, s.parts[v])
}

func (s storage) View(v *graph.Variable, view func([]int, *tensor.Tensor) error) error {
	return s.Fill(v, view)
}

func state(step int) State {
	return State{Identity: Identity{"seed": "1"}, Progress: Progress{Step: step, Whole: Totals{Loss: 0.1 + float64(step)}}}
}

func (j job) save(f Folder, step int) error {
	return comm.Launch(context.Background(), comm.Options{Ranks: j.mesh.Size()}, func(_ context.Context, r *comm.Rank) error {
		return f.Save(r, Snapshot{
			State: state(step), Variables: j.variables, Storage: j.storage(r.ID(), true), Mesh: j.mesh, Layouts: j.layouts,
			Files: func() (map[string][]byte, error) { return map[string][]byte{"config.json": []byte("{}")}, nil },
		})
	})
}

func open(t testing.TB, dir string) *Checkpoint {
	t.Helper()
	c, err := Open(t.Context(), dir, comm.Alone())
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func (j job) requireRestores(t testing.TB, c *Checkpoint) {
	t.Helper()
	for rank := range j.mesh.Size() {
		got, want := j.storage(rank, false), j.storage(rank, true)
		for _, v := range j.variables {
			must(t, errors.Join(c.Restore(got, v), want.Fill(v.Variable, func([]int, *tensor.Tensor) error { return nil })))
			if a, b := got.parts[v.Variable], want.parts[v.Variable]; !bytes.Equal(a.Bytes(), b.Bytes()) {
				t.Fatalf("rank %d of %v read %s as %v, want %v", rank, j.mesh, v.Tensor, a.Float32s(), b.Float32s())
			}
		}
	}
}

// fastFolder returns an empty folder on a disk that does not really sync.
func fastFolder(t *testing.T) Folder {
	dir := t.TempDir()
	disk, err := durabletest.New(dir, durabletest.Failure, -1)
	must(t, err)
	return Folder{disk, dir}
}

func TestAnyLayoutReadsWhatAnyOtherWrote(t *testing.T) {
	rng, f := rand.New(rand.NewPCG(1, 2)), fastFolder(t)
	for step := range 60 {
		must(t, randomJob(t, rng).save(f, step))
		c := open(t, f.Path(step))
		randomJob(t, rng).requireRestores(t, c)
		elements := 0
		for _, chunks := range c.chunks {
			for _, ch := range chunks {
				elements += ch.Size.Len()
			}
		}
		if want := 1 + 7 + 2*15 + 33 + 60; elements != want || !reflect.DeepEqual(c.State, state(step)) {
			t.Fatalf("%d elements were written, want %d; the state is %+v", elements, want, c.State)
		}
	}
}

func TestFrozenRowsComeFromElsewhere(t *testing.T) {
	f := fastFolder(t)
	must(t, job{variables: variables()}.save(f, 1))
	c, got := open(t, f.Path(1)), tensor.New(tensor.Float32, 3, 2)
	if c.Holds("m") || !c.Holds("v") || len(c.Tensors()) != 3 {
		t.Errorf("it holds %v", c.Tensors())
	}
	must(t, c.Fill("m", []int{2, 2}, got, func(_ []int, dst *tensor.Tensor) error {
		copy(dst.Float32s(), slices.Repeat([]float32{-1}, 6))
		return nil
	}))
	if want := []float32{46, 84, -1, -1, -1, -1}; !slices.Equal(got.Float32s(), want) {
		t.Errorf("got %v, want %v", got.Float32s(), want)
	}
	if err := c.Fill("m", []int{2, 2}, got, nil); err == nil || !strings.Contains(err.Error(), "m[2:5,2:4]") {
		t.Errorf("got %v", err)
	}
}

func TestEveryProcessLearnsOfDamageToAnyFile(t *testing.T) {
	f := fastFolder(t)
	m, err := mesh.New(mesh.Axis{Name: "a", Size: 2})
	must(t, errors.Join(err, job{variables: variables(), mesh: m}.save(f, 1)))
	for _, name := range []string{ManifestFile, "config.json", "part-00000.safetensors", "part-00001.safetensors"} {
		path := filepath.Join(f.Path(1), name)
		whole, err := os.ReadFile(path)
		must(t, err)
		flipped := slices.Clone(whole)
		flipped[len(flipped)/2] ^= 1
		for _, content := range [][]byte{flipped, whole[:len(whole)-1], append(slices.Clone(whole), ' '), {}, nil} {
			must(t, os.WriteFile(path, content, 0o666))
			if content == nil {
				must(t, os.Remove(path))
			}
			must(t, comm.Launch(t.Context(), comm.Options{Ranks: 3}, func(ctx context.Context, r *comm.Rank) error {
				if _, err := Open(ctx, f.Path(1), r); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), name) {
					t.Errorf("with %d of the %d bytes of %s, rank %d got %v", len(content), len(whole), name, r.ID(), err)
				}
				return nil
			}))
		}
		must(t, os.WriteFile(path, whole, 0o666))
	}
}

func TestAFaultAtAnyOperationLeavesOnlyWholeCheckpoints(t *testing.T) {
	m, err := mesh.New(mesh.Axis{Name: "a", Size: 2})
	must(t, err)
	j := job{variables: variables(), mesh: m}
	for _, fault := range durabletest.Faults() {
		for at, struck := 0, true; struck; at++ {
			f := fastFolder(t)
			must(t, j.save(f, 1))
			disk, err := durabletest.New(f.Dir, fault, at)
			must(t, err)
			failure := j.save(Folder{disk, f.Dir}, 2)
			if failure == nil {
				failure = Folder{disk, f.Dir}.Remove(1)
			}
			must(t, errors.Join(disk.Reboot(), Folder{durable.OS{}, f.Dir}.Sweep()))
			steps, err := f.Steps()
			entries, _ := os.ReadDir(f.Dir)
			struck = disk.Operations() > at
			if struck != (failure != nil) || len(steps) == 0 || len(entries) != len(steps) || !struck && steps[0] != 2 {
				t.Fatalf("%v at %d gave %v, and left %v, %v", fault, at, failure, entries, err)
			}
			for _, step := range steps {
				j.requireRestores(t, open(t, f.Path(step)))
			}
		}
	}
}

func TestUnlistedFindsWhatWasAddedToACheckpoint(t *testing.T) {
	f, j := fastFolder(t), job{variables: variables()}
	must(t, j.save(f, 9))
	notes := filepath.Join(f.Path(9), "notes", "scores.txt")
	must(t, os.Mkdir(filepath.Dir(notes), 0o777))
	must(t, os.WriteFile(notes, nil, 0o666))
	must(t, os.Mkdir(f.Path(10), 0o777))
	for step, want := range map[int]string{9: notes, 10: f.Path(10)} {
		if got, err := f.Unlisted(step); err != nil || !slices.Equal(got, []string{want}) {
			t.Errorf("got %q, %v; want %s", got, err, want)
		}
	}
}
