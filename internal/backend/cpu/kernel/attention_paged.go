package kernel

import (
	"math"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
)

// PagedAttentionArgs describes the attention of sequences' next tokens to themselves and to those before.
type PagedAttentionArgs struct {
	Tokens, Heads, KVHeads, HeadDim, ValueDim int
	// These are as in AttentionArgs.
	Scale, SoftCap float32
	Window, Chunk  int
	Picks          Picks
	Sinks          []float32
	Positions      []int32
	Q, K, V, Out   Buf
	Pages          Pages
	// Keys is [pages, KVHeads, HeadDim, Pages.Size], and Values is [pages, KVHeads, Pages.Size, ValueDim]. K and V are put
	// into them, unless they are empty because the caches already hold these tokens.
	Keys, Values Buf
}

const (
	// A sequence is cut into segments of this many positions. Each has a softmax of its own, and they are merged in order. So
	// threads can share a long sequence, and the bits are the same if they do not.
	segmentLength = 256
	// A task takes as many tokens of a sequence as have about this many queries for a head of the caches.
	pagedQueries = 24
	// Threads share segments if there are at most fewUnits units for each, and their softmaxes fit in maxSharedBytes.
	fewUnits, maxSharedBytes = 2, 32 << 20
)

// lowest stands for the largest of no scores. Unlike -Inf, it can be subtracted from itself.
const lowest = -math.MaxFloat32

// pagedAttention is one call's plan. Its work is in units: some tokens of one sequence, and one head of the caches.
type pagedAttention struct {
	*Set
	*PagedAttentionArgs
	group       int // the queries of a token that share a head of the caches
	unitTokens  int
	softCap     *softCap
	workers     []byte
	workerBytes int
	shared      partials // for each unit and segment
}

// partials has a row for each query, with a softmax over some keys that is not yet divided by its total.
type partials struct {
	// The weights are exp(score - largest).
	largest, totals []float32
	values          scratchRows
}

// valueWidth has room for a whole last call of multiplyStrips.
func (a *pagedAttention) valueWidth() int { return roundUp(a.ValueDim, maxStrips*stripWidth) }

func (a *pagedAttention) carvePartials(c *carver, rows int) partials {
	return partials{carve[float32](c, rows), carve[float32](c, rows), carveRows(c, rows, a.valueWidth())}
}

func (p partials) from(row int) partials {
	return partials{p.largest[row:], p.totals[row:], scratchRows{p.values.data[row*p.values.width:], p.values.width}}
}

func (s *Set) planPagedAttention(c *carver, args *PagedAttentionArgs, threads int) *pagedAttention {
	a := &pagedAttention{Set: s, PagedAttentionArgs: args, group: args.Heads / args.KVHeads, unitTokens: 1}
	var worker carver
	a.carveTask(&worker)
	a.workers, a.workerBytes = carve[byte](c, threads*worker.used), worker.used
	if threads > 1 {
		const alignment = 2 * 64
		segments, rowBytes := arith.CeilDiv(a.Pages.Width*a.Pages.Size, segmentLength), 4*(2+a.valueWidth())
		bytes := min(min(a.Tokens*a.KVHeads, fewUnits*threads)*a.group*segments*rowBytes, maxSharedBytes)
		a.shared = a.carvePartials(&carver{memory: carve[byte](c, bytes+alignment)}, bytes/rowBytes)
	}
	return a
}

// task returns a worker's memory, for a unit.
func (a *pagedAttention) task(worker int, tokens tokenRun, head int) pagedTask {
	t := a.carveTask(&carver{memory: a.workers[worker*a.workerBytes:]})
	t.tokens, t.head = tokens, head
	return t
}

// PagedAttentionScratch returns the scratch bytes that PagedAttention needs.
func (s *Set) PagedAttentionScratch(args *PagedAttentionArgs, threads int) int {
	var c carver
	s.planPagedAttention(&c, args, threads)
	return c.used
}

// PagedAttention extends the caches, and attends to as much of them as the queries see. It reads the pages where they lie.
func (s *Set) PagedAttention(p *pool.Pool, scratch []byte, args *PagedAttentionArgs) {
	if args.Tokens == 0 {
		return
	}
	a := s.planPagedAttention(&carver{memory: scratch}, args, p.Threads())
	a.softCap = s.newSoftCap(a.SoftCap)
	segments := 0
	for token := range a.Tokens {
		segments = max(segments, a.segmentsOf(tokenRun{token, 1}).count)
	}
	if a.sharesSequence() && len(a.K.Data) > 0 {
		a.storeAll(p)
	}
	units := a.Tokens * a.KVHeads
	if segments > 1 && units <= fewUnits*p.Threads() && units*a.group*segments <= len(a.shared.totals) {
		a.attendBySegments(p, segments)
	} else {
		a.attendByUnits(p)
	}
}

