package xla

import (
	"maps"
	"slices"
	"sync"

	"github.com/shoal/shoal/internal/backend/xla/pjrt"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// A team is the ranks that run a Program together. It owns the buffers of all, until the last has left.
type team struct {
	program *Program
	client  *pjrt.Client
	// keepsPadding leaves it on the outputs, for a trial to see.
	keepsPadding bool

	mutex     sync.Mutex
	members   int
	variables []map[*ir.Variable]pjrt.Buffer // by rank; one that is missing is zeros
	calls     []*call
	// rounded holds the results of a function's rounding.
	rounded    map[placed]pjrt.Buffer
	roundedFor *ir.Func
	// pending waits for the latest work, and returns its error. A run that gives the host nothing returns before its
	// work is done, so that the next is queued meanwhile.
	pending func() error
}

// A call is one rank's side of a run.
type call struct {
	inputs, outputs map[string]*tensor.Tensor
	length          func(ir.Dim) int
	err             error
}

func newTeam(p *Program) *team {
	t := &team{program: p, client: p.device.client, calls: make([]*call, p.grid.Size()), rounded: map[placed]pjrt.Buffer{}}
	for range t.calls {
		t.variables = append(t.variables, map[*ir.Variable]pjrt.Buffer{})
	}
	return t
}

func (t *team) join() {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.members++
}

func (t *team) leave() error {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.members--
	if t.members > 0 {
		return nil
	}
	err := t.await(nil)
	t.dropRounded()
	for _, variables := range t.variables {
		t.client.Free(slices.Collect(maps.Values(variables))...)
		clear(variables)
	}
	return err
}

// await waits for the pending work, whose place next takes.
func (t *team) await(next func() error) error {
	wait := t.pending
	t.pending = next
	if wait == nil {
		return nil
	}
	return wait()
}

func (t *team) submit(rank int, c *call) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.calls[rank] = c
}

// settled returns a variable's buffer once no work is pending.
func (t *team) settled(rank int, v *ir.Variable) (pjrt.Buffer, error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	err := t.await(nil)
	return t.variables[rank][v], err
}

func (t *team) replace(rank int, v *ir.Variable, b pjrt.Buffer) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.dropRounded()
	t.client.Free(t.variables[rank][v])
	t.variables[rank][v] = b
}

// run runs f for the calls that all ranks have submitted.
func (t *team) run(f *ir.Func) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if !t.program.variables.Users[f] {
		t.dropTransient()
	}
	r := &run{team: t, bucket: t.bucketFor(t.program.bucketed[f]), values: map[placed]pjrt.Buffer{}}
	defer func() { t.client.Free(slices.Collect(maps.Values(r.values))...) }()
	err := r.all(f)
	for _, c := range t.calls {
		c.err = err
	}
}

// dropTransient frees the buffers of the transient variables, which are zeros from then on.
func (t *team) dropTransient() {
	for _, held := range t.variables {
		for _, v := range t.program.variables.Transient {
			if held[v] != 0 {
				t.client.Free(held[v])
				delete(held, v)
			}
		}
	}
}

// bucketFor returns the smallest bucket that holds those dimensions on all ranks. Of those that pad alike it takes the
// largest, so that they share a compilation.
func (t *team) bucketFor(dims ir.Shape) bucket {
	for i, b := range buckets[:len(buckets)-1] {
		overflows := func(d ir.Dim) bool {
			return slices.ContainsFunc(t.calls, func(c *call) bool { return c.length(d) > b.size(d) })
		}
		if !slices.ContainsFunc(dims, overflows) && !slices.Equal(b.sizes(dims), buckets[i+1].sizes(dims)) {
			return b
		}
	}
	return fullBucket
}
