package xla

import (
	"cmp"

	"github.com/shoal/shoal/internal/backend/xla/pjrt"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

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
	if err != nil {
		return err
	}
	if err := r.round(f); err != nil {
		return err
	}
	for _, region := range regions {
		err := r.execute(region)
		if err == nil && region.then != nil {
			err = r.callGo(region.then)
		}
		if err != nil {
			return err
		}
	}
	for _, n := range f.Nodes {
		if n.Op != ir.Output {
			continue
		}
		for rank, c := range r.calls {
			c.outputs[n.Attr.(string)], err = r.toHost(rank, n.Args[0])
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// buffer returns what a parameter is given, which it uploads if it is still on the host.
func (r *run) buffer(rank int, s source) (b pjrt.Buffer, err error) {
	if v := s.variable; v != nil {
		if r.variables[rank][v] == 0 {
			err = r.zero(v)
		}
		return r.variables[rank][v], err
	}
	b = cmp.Or(r.values[placed{rank, s}], r.rounded[placed{rank, s}])
	if b != 0 {
		return b, nil
	}
	c := r.calls[rank]
	if s.value == nil {
		return r.upload(rank, s, tensor.FromInt32s([]int32{int32(c.length(s.dim))}))
	}
	return r.upload(rank, s, c.inputs[s.value.Node.Attr.(ir.Port).Name])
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

func (r *run) toHost(rank int, v *ir.Value) (*tensor.Tensor, error) {
	if err := r.await(nil); err != nil {
		return nil, err
	}
	b, err := r.buffer(rank, source{value: v})
	if err != nil {
		return nil, err
	}
	size := v.Shape.Lengths(r.calls[rank].length)
	if r.keepsPadding {
		size = r.sizes(v.Shape)
	}
	return download(r.client, b, v.DType, r.sizes(v.Shape), size)
}

func (r *run) execute(region *region) (err error) {
	if region.executable == nil {
		return nil
	}
	arguments := make([][]pjrt.Buffer, len(r.calls))
	for rank := range arguments {
		arguments[rank] = make([]pjrt.Buffer, len(region.sources))
		for i, s := range region.sources {
			arguments[rank][i], err = r.buffer(rank, s)
			if err != nil {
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
			return c.node.Blame(c.describe(f[1], f[2], f[3]))
		}
	}
	return nil
}

// callGo calls an Opaque's function for each rank in turn.
func (r *run) callGo(n *ir.Node) (err error) {
	for rank := range r.calls {
		args, results := make([]*tensor.Tensor, len(n.Args)), make([]*tensor.Tensor, len(n.Results))
		for i, v := range n.Args {
			if v == nil {
				continue
			}
			args[i], err = r.toHost(rank, v)
			if err != nil {
				return err
			}
		}
		for v := range n.Values() {
			results[v.Index()] = tensor.New(v.DType, v.Shape.Lengths(r.calls[rank].length)...)
		}
		if err := n.Attr.(*ir.Callback).Run(args, results); err != nil {
			return n.Blame(err)
		}
		for v := range n.Values() {
			if _, err := r.upload(rank, source{value: v}, results[v.Index()]); err != nil {
				return err
			}
		}
	}
	return nil
}