// sharesSequence reports whether tokens see each other. If they do not, each is stored by the task that first reads it.
func (a *pagedAttention) sharesSequence() bool { return a.Pages.Sequences < a.Tokens }

func (a *pagedAttention) storeAll(p *pool.Pool) {
	// Tasks end where strips do, so that two seldom write one line of the keys.
	skipped := int(a.Positions[0]) % stripWidth
	p.Run(arith.CeilDiv(skipped+a.Tokens, stripWidth)*a.KVHeads, func(_, task int) {
		first := task/a.KVHeads*stripWidth - skipped
		for token := max(0, first); token < min(a.Tokens, first+stripWidth); token++ {
			a.store(token, task%a.KVHeads)
		}
	})
}

// store puts a head of a token into the caches.
func (a *pagedAttention) store(token, head int) {
	page, place := a.Pages.find(token, int(a.Positions[token]))
	from, to := token*a.KVHeads+head, (page*a.KVHeads+head)*a.Pages.Size
	copySpread(a.Keys.From(to*a.HeadDim+place), a.K.Slice(from*a.HeadDim, (from+1)*a.HeadDim), a.Pages.Size)
	copy(a.Values.From((to+place)*a.ValueDim).Data, a.V.Slice(from*a.ValueDim, (from+1)*a.ValueDim).Data)
}

// visible returns the positions that any of some tokens of one sequence sees.
func (a *pagedAttention) visible(tokens tokenRun) tokenRun {
	position := int(a.Positions[tokens.first])
	reach := KeysInReach(position, a.Window, a.Chunk)
	return tokenRun{position + 1 - reach, reach + tokens.count - 1}
}

func (a *pagedAttention) segmentsOf(tokens tokenRun) tokenRun {
	keys := a.visible(tokens)
	first := keys.first / segmentLength
	return tokenRun{first, arith.CeilDiv(keys.end(), segmentLength) - first}
}

func (a *pagedAttention) attendByUnits(p *pool.Pool) {
	if a.sharesSequence() {
		a.unitTokens = min(a.mostUnitTokens(), arith.CeilDiv(a.Tokens*a.KVHeads, p.Threads()))
	}
	runs := arith.CeilDiv(a.Tokens, a.unitTokens)
	p.Run(runs*a.KVHeads, func(worker, unit int) {
		first := (runs - 1 - unit/a.KVHeads) * a.unitTokens // the last tokens of a sequence see the most
		t := a.task(worker, tokenRun{first, min(a.unitTokens, a.Tokens-first)}, unit%a.KVHeads)
		t.loadQueries()
		t.clearMerged()
		segments := a.segmentsOf(t.tokens)
		for segment := segments.first; segment < segments.end(); segment++ {
			t.attend(t.latest, segment)
			t.merge(t.latest)
		}
		t.finish()
	})
}

func (a *pagedAttention) mostUnitTokens() int { return max(1, min(a.Tokens, pagedQueries/a.group)) }

// attendBySegments is for too few units to keep the threads busy. Each has one token, and at most that many segments.
func (a *pagedAttention) attendBySegments(p *pool.Pool, most int) {
	begin := func(worker, unit int) (pagedTask, tokenRun) {
		t := a.task(worker, tokenRun{unit / a.KVHeads, 1}, unit%a.KVHeads)
		return t, a.segmentsOf(t.tokens)
	}
	units := a.Tokens * a.KVHeads
	p.Run(units*most, func(worker, task int) {
		unit, i := task%units, task/units
		if t, segments := begin(worker, unit); i < segments.count {
			t.loadQueries()
			t.attend(a.shared.from((unit*most+i)*a.group), segments.first+i)
		}
	})
	splitRows(p, units, most*a.group*a.ValueDim, func(worker, first, end int) {
		for unit := first; unit < end; unit++ {
			t, segments := begin(worker, unit)
			t.clearMerged()
			for i := range segments.count {
				t.merge(a.shared.from((unit*most + i) * a.group))
			}
			t.finish()
		}
	})
}
