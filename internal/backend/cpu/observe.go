package cpu

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/base/profile"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// runStep runs a step, and tells any observer what it did.
func (m *Machine) runStep(s *step) error {
	observe := m.rank.Observer
	if observe == nil {
		return s.run()
	}
	if s.name == "" {
		s.name = s.describe()
	}
	e := profile.Event{Name: s.name}
	m.pool.Meter(&e.Usage)
	e.Start = time.Now()
	err := s.run()
	e.End = time.Now()
	m.pool.Meter(nil)
	if err != nil {
		return err
	}
	for _, c := range s.calls {
		e.FLOPs += c.flops()
		e.Bytes += c.bytes()
	}
	switch {
	case s.posts != nil:
		s.posts.posted = e.Start
	case s.awaits != nil:
		e.Kind = profile.Wait
		observe(s.awaits.transfer(e.End))
	}
	observe(e)
	return nil
}

func (b *bucket) transfer(end time.Time) profile.Event {
	e := profile.Event{Kind: profile.Transfer, Name: b.describe(), Start: b.posted, End: end}
	for _, c := range b.posts {
		e.Bytes += int64(c.BytesSent(b.machine.length))
	}
	return e
}

func (b *bucket) describe() string {
	return distinct(b.posts, func(c *call) string { return c.Attr.(ir.Exchange).Name() })
}

func (s *step) describe() string {
	switch {
	case s.posts != nil:
		return "post " + s.posts.describe()
	case s.awaits != nil:
		return "wait for " + s.awaits.describe()
	}
	return distinct(s.calls, (*call).describe)
}

// distinct joins the names of calls, each once.
func distinct(calls []*call, name func(*call) string) string {
	var names []string
	for _, c := range calls {
		names = append(names, name(c))
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}

// describe names a product by its sizes at the bounds, M by N by K, and any other op by what it computes.
func (c *call) describe() string {
	var ops []string
	for _, member := range c.Members() {
		if member.Op != ir.GEMM && member.Op != ir.Broadcast {
			ops = append(ops, member.Op.String())
		}
	}
	const mostOps = 5
	if len(ops) > mostOps {
		ops = append(ops[:mostOps-1], fmt.Sprintf("and %d more", len(ops)-mostOps+1))
	}
	if productOf(c.Node) == nil {
		return cmp.Or(strings.Join(ops, " "), ir.Broadcast.String())
	}
	args := firstMatMul(c.machine.program.callAtBounds(c.Node))
	letter := map[bool]string{false: "n", true: "t"}
	name := fmt.Sprintf("gemm %s%s %dx%dx%d", letter[args.A.Transposed], letter[args.B.Transposed], args.M, args.N, args.K)
	for _, term := range args.More {
		name += fmt.Sprint("+", term.K)
	}
	return strings.Join(append([]string{name}, ops...), " ")
}

// flops counts, of attention, only the pairs of tokens that see each other.
func (c *call) flops() float64 {
	flops := c.FLOPs(c.machine.length)
	if c.Op != ir.Attention && c.Op != ir.AttentionGrad || flops == 0 {
		return flops
	}
	args, pairs := attentionArgs(c), 0
	for _, position := range args.Positions {
		pairs += kernel.KeysInReach(int(position), args.Window, args.Chunk)
	}
	return flops * float64(2*pairs) / float64(args.Tokens*(args.Tokens+1))
}

// bytes counts each argument and result once.
func (c *call) bytes() (total int64) {
	if c.Op == ir.Write || c.Op == ir.Gather { // which touch little of theirs, or nothing
		return 0
	}
	for _, v := range c.views {
		total += int64(len(v.Data))
	}
	return total
}
