package cpu

import (
	"time"

	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// partOf returns span number index of a view's dimension, or all of the view for ir.Whole.
func partOf(v *view, dim, spans, index int) part {
	if dim == ir.Whole {
		return part{v.Data, 1, len(v.Data), len(v.Data)}
	}
	start, end := mesh.Span(v.shape[dim], spans, index)
	return v.between(dim, start, end)
}

// appendPieces appends the part as equal pieces, whose size divides that of its runs.
func (p part) appendPieces(pieces [][]byte, size int) [][]byte {
	for offset := 0; offset < p.bytes(); offset += size {
		pieces = append(pieces, p.at(offset, size))
	}
	return pieces
}

// pieceBytes returns the size of the pieces, contiguous at both ends, in which a rank's part
// of x travels to another. Both can work it out, from x and from the result as each has them.
func pieceBytes(e ir.Exchange, x, result tensor.Shape, dtype tensor.DType, from, to int) int {
	outer, size := max(e.Split, e.Join, 0), dtype.Size()
	for d := outer; d < len(x); d++ {
		start, end := 0, x[d]
		switch d {
		case e.Split:
			start, end = mesh.Span(x[d], e.Count, to)
		case e.Join:
			start, end = mesh.Span(result[d], e.Count, from)
		}
		size *= end - start
	}
	return size
}

// landing returns where, in the buffer of a Post, the data of another rank arrives.
func landing(buffer *view, e ir.Exchange, self, from int) part {
	if e.Join != ir.Whole {
		return partOf(buffer, e.Join, e.Count, from)
	}
	if from > self {
		from--
	}
	return partOf(buffer, 0, e.Count-1, from)
}

// bucket is neighbouring Posts, which travel as one message to each peer.
type bucket struct {
	machine         *Machine
	posts           []*call
	sends, receives []comm.Message
	messageOf       map[int]int // by peer
	exchange        *comm.Exchange
	awaited         bool      // by a step that is already bound
	posted          time.Time // kept only while the machine is observed
}

func (b *bucket) add(c *call) {
	e, m := c.Attr.(ir.Exchange), b.machine
	for i := range e.Count {
		peer := m.mesh.Peer(m.rank.ID(), e.Axis, i)
		if _, known := b.messageOf[peer]; !known && peer != m.rank.ID() {
			b.messageOf[peer] = len(b.sends)
			b.sends, b.receives = append(b.sends, comm.Message{Peer: peer}), append(b.receives, comm.Message{Peer: peer})
		}
	}
	b.posts = append(b.posts, c)
}

func (b *bucket) post() error {
	for i := range b.sends {
		b.sends[i].Segments, b.receives[i].Segments = b.sends[i].Segments[:0], b.receives[i].Segments[:0]
	}
	for _, c := range b.posts {
		b.address(c)
	}
	b.exchange = b.machine.rank.Post(b.sends, b.receives)
	for _, c := range b.posts {
		if e, self := c.exchange(); e.Join != ir.Whole {
			size := pieceBytes(e, c.args[0].shape, c.results[0].shape, c.args[0].DType, self, self)
			c.copyPart(landing(&c.results[0], e, self, self), partOf(&c.args[0], e.Split, e.Count, self), size)
		}
	}
	return nil
}

// address adds what one Post sends and receives to the messages.
func (b *bucket) address(c *call) {
	x, buffer, m := &c.args[0], &c.results[0], b.machine
	e, self := c.exchange()
	for other := range e.Count {
		if other == self {
			continue
		}
		i := b.messageOf[m.mesh.Peer(m.rank.ID(), e.Axis, other)]
		send, receive := &b.sends[i], &b.receives[i]
		send.Segments = partOf(x, e.Split, e.Count, other).
			appendPieces(send.Segments, pieceBytes(e, x.shape, buffer.shape, x.DType, self, other))
		receive.Segments = landing(buffer, e, self, other).
			appendPieces(receive.Segments, pieceBytes(e, x.shape, buffer.shape, x.DType, other, self))
	}
}

// exchange returns the call's collective, and this rank's place among those in it.
func (c *call) exchange() (e ir.Exchange, self int) {
	e = c.Attr.(ir.Exchange)
	return e, c.machine.mesh.Coordinate(c.machine.rank.ID(), e.Axis)
}

func (b *bucket) wait() error { return b.exchange.Wait() }

func runChunk(c *call) error {
	e, self := c.exchange()
	src := partOf(&c.args[0], e.Split, e.Count, self)
	c.copyPart(partOf(&c.results[0], ir.Whole, 1, 0), src, src.size)
	return nil
}

func runLead(c *call) error {
	if _, self := c.exchange(); self == 0 {
		c.copyUnlessSame(c.results[0].Data, c.args[0].Data)
	} else {
		clear(c.results[0].Data)
	}
	return nil
}
