package infer

import (
	"math"
	"slices"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/tensor"
)

// The model has convolutions, the delta rule and an indexer. A device pads each piece of the text, which their states must
// not take in.
func TestRecurrentStateFollowsTheText(t *testing.T) {
	const name = "qwen4_text"
	text := make([]int32, 40)
	for i := range text {
		text[i] = int32(i * i % 37)
	}
	forked := append(slices.Clone(text[:22]), 3, 1, 4)
	m, whole, tokens := load(name, tensor.Float32), graph.New("whole"), graph.Dynamic("tokens", len(text))
	whole.Output(outLogits, m.Logits(m.Hidden(whole.Input(feed.IDs, tensor.Int32, tokens), whole.Iota(tokens))))
	reference := start(t, name, m, engine.Options{}, []*graph.Graph{whole})
	for _, device := range []string{"cpu", tooltest.Device()} {
		t.Run(device, func(t *testing.T) {
			opened, err := engine.OpenDevice(device, 1)
			if err != nil {
				tooltest.Missing(t, err.Error())
			}
			d, texts := NewDecoder(m, len(text)), [][]int32{text[:17], text[:19], text, text, forked, forked[:23], text[5:9]}
			graphs := []*graph.Graph{d.prompt}
			if device == "cpu" { // a single token has no padding, and its graph would take a device seconds to compile
				graphs, texts = d.Graphs(), append(texts, text[5:10], []int32{7})
			}
			runner := start(t, name, m, engine.Options{Device: opened}, graphs)
			for _, ids := range texts {
				all := must(reference.Run(whole, engine.Tensors{feed.IDs: feed.Vector(ids...)}))[outLogits].Float32s()
				for id, got := range must(d.Logits(t.Context(), runner, ids)) {
					if want := all[(len(ids)-1)*m.Vocabulary+id]; !(math.Abs(float64(got-want)) <= 1e-5) {
						t.Fatalf("after %d tokens: logit %d is %v, want %v", len(ids), id, got, want)
					}
				}
			}
		})
	}
}
