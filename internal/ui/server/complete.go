package server

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/train"
)

// A shape is how an endpoint writes answers.
type shape interface {
	// names returns the start of a reply's id, and its kind of object.
	names(stream bool) (prefix, kind string)
	// choice returns a whole answer, or in a stream the next part of one.
	choice(p part, stream bool) object
}

// A part is a run of an answer's tokens.
type part struct {
	prompt, index int // the index counts the answers of all prompts
	first, last   bool
	train.Answer
	logProbs bool // they are asked for
}

func (p part) finishReason() any {
	switch {
	case !p.last:
		return nil
	case !p.Ended:
		return "length"
	case len(p.Calls) > 0:
		return "tool_calls"
	}
	return "stop"
}

// complete answers a request to either endpoint.
func (s *server) complete(x *exchange, read func(*params) (*job, error)) error {
	select {
	case s.places <- struct{}{}:
		defer func() { <-s.places }()
	default:
		return errBusy
	}
	body, err := x.readBody(max(minBodyBytes, bodyBytesPerToken*int64(s.limits.ContextLength)))
	if err != nil {
		return err
	}
	p, err := parseParams(body)
	if err != nil {
		return err
	}
	j, err := read(p)
	if err != nil {
		return err
	}
	prefix, kind := j.names(j.stream)
	id, created := prefix+rand.Text(), time.Now().Unix()
	wrap := func(usage object, choices ...object) object {
		reply := object{"id": id, "object": kind, "created": created, "model": s.Name, "choices": choices}
		if usage != nil {
			reply["usage"] = usage
		} else if j.streamUsage {
			reply["usage"] = nil
		}
		return reply
	}
	answers, err := s.generate(x.Context(), j, func(p part) error { return x.send(wrap(nil, j.choice(p, true))) })
	if err != nil {
		return err
	}
	usage := count(x, j, answers)
	if !j.stream {
		return x.reply(wrap(usage, j.choices(answers)...))
	}
	if j.streamUsage {
		if err := x.send(wrap(usage)); err != nil {
			return err
		}
	}
	return x.endStream()
}

// generate returns the answers to each of a job's prompts. For a stream it also calls send with their parts, one at a time.
func (s *server) generate(ctx context.Context, j *job, send func(part) error) ([][]train.Answer, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var (
		answers = make([][]train.Answer, len(j.prompts))
		turn    sync.Mutex
		prompts sync.WaitGroup
	)
	for i, prompt := range j.prompts {
		r := j.request
		r.Prompt = prompt
		stream := j.streamer(i, func(p part) error {
			turn.Lock()
			defer turn.Unlock()
			return send(p)
		})
		prompts.Go(func() {
			var err error
			answers[i], err = s.model.GenerateMany(ctx, r, j.n, stream)
			if err != nil {
				cancel(err)
			}
		})
	}
	prompts.Wait()
	return answers, context.Cause(ctx)
}

// streamer returns what turns the pieces of a prompt's answers into parts, or nil if the job is no stream.
func (j *job) streamer(prompt int, send func(part) error) func(train.Piece) error {
	if !j.stream {
		return nil
	}
	begun := make([]bool, j.n)
	return func(p train.Piece) error {
		next := part{prompt: prompt, index: prompt*j.n + p.Answer, first: !begun[p.Answer]}
		begun[p.Answer] = true
		if next.first && j.opensEmpty {
			if err := send(next); err != nil {
				return err
			}
			next.first = false
		}
		if p.Text == "" && !next.first && !p.Last && !j.logProbs {
			return nil
		}
		next.last, next.logProbs = p.Last, j.logProbs
		next.Answer = train.Answer{
			Text: p.Text, Calls: p.Calls, Ended: p.Ended,
			Tokens: []int32{p.Token}, LogProbs: []float32{p.LogProb}, Top: [][]train.Choice{p.Top},
		}
		return send(next)
	}
}

func (j *job) choices(answers [][]train.Answer) (choices []object) {
	for prompt, all := range answers {
		for _, a := range all {
			choices = append(choices, j.choice(part{prompt, len(choices), true, true, a, j.logProbs}, false))
		}
	}
	return choices
}

// count returns a job's usage, and notes it for the log.
func count(x *exchange, j *job, answers [][]train.Answer) object {
	read, written := 0, 0
	for i, all := range answers {
		read += len(j.prompts[i].Tokens)
		for _, a := range all {
			written += len(a.Tokens)
		}
	}
	x.outcome = fmt.Sprintf("200, read %s and wrote %d", units.Plural(read, "token"), written)
	return object{"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
}
