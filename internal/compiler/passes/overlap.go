package passes

import (
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
)

// bucketBytes is how much a bucket of collectives holds before it is posted: enough to hide
// the latency, and little enough that two in flight cost no memory to speak of.
const bucketBytes = 8 << 20

// overlap cuts each collective into a Post and an Await, and puts other work between them.
// A back end sends neighbouring Posts together, so posting in a row makes a bucket.
//
// Weights are gathered one bucket ahead of their use. Any other collective is awaited only
// when heavy work needs it, or when the next bucket on its axis is posted; light work that
// depends on it, such as adding it to an accumulator, waits too. All ranks run this one
// order, so they cannot deadlock.
func (p *Placer) overlap(f *ir.Func) {
	o := overlapper{
		Placer: p, after: dependencies(f), posts: map[*ir.Node]*ir.Node{}, open: map[*ir.Node]bool{},
		pending: make([][]*ir.Node, len(p.axes)), flying: make([][]*ir.Node, len(p.axes)), renamed: renaming{},
	}
	o.bucketWeights(f)
	for _, n := range f.Nodes {
		o.visit(n)
	}
	for _, n := range f.Nodes {
		o.finish(n)
	}
	f.Nodes = o.order
}

type overlapper struct {
	*Placer
	after   map[*ir.Node][]*ir.Node
	order   []*ir.Node
	renamed renaming
	posts   map[*ir.Node]*ir.Node // by collective

	weights  [][]*ir.Node // buckets of gathers
	bucketOf map[*ir.Node]int

	open            map[*ir.Node]bool // met, but not finished
	waiting         []*ir.Node        // light work that depends on open nodes
	pending, flying [][]*ir.Node      // by axis: the bucket that is filling, and the one posted
}

// dependencies returns what each node must follow: its arguments, and, if its result is
// written to a variable, the earlier readers of that variable, or it could not be in place.
func dependencies(f *ir.Func) map[*ir.Node][]*ir.Node {
	written := map[*ir.Value]any{}
	for _, n := range f.Nodes {
		if n.Op == ir.Write {
			written[n.Args[0].Root()] = n.Attr
		}
	}
	after, readers := make(map[*ir.Node][]*ir.Node, len(f.Nodes)), map[any][]*ir.Node{}
	for _, n := range f.Nodes {
		for result := range n.Values() {
			after[n] = append(after[n], readers[written[result]]...)
		}
		for arg := range n.Operands() {
			after[n] = append(after[n], arg.Node)
			if arg.Root().Node.Op == ir.Read {
				variable := arg.Root().Node.Attr
				readers[variable] = append(readers[variable], n)
			}
		}
	}
	return after
}

func isLightWork(n *ir.Node) bool {
	return n.Members()[0].Op.Is(ir.Cheap|ir.Elementwise|ir.Reducing) || n.Op == ir.Output
}

func bytesIn(bucket []*ir.Node) (total int) {
	for _, n := range bucket {
		total += max(n.Args[0].Bytes(), n.Results[0].Bytes())
	}
	return total
}

func (o *overlapper) bucketWeights(f *ir.Func) {
	o.bucketOf = map[*ir.Node]int{}
	for _, n := range f.Nodes {
		if !n.GathersVariable() {
			continue
		}
		last := len(o.weights) - 1
		if last < 0 || bytesIn(o.weights[last])+n.Results[0].Bytes() > bucketBytes {
			o.weights, last = append(o.weights, nil), last+1
		}
		o.weights[last], o.bucketOf[n] = append(o.weights[last], n), last
	}
}

func (o *overlapper) visit(n *ir.Node) {
	if bucket, ok := o.bucketOf[n]; ok {
		for _, gathers := range o.weights[bucket:min(bucket+2, len(o.weights))] {
			o.prefetch(gathers)
		}
		o.await(n)
		return
	}
	o.open[n] = true
	if o.isBlocked(n) && isLightWork(n) {
		o.waiting = append(o.waiting, n)
		return
	}
	o.start(n)
}

func (o *overlapper) isBlocked(n *ir.Node) bool {
	return slices.ContainsFunc(o.after[n], func(earlier *ir.Node) bool { return o.open[earlier] })
}

func (o *overlapper) prefetch(gathers []*ir.Node) {
	if o.posts[gathers[0]] != nil {
		return
	}
	for _, n := range gathers { // a cast moves up with its gather; tidy drops its later listing
		o.order = append(o.order, n.Args[0].Node)
	}
	for _, n := range gathers {
		o.post(n)
	}
}

// start finishes what n follows, and then runs n or adds it to its bucket.
func (o *overlapper) start(n *ir.Node) {
	for _, earlier := range o.after[n] {
		o.finish(earlier)
	}
	if !n.Op.Is(ir.Sends) {
		o.renamed.apply(n)
		o.order, o.open[n] = append(o.order, n), false
		return
	}
	axis := n.Attr.(ir.Exchange).Axis
	o.pending[axis] = append(o.pending[axis], n)
	// Along other axes than data axes travel activations, which the next op is waiting for.
	if !o.axes[axis].Data || bytesIn(o.pending[axis]) >= bucketBytes {
		o.postBucket(axis)
		o.runUnblocked()
	}
}

// finish makes the results of n available, if they are not.
func (o *overlapper) finish(n *ir.Node) {
	if !o.open[n] {
		return
	}
	if i := slices.Index(o.waiting, n); i >= 0 {
		o.waiting = slices.Delete(o.waiting, i, i+1)
		o.start(n)
	}
	if !o.open[n] {
		return
	}
	if o.posts[n] == nil {
		o.postBucket(n.Attr.(ir.Exchange).Axis)
	}
	o.await(n)
}

func (o *overlapper) postBucket(axis int) {
	previous := o.flying[axis]
	o.flying[axis], o.pending[axis] = o.pending[axis], nil
	for _, n := range o.flying[axis] {
		o.post(n)
	}
	for _, n := range previous {
		if o.open[n] {
			o.await(n)
		}
	}
}

func (o *overlapper) runUnblocked() {
	for {
		i := slices.IndexFunc(o.waiting, func(n *ir.Node) bool { return !o.isBlocked(n) })
		if i < 0 {
			return
		}
		n := o.waiting[i]
		o.waiting = slices.Delete(o.waiting, i, i+1)
		o.start(n)
	}
}

func (o *overlapper) post(n *ir.Node) {
	o.renamed.apply(n)
	o.posts[n] = ir.NewNode(n.Origin, ir.Post, n.Attr, n.Args[0])
	o.order = append(o.order, o.posts[n])
}

func (o *overlapper) await(n *ir.Node) {
	op := ir.Await
	if n.Op == ir.AllReduce {
		op = ir.AwaitSum
	}
	await := ir.NewNode(n.Origin, op, n.Attr, append([]*ir.Value{o.posts[n].Results[0]}, n.Args...)...)
	o.renamed.add(n.Results, await.Results)
	o.order, o.open[n] = append(o.order, await), false
}
