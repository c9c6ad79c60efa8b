package xla

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/shoal/shoal/internal/ir"
	"github.com/shoal/shoal/internal/pjrt"
	"github.com/shoal/shoal/tensor"
)

// A team is the ranks that run a Program together. It owns the buffers of all, until the last has left.
type team struct {
	program *Program
	client  *pjrt.Client

	mutex     sync.Mutex
	members   int
	variables []map[*ir.Variable]pjrt.Buffer // by rank; one that is missing is zeros
	calls     []*call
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
	t := &team{program: p, client: p.device.client, calls: make([]*call, p.grid.Size())}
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
	if t.members--; t.members > 0 {
		return nil
	}
	err := t.await(nil)
	for _, variables := range t.variables {
		t.client.Free(slices.Collect(maps.Values(variables))...)
		clear(variables)
	}
	return err
}

// await waits for the pending work, whose place next takes.
func (t *team) await(next func() error) error {
	wait := t.pending
	if t.pending = next; wait == nil {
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
	t.client.Free(t.variables[rank][v])
	t.variables[rank][v] = b
}

// run runs f for the calls that all ranks have submitted.
func (t *team) run(f *ir.Func) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	r := &run{team: t, bucket: t.bucketFor(f), values: map[placed]pjrt.Buffer{}}
	defer func() { t.client.Free(slices.Collect(maps.Values(r.values))...) }()
	err := r.all(f)
	for _, c := range t.calls {
		c.err = err
	}
}

// bucketFor returns the smallest bucket that holds the inputs of all ranks. Of those that pad alike it takes the largest,
// so that they share a compilation.
func (t *team) bucketFor(f *ir.Func) bucket {
	var dims ir.Shape
	for _, n := range f.Nodes {
		if n.Op == ir.Input {
			dims = append(dims, n.Results[0].Shape...)
		}
	}
	if hasOtherExtent(f, dims) {
		return fullBucket
	}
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

// hasOtherExtent reports whether f has a dynamic dimension that is not among those of its inputs, and so is at its bound.
func hasOtherExtent(f *ir.Func, given ir.Shape) bool {
	return slices.ContainsFunc(f.Nodes, func(n *ir.Node) bool {
		for v := range n.Values() {
			for _, d := range v.Shape {
				if d.Extent != nil && d.Extent.Part == nil && !slices.Contains(given, d) {
					return true
				}
			}
		}
		return false
	})
}

// A run is a function on its way through its regions.
type run struct {
	*team
	bucket
	values map[placed]pjrt.Buffer
}

// placed is a rank's value or length.
type placed struct {
	rank int
	source
}

func (r *run) all(f *ir.Func) error {
	regions, err := r.program.regions(variant{f, r.bucket})
	for i := 0; i < len(regions) && err == nil; i++ {
		if err = r.execute(regions[i]); err == nil && regions[i].then != nil {
			err = r.callGo(regions[i].then)
		}
	}
	for _, n := range f.Nodes {
		for rank := 0; n.Op == ir.Output && rank < len(r.calls) && err == nil; rank++ {
			r.calls[rank].outputs[n.Attr.(string)], err = r.toHost(rank, n.Args[0])
		}
	}
	return err
}

// buffer returns what a parameter is given, which it uploads if it is still on the host.
func (r *run) buffer(rank int, s source) (b pjrt.Buffer, err error) {
	if v := s.variable; v != nil {
		if r.variables[rank][v] == 0 {
			r.variables[rank][v], err = r.client.Upload(rank, tensor.New(v.Type().DType, r.sizes(v.Type().Shape)...))
		}
		return r.variables[rank][v], err
	}
	if b = r.values[placed{rank, s}]; b != 0 {
		return b, nil
	}
	if c := r.calls[rank]; s.value == nil {
		return r.upload(rank, s, tensor.FromInt32s([]int32{int32(c.length(s.dim))}))
	}
	return r.upload(rank, s, r.calls[rank].inputs[s.value.Node.Attr.(ir.Port).Name])
}

func (r *run) upload(rank int, s source, t *tensor.Tensor) (b pjrt.Buffer, err error) {
	if s.value != nil {
		t = resized(t, r.sizes(s.value.Shape))
	}
	b, err = r.client.Upload(rank, t)
	r.keep(rank, s, b)
	return b, err
}

func (r *run) keep(rank int, s source, b pjrt.Buffer) {
	r.client.Free(r.values[placed{rank, s}])
	r.values[placed{rank, s}] = b
}

func (r *run) lengths(rank int, v *ir.Value) tensor.Shape {
	shape := make(tensor.Shape, v.Rank())
	for i, d := range v.Shape {
		shape[i] = r.calls[rank].length(d)
	}
	return shape
}

func (r *run) toHost(rank int, v *ir.Value) (*tensor.Tensor, error) {
	if err := r.await(nil); err != nil {
		return nil, err
	}
	b, err := r.buffer(rank, source{value: v})
	if err != nil {
		return nil, err
	}
	return download(r.client, b, v.DType, r.sizes(v.Shape), r.lengths(rank, v))
}

func (r *run) execute(region *region) (err error) {
	if region.executable == nil {
		return nil
	}
	arguments := make([][]pjrt.Buffer, len(r.calls))
	for rank := range arguments {
		arguments[rank] = make([]pjrt.Buffer, len(region.sources))
		for i, s := range region.sources {
			if arguments[rank][i], err = r.buffer(rank, s); err != nil {
				return err
			}
		}
	}
	results, wait, err := region.executable.Execute(arguments)
	if err != nil {
		return err
	}
	var faults []pjrt.Buffer
	for rank, buffers := range results {
		for i, v := range region.exports {
			r.keep(rank, source{value: v}, buffers[i])
		}
		buffers = buffers[len(region.exports):]
		for i, v := range region.writes {
			r.client.Free(r.variables[rank][v])
			r.variables[rank][v] = buffers[i]
		}
		faults = append(faults, buffers[len(region.writes):]...)
	}
	client := r.client
	return r.await(func() error {
		defer client.Free(faults...)
		return cmp.Or(wait(), region.readFaults(client, faults))
	})
}

func (r *region) readFaults(client *pjrt.Client, faults []pjrt.Buffer) error {
	fault := tensor.New(tensor.Int32, 4)
	for _, b := range faults {
		if err := client.Download(fault, b); err != nil {
			return err
		}
		if f := fault.Int32s(); f[0] > 0 {
			c := r.checks[f[0]-1]
			return blame(c.node, c.describe(f[1], f[2], f[3]))
		}
	}
	return nil
}

func blame(n *ir.Node, err error) error { return &ir.Error{Op: n.Label(), Source: n.Source, Err: err} }

// callGo calls an Opaque's function for each rank in turn.
func (r *run) callGo(n *ir.Node) (err error) {
	for rank := range r.calls {
		args, results := make([]*tensor.Tensor, len(n.Args)), make([]*tensor.Tensor, len(n.Results))
		for i, v := range n.Args {
			if v == nil {
				continue
			}
			if args[i], err = r.toHost(rank, v); err != nil {
				return err
			}
		}
		for v := range n.Values() {
			results[v.Index()] = tensor.New(v.DType, r.lengths(rank, v)...)
		}
		if err := n.Attr.(*ir.Callback).Run(args, results); err != nil {
			return blame(n, err)
		}
		for v := range n.Values() {
			if _, err := r.upload(rank, source{value: v}, results[v.Index()]); err != nil {
				return err
			}
		}
	}
	return nil
}
