package cpu

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/compiler/passes"
	"github.com/shoal/shoal/tensor"
)

// binder turns a function's nodes into the steps of an entry.
type binder struct {
	*Machine
	entry
	layout *passes.Layout
	// The latest step, if later nodes may join it.
	batch  *loopBatch
	bucket *bucket
	// buckets has the bucket of each Post.
	buckets map[*ir.Node]*bucket
}

func (m *Machine) bind(f *ir.Func, layout *passes.Layout) *entry {
	b := binder{Machine: m, layout: layout, buckets: map[*ir.Node]*bucket{}}
	b.dims = map[ir.Dim]*dynamicDim{}
	for _, n := range f.Nodes {
		if n.Op == ir.Await || n.Op == ir.AwaitSum {
			b.addWait(b.buckets[n.Args[0].Node])
		}
		switch run := routineOf(n).run; {
		case run != nil:
			c := b.call(n)
			b.addStep(step{run: func() error { return c.Blame(run(c)) }, calls: []*call{c}})
		case n.Op == ir.Post:
			b.addPost(b.call(n))
		case m.program.loops[n] != nil:
			b.addLoop(b.call(n))
		}
	}
	return &b.entry
}

func (b *binder) addStep(s step) {
	b.steps, b.batch, b.bucket = append(b.steps, s), nil, nil
}

// addWait makes the first op that needs a bucket wait for all of it.
func (b *binder) addWait(posted *bucket) {
	if !posted.awaited {
		posted.awaited = true
		b.addStep(step{run: posted.wait, awaits: posted})
	}
}

func (b *binder) addPost(c *call) {
	if b.bucket == nil {
		next := &bucket{machine: b.Machine, messageOf: map[int]int{}}
		b.addStep(step{run: next.post, posts: next})
		b.bucket = next
	}
	b.bucket.add(c)
	b.buckets[c.Node] = b.bucket
}

func (b *binder) addLoop(c *call) {
	reads, writes := b.spans(c.Args), b.spans(c.Results)
	if b.batch == nil || b.batch.conflicts(reads, writes) {
		next := &loopBatch{machine: b.Machine}
		b.addStep(step{run: next.run})
		b.batch = next
	}
	b.batch.add(c.loop, reads, writes)
	last := &b.steps[len(b.steps)-1]
	last.calls = append(last.calls, c)
}

// spans returns the parts of the block that values occupy.
func (b *binder) spans(values []*ir.Value) (spans []span) {
	for _, v := range values {
		if buffer := b.layout.Values[v]; buffer != nil {
			start := b.program.offset(buffer)
			spans = append(spans, span{start, start + buffer.Size})
		}
	}
	return spans
}

func (b *binder) call(n *ir.Node) *call {
	c := b.program.newCall(n)
	c.machine, c.pool = b.Machine, b.pool
	for i, v := range c.views {
		if buffer := b.layout.Values[v.value]; buffer != nil {
			c.views[i].storage = b.memory(buffer)
		} else if v.value != nil {
			c.views[i].storage = v.value.Root().Node.Attr.(*tensor.Tensor).Bytes()
		}
	}
	if buffer := b.layout.Scratch[n]; buffer != nil {
		c.scratch = b.memory(buffer)
	}
	if l := b.program.loops[n]; l != nil {
		c.loop = l.bind(c)
	}
	b.track(c)
	return c
}
