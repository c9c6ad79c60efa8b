package infer

import (
	"slices"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/data/feed"
)

// A stock hands out pages, or slots, and takes each back when its last holder lets go.
type stock struct {
	holders []int
	free    []int32
	// from and to are the copies that are yet to be made. Each holds its source until then.
	from, to []int32
}

func newStock(size int) stock {
	s := stock{holders: make([]int, size)}
	for i := range size {
		s.free = append(s.free, int32(size-1-i))
	}
	return s
}

func (s *stock) take() int32 {
	last := len(s.free) - 1
	i := s.free[last]
	s.free = s.free[:last]
	s.holders[i] = 1
	return i
}

func (s *stock) hold(all ...int32) {
	for _, i := range all {
		s.holders[i]++
	}
}

func (s *stock) release(all ...int32) {
	for _, i := range all {
		s.holders[i]--
		if s.holders[i] == 0 {
			s.free = append(s.free, i)
		}
	}
}

// takeCopy is take for one that is to get what the source has. The source must be held for it.
func (s *stock) takeCopy(source int32) int32 {
	i := s.take()
	s.from, s.to = append(s.from, source), append(s.to, i)
	return i
}

// A trail is a text's part of the cache.
type trail struct {
	tokens []int32
	read   int     // how many of them the cache has taken in
	pages  []int32 // may have room for more
	slot   []int32 // has one if the model is recurrent
}

// A cache keeps the books of the model's cache. Besides the trails in use, it keeps those of recent prompts for as long as
// there is room, and a new trail shares the start of one of them.
type cache struct {
	pages, slots stock
	recurrent    bool
	// stepwise says that a recurrence takes a prompt token by token, as on the CPU. XLA works in chunks, so there the bits
	// depend on where a prompt is cut.
	stepwise bool
	kept     []*trail // from the one that was used longest ago
	mostKept int
}

func newCache(gs *Graphs, device engine.Device) cache {
	size := gs.cacheSize()
	// Each new prompt is compared with every kept one, so their number is bounded.
	const spareKept = 32
	return cache{
		pages: newStock(size.Pages), slots: newStock(size.Slots),
		recurrent: gs.cache.IsRecurrent(), stepwise: device == engine.Device{}, mostKept: gs.Sequences + spareKept,
	}
}

// nearest returns the kept trail that has the most of the tokens' start, and how much. A recurrent state cannot take back a
// token, so it serves only the texts that continue all of it.
func (c *cache) nearest(tokens []int32) (best *trail, shared int) {
	best = &trail{}
	for _, t := range c.kept {
		n := 0
		for n < min(len(t.tokens), len(tokens)) && t.tokens[n] == tokens[n] {
			n++
		}
		continues := n == len(t.tokens) && (c.stepwise || n == len(tokens))
		if n > shared && (continues || !c.recurrent) {
			best, shared = t, n
		}
	}
	return best, shared
}

// fork returns a trail for the tokens, which has read the first few as the source did, and has pages for that many. It returns
// nil if there is no room. Whole pages are shared, and what the new trail will write to is copied.
func (c *cache) fork(source *trail, shared int, tokens []int32, room int) *trail {
	if at := slices.Index(c.kept, source); at >= 0 {
		c.kept = append(slices.Delete(c.kept, at, at+1), source)
	}
	whole, pages, slot := shared/pageSize, source.pages[:pagesFor(shared)], source.slot
	c.pages.hold(pages...) // before making room, which may drop the source
	c.slots.hold(slot...)
	if !c.makeRoom(&c.pages, pagesFor(room)-whole) || c.recurrent && !c.makeRoom(&c.slots, 1) {
		c.pages.release(pages...)
		c.slots.release(slot...)
		return nil
	}
	t := &trail{tokens: tokens, read: shared, pages: slices.Clone(pages[:whole])}
	if whole < len(pages) {
		t.pages = append(t.pages, c.pages.takeCopy(pages[whole]))
	}
	for len(t.pages) < pagesFor(room) {
		t.pages = append(t.pages, c.pages.take())
	}
	if len(slot) > 0 {
		t.slot = []int32{c.slots.takeCopy(slot[0])}
	} else if c.recurrent {
		t.slot = []int32{c.slots.take()}
	}
	return t
}

// grow gives a trail a place for its next token, and reports whether there was room.
func (c *cache) grow(t *trail) bool {
	if len(t.pages) >= pagesFor(t.read+1) {
		return true
	}
	if !c.makeRoom(&c.pages, 1) {
		return false
	}
	t.pages = append(t.pages, c.pages.take())
	return true
}

// makeRoom drops kept trails until that many are free in the stock, and reports whether they are.
func (c *cache) makeRoom(s *stock, wanted int) bool {
	for len(s.free) < wanted && len(c.kept) > 0 {
		c.dropOldest()
	}
	return len(s.free) >= wanted
}

func (c *cache) dropOldest() {
	c.release(c.kept[0])
	c.kept = slices.Delete(c.kept, 0, 1)
}

// keep takes over the trail of a prompt that has been read.
func (c *cache) keep(t *trail) {
	c.kept = append(c.kept, t)
	if len(c.kept) > c.mostKept {
		c.dropOldest()
	}
}

func (c *cache) release(t *trail) {
	c.pages.release(t.pages...)
	c.slots.release(t.slot...)
}

func (c *cache) hasCopies() bool { return len(c.pages.to)+len(c.slots.to) > 0 }

// takeCopies returns the inputs of the graph that makes the pending copies, which must run before a page is next taken.
func (c *cache) takeCopies() engine.Tensors {
	inputs := engine.Tensors{}
	for kind, s := range map[string]*stock{inPages: &c.pages, inSlots: &c.slots} {
		inputs[inFrom+kind], inputs[inTo+kind] = feed.Vector(s.from...), feed.Vector(s.to...)
		s.release(s.from...)
		s.from, s.to = nil, nil
	}
	return inputs
}
