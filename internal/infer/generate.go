package infer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/text/chat"
)

// ErrPromptTooLong is matched by the error of a request whose prompt leaves no room for an answer.
var ErrPromptTooLong = errors.New("the prompt is too long")

// An Answer is what a model wrote. Package train documents each field.
type Answer struct {
	Text                string
	Tokens              []int32
	PromptTokens        int
	Ended               bool
	FirstToken, Runtime time.Duration
}

// A Request asks for one answer.
type Request struct {
	Messages  []chat.Message
	MaxTokens int // 0 for as many as the context has room for
	Sampler   Sampler
	Stream    func(text string) error // may be nil
}

// Generate answers a request. After an error it returns the answer as far as it got.
func (d *Decoder) Generate(ctx context.Context, runner *engine.Runner, f *Format, r Request) (a Answer, err error) {
	start := time.Now()
	ids, err := f.Encode(r.Messages)
	if err != nil {
		return a, err
	}
	a.PromptTokens = len(ids)
	room := d.capacity - len(ids)
	if room < 1 {
		return a, fmt.Errorf("%w: it has %d tokens, and the context length is %d", ErrPromptTooLong, len(ids), d.capacity)
	}
	var before []int32 // an answer starts afresh, without the space that a tokenizer may put before its first word
	if f.plain() {
		before = ids
	}
	text := NewText(f.Decode, before, f.StopTexts)
	var all strings.Builder
	emit := func(piece string) error {
		all.WriteString(piece)
		a.Text = all.String()
		if r.Stream == nil || piece == "" {
			return nil
		}
		return r.Stream(piece)
	}
	for range min(room, cmp.Or(r.MaxTokens, room)) {
		logits, err := d.Logits(ctx, runner, ids)
		if err != nil {
			return a, err
		}
		id, err := r.Sampler.Choose(logits)
		if err != nil {
			return a, err
		}
		ids, a.Tokens = append(ids, id), append(a.Tokens, id)
		a.Runtime = time.Since(start)
		a.FirstToken = cmp.Or(a.FirstToken, a.Runtime)
		a.Ended = slices.Contains(f.StopTokens, id)
		if a.Ended {
			break
		}
		var piece string
		piece, a.Ended = text.Add(id)
		if err := emit(piece); err != nil || a.Ended {
			return a, err
		}
	}
	err = emit(text.Rest())
	return a, err
}
