// Package infer uses a model without training it: to continue a text, and to score one. It builds graphs from the
// model's own layers, and the caller compiles them and loads the weights.
package infer

import (
	"context"
	"fmt"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/tensor"
)

const outLogits = "logits"

// promptChunk is the most tokens of a prompt that are read at once: enough for the products to run at full speed.
const promptChunk = 512

// A Decoder predicts the token that follows a text. It reads only what differs from the text that it read last. A model
// with recurrent state cannot take back a token, so it reads the whole text again unless that continues the last.
type Decoder struct {
	// step takes exactly one token, which tells the back end that its time will go into reading the weights.
	prompt, step *graph.Graph
	capacity     int
	rewinds      bool
	cached       []int32
}

// NewDecoder returns a decoder for texts of up to that many tokens.
func NewDecoder(model *family.Model, capacity int) *Decoder {
	cache := model.NewCache(capacity)
	build := func(name string, tokens graph.Dim) *graph.Graph {
		g := graph.New(name)
		hidden := cache.Hidden(g.Input(feed.IDs, tensor.Int32, tokens), g.Input(feed.Positions, tensor.Int32, tokens))
		g.Output(outLogits, model.Logits(graph.Gather(hidden, g.Input(feed.LabelAt, tensor.Int32, graph.Fixed(1)))))
		return g
	}
	return &Decoder{
		prompt: build("prompt", graph.Dynamic("tokens", min(capacity, promptChunk))), step: build("token", graph.Fixed(1)),
		capacity: capacity, rewinds: cache.Rewinds(),
	}
}

// Graphs returns what the runner's program must have.
func (d *Decoder) Graphs() []*graph.Graph { return []*graph.Graph{d.prompt, d.step} }

// Logits returns the score of each token as the next after ids. The runner must be the same at every call.
func (d *Decoder) Logits(ctx context.Context, runner *engine.Runner, ids []int32) (logits []float32, err error) {
	if len(ids) == 0 || len(ids) > d.capacity {
		return nil, fmt.Errorf("the text has %d tokens, not 1 to %d", len(ids), d.capacity)
	}
	kept := 0
	for kept < min(len(d.cached), len(ids)-1) && d.cached[kept] == ids[kept] {
		kept++
	}
	if kept < len(d.cached) && !d.rewinds {
		kept = 0
	}
	d.cached = d.cached[:kept]
	for len(d.cached) < len(ids) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		first, g := len(d.cached), d.prompt
		chunk := ids[first:min(len(ids), first+promptChunk)]
		if len(chunk) == 1 {
			g = d.step
		}
		positions := make([]int32, len(chunk))
		for i := range positions {
			positions[i] = int32(first + i)
		}
		outputs, err := runner.Run(g, engine.Tensors{
			feed.IDs: feed.Vector(chunk...), feed.Positions: feed.Vector(positions...),
			feed.LabelAt: feed.Vector(int32(len(chunk) - 1)),
		})
		if err != nil {
			d.cached = nil // the state may have taken in some of the chunk
			return nil, err
		}
		logits, d.cached = outputs[outLogits].Float32s(), append(d.cached, chunk...)
	}
	return logits, nil
}
