package infer

import (
	"slices"
	"time"

	"github.com/shoal/shoal/engine"
)

// readingTurn is how many tokens of prompts may be read while the running sequences wait. Reading comes first because it fills
// the batch, and a full batch decodes at little more than the cost of one sequence.
const readingTurn = 4 * promptChunk

// A Batcher writes many answers at once. Sequences join the batch in the order of their requests as soon as there is room, and
// leave it when they end. If the cache fills up, the youngest gives up its pages and starts again later, which changes nothing
// in its answer. A Batcher is not safe for concurrent use.
type Batcher struct {
	graphs *Graphs
	runner *engine.Runner
	cache  cache

	waiting []*sequence
	running []*sequence // from the oldest
	// reading is the start of a prompt, which is being read for the reader. Sequences fork from it once it is kept.
	reading *trail
	reader  *sequence
	readFor int // tokens since the last decoding
}

// NewBatcher returns one with an empty cache. It may serve only while the weights stay as they are.
func NewBatcher(graphs *Graphs, runner *engine.Runner) *Batcher {
	return &Batcher{graphs: graphs, runner: runner, cache: newCache(graphs, runner.Device())}
}

// A task is a set of the things that ranks must do together.
type task = byte

const (
	copyTask task = 1 << iota
	readTask
	decodeTask
	stopTask // a rank has been cancelled
	failTask // a rank has met logits that are not finite
)

// add queues a job, whose request has been checked.
func (b *Batcher) add(j *job) {
	for i := range j.Seeds {
		b.waiting = append(b.waiting, &sequence{job: j, index: i})
	}
}

func newJob(r Request, onPiece func(Piece), onEnd func(error)) *job {
	return &job{Request: r, made: time.Now(), onPiece: onPiece, onEnd: onEnd, unfinished: len(r.Seeds)}
}

// plan frees what has ended, admits what fits, and returns the graphs that must run next. None means that no job is left.
func (b *Batcher) plan() (next task) {
	b.running = slices.DeleteFunc(b.running, func(s *sequence) bool {
		if s.over() {
			b.cache.release(s.trail)
		}
		return s.over()
	})
	if b.reading != nil && b.reader.over() {
		b.dropReading()
	}
	for b.admit() {
	}
	if b.cache.hasCopies() {
		next |= copyTask
	}
	if b.reading != nil && b.reading.read < len(b.reading.tokens) {
		next |= readTask
	}
	if len(b.running) > 0 && (b.reading == nil || b.readFor >= readingTurn) {
		next |= decodeTask
	}
	return next
}

func (b *Batcher) dropReading() {
	b.cache.release(b.reading)
	b.reading, b.reader = nil, nil
}

// admit takes the first waiting sequence one step nearer to the batch, and reports whether it could.
func (b *Batcher) admit() bool {
	if b.reading != nil {
		if b.reading.read < len(b.reading.tokens) {
			return false
		}
		b.cache.keep(b.reading)
		b.reading, b.reader = nil, nil
	}
	for len(b.waiting) > 0 && b.waiting[0].over() {
		b.pop()
	}
	if len(b.waiting) == 0 || len(b.running) == b.graphs.Sequences {
		return false
	}
	s := b.waiting[0]
	source, shared := b.cache.nearest(s.start())
	if !b.fits(s, source.pages[:pagesFor(shared)], shared) {
		return false
	}
	if shared < len(s.start()) {
		b.reading, b.reader = b.cache.fork(source, shared, s.start(), len(s.start())), s
		return false
	}
	s.trail = b.cache.fork(source, shared, s.Prompt, len(s.Prompt))
	if s.trail == nil {
		return false
	}
	s.begin()
	b.running = append(b.running, s)
	b.pop()
	return true
}

func (b *Batcher) pop() {
	b.waiting[0] = nil
	b.waiting = b.waiting[1:]
}

// fits reports whether the cache, without its kept prompts, has room for a sequence that shares that many tokens in those
// pages, and for the running ones to grow a little. A sequence that would be put out again at once had better wait.
func (b *Batcher) fits(s *sequence, pages []int32, shared int) bool {
	wanted := pagesFor(s.length()) - shared/pageSize + sparePages + len(b.running)
	if len(b.running) == 0 || wanted <= len(b.cache.pages.free) {
		return true
	}
	used := slices.Clone(pages)
	for _, other := range b.running {
		used = append(used, other.trail.pages...)
	}
	slices.Sort(used)
	return len(slices.Compact(used))+wanted <= len(b.cache.pages.holders)
}

// do runs the graphs of a task, which must include what plan has just returned. After an error the batcher is of no more use.
func (b *Batcher) do(next task) error {
	if next&copyTask != 0 {
		if _, err := b.runner.Run(b.graphs.copy, b.cache.takeCopies()); err != nil {
			return err
		}
	}
	if next&readTask != 0 {
		if err := b.read(); err != nil {
			return err
		}
	}
	if next&decodeTask != 0 {
		return b.decode()
	}
	return nil
}

func (b *Batcher) read() error {
	t := b.reading
	if t == nil {
		t = &trail{} // another rank has a prompt to read
	}
	count := min(promptChunk, len(t.tokens)-t.read)
	_, err := b.runner.Run(b.graphs.prompt, promptInputs(t, count))
	t.read += count
	b.readFor += max(count, pageSize) // however short a prompt is, all the weights are read for it
	return err
}

func (b *Batcher) decode() error {
	b.readFor = 0
	for i := 0; i < len(b.running); i++ {
		for i < len(b.running) && !b.cache.grow(b.running[i].trail) {
			b.putOutYoungest()
		}
	}
	outputs, err := b.runner.Run(b.graphs.decode, decodeInputs(b.running))
	if err != nil {
		return err
	}
	ids, logProbs := outputs[outIDs].Int32s(), outputs[outLogProbs].Float32s()
	for i, s := range b.running {
		s.trail.read++
		switch {
		case s.over() || s.trail.read < s.length(): // it is reading again what it wrote before it was put out
		case ids[i] < 0:
			s.end(ErrNotFinite)
		default:
			s.add(Choice{ids[i], logProbs[i]}, topOf(outputs, i), b.graphs.Context)
		}
	}
	return nil
}

// putOutYoungest frees the pages of the latest sequence to have been admitted. The oldest always has room once it is alone.
func (b *Batcher) putOutYoungest() {
	if b.reading != nil {
		b.dropReading()
		return
	}
	last := len(b.running) - 1
	s := b.running[last]
	b.cache.release(s.trail)
	s.trail = nil
	b.running = b.running[:last]
	b.waiting = slices.Insert(b.waiting, 0, s)
}

// fail ends every job with an error, and starts afresh.
func (b *Batcher) fail(err error) {
	for _, s := range slices.Concat(b.running, b.waiting) {
		s.end(err)
	}
	*b = *NewBatcher(b.graphs, b.runner)
}
