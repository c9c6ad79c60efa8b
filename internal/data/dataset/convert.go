package dataset

import (
	"context"
	"fmt"
	"sync"

	"github.com/shoal/shoal/internal/data/corpus"
)

const (
	// runBytes is how much text a thread takes at a time: enough to make the hand-over cheap, and little to hold.
	runBytes = 128 << 10
	// runsPerThread is how far reading may get ahead of the oldest run that is not done.
	runsPerThread = 4
)

// A run is some consecutive records, copied out of the reader, and the block that they become.
type run struct {
	text    []byte
	records []span
	block
	err  error // the fault that follows the block's rows
	done chan struct{}
}

type span struct {
	start, end int
	place      corpus.Place
}

// convertAll converts an input's records on several threads, and hands the blocks to collect in order. Neither they
// nor the error depend on the threads' timing. A fixed number of runs go round, so memory does not grow with the input.
func convertAll(ctx context.Context, in input, f format, spec *Spec, collect func(*block) error) error {
	var threads sync.WaitGroup
	defer threads.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	n := spec.threads() * runsPerThread
	free, waiting, ordered := make(chan *run, n), make(chan *run, n), make(chan *run, n)
	for range n {
		free <- &run{done: make(chan struct{}, 1)}
	}
	threads.Go(func() {
		defer close(waiting)
		defer close(ordered)
		deal(ctx, in, spec.Kind, free, func(r *run) { waiting <- r; ordered <- r })
	})
	for range spec.threads() {
		threads.Go(func() {
			c := newConverter(&in, spec)
			for r := range waiting {
				r.convert(ctx, c, f)
			}
		})
	}
	for r := range ordered {
		<-r.done
		if ctx.Err() != nil {
			break
		}
		if err := collect(&r.block); err != nil {
			return err
		}
		if r.err != nil {
			return r.err
		}
		r.reset()
		free <- r
	}
	return ctx.Err()
}

// deal fills free runs with the input's records, and sends each on.
func deal(ctx context.Context, in input, k Kind, free <-chan *run, send func(*run)) {
	r := <-free
	records := in.records.Records(ctx, in.keyColumns(k))
	if in.Transform != nil {
		records = in.Transform(ctx, records)
	}
	for record, err := range records {
		r.err = err
		if err != nil {
			break
		}
		r.records = append(r.records, span{len(r.text), len(r.text) + len(record.JSON), record.Place})
		r.text = append(r.text, record.JSON...)
		if len(r.text) < runBytes {
			continue
		}
		send(r)
		select {
		case r = <-free:
		case <-ctx.Done():
			return
		}
	}
	send(r)
}

func (r *run) convert(ctx context.Context, c *converter, f format) {
	c.block = &r.block
	for _, s := range r.records {
		if ctx.Err() != nil {
			break
		}
		if err := c.take(r.text[s.start:s.end], s.place, f); err != nil {
			r.err = fmt.Errorf("%v: %w", s.place, err) // It precedes any error from reading this run.
			break
		}
	}
	r.done <- struct{}{}
}

func (r *run) reset() {
	if len(r.text) > 4*runBytes { // One huge record should not leave its room in every run.
		*r = run{done: r.done}
	}
	r.text, r.records, r.block = r.text[:0], r.records[:0], block{rows: r.rows[:0], words: r.words[:0]}
}
