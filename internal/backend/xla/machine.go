package xla

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/shoal/shoal/internal/backend"
	"github.com/shoal/shoal/internal/backend/xla/pjrt"
	"github.com/shoal/shoal/internal/base/profile"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/format/box"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// machine is a rank's place in its team.
type machine struct {
	*team
	rank *comm.Rank

	// recent keeps copies of the last few variables that were viewed, since a model is saved a few rows at a time.
	recent      []hostCopy
	recentMutex sync.Mutex
}

type hostCopy struct {
	variable *ir.Variable
	tensor   *tensor.Tensor
}

// recentCopies is as many variables as a parameter's rows lie in.
const recentCopies = 4

// Start implements backend.Program.
func (p *Program) Start(_ mesh.Mesh, rank *comm.Rank) (backend.Machine, error) {
	if p.device.client == nil || p.isEstimate {
		return nil, errors.New("a program that is only estimated, or is compiled for a target, cannot start")
	}
	if rank.Size() > 1 && !rank.InProcess() {
		return nil, errors.New("the devices of a job must all belong to one process; start it without mpirun or srun")
	}
	key := p.started.Add(1)
	if rank.ID() == 0 {
		p.teams.Store(key, newTeam(p))
		defer p.teams.Delete(key)
	}
	keys, err := rank.Share(binary.LittleEndian.AppendUint64(nil, key))
	if err != nil {
		return nil, err
	}
	found, _ := p.teams.Load(binary.LittleEndian.Uint64(keys[0]))
	if err := rank.Barrier(); err != nil { // rank 0 gives up the key only after this, unless the job has failed
		return nil, err
	}
	m := &machine{team: found.(*team), rank: rank}
	m.join()
	return m, nil
}

// Run implements backend.Machine. The first rank runs the function for all, since XLA starts replicas together.
func (m *machine) Run(f *ir.Func, inputs map[string]*tensor.Tensor, length func(ir.Dim) int) (
	map[string]*tensor.Tensor, error,
) {
	start, own := time.Now(), &call{inputs: inputs, length: length, outputs: map[string]*tensor.Tensor{}}
	m.recent = nil
	m.submit(m.rank.ID(), own)
	if err := m.rank.Barrier(); err != nil {
		return nil, err
	}
	if m.rank.ID() == 0 {
		m.run(f)
	}
	if err := m.rank.Barrier(); err != nil {
		return nil, err
	}
	if observe := m.rank.Observer; observe != nil {
		observe(profile.Event{Name: f.Name + ", which XLA runs as a whole", Start: start, End: time.Now()})
	}
	return own.outputs, own.err
}

// View implements backend.Machine.
func (m *machine) View(v *ir.Variable, size tensor.Shape, view func(*tensor.Tensor) error) (err error) {
	t := m.takeRecent(v)
	if t == nil {
		t, err = m.fetch(v, size)
		if err != nil {
			return err
		}
	}
	m.recentMutex.Lock()
	m.recent = append(m.recent[max(0, len(m.recent)+1-recentCopies):], hostCopy{v, t})
	m.recentMutex.Unlock()
	return view(t)
}

func (m *machine) takeRecent(v *ir.Variable) (t *tensor.Tensor) {
	m.recentMutex.Lock()
	defer m.recentMutex.Unlock()
	if i := slices.IndexFunc(m.recent, func(c hostCopy) bool { return c.variable == v }); i >= 0 {
		t, m.recent = m.recent[i].tensor, slices.Concat(m.recent[:i], m.recent[i+1:])
	}
	return t
}

// Edit implements backend.Machine.
func (m *machine) Edit(v *ir.Variable, size tensor.Shape, edit func(*tensor.Tensor) error) error {
	m.takeRecent(v)
	t, err := m.fetch(v, size)
	if err == nil {
		err = edit(t)
	}
	if err != nil {
		return err
	}
	buffer, err := m.client.Upload(m.rank.ID(), resized(t, fullBucket.sizes(v.Type().Shape)))
	if err == nil {
		m.replace(m.rank.ID(), v, buffer)
	}
	return err
}

func (m *machine) fetch(v *ir.Variable, size tensor.Shape) (*tensor.Tensor, error) {
	buffer, err := m.settled(m.rank.ID(), v)
	if buffer == 0 || err != nil {
		return tensor.New(v.Type().DType, size...), err
	}
	return download(m.client, buffer, v.Type().DType, fullBucket.sizes(v.Type().Shape), size)
}

// Close implements backend.Machine.
func (m *machine) Close() error {
	m.rank.Drain()
	return m.leave()
}

func download(c *pjrt.Client, b pjrt.Buffer, dtype tensor.DType, padded, size tensor.Shape) (*tensor.Tensor, error) {
	t := tensor.New(dtype, padded...)
	err := c.Download(t, b)
	return resized(t, size), err
}

// resized returns t with each dimension cut short or extended with zeros.
func resized(t *tensor.Tensor, shape tensor.Shape) *tensor.Tensor {
	if slices.Equal(t.Shape(), shape) {
		return t
	}
	result := tensor.New(t.DType(), shape...)
	box.AtOrigin(result).CopyFrom(box.AtOrigin(t))
	return result
}
