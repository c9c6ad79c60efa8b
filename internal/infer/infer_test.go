package infer

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/tensor"
)

const modelsDir = "../model/family/testdata"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// golden is what transformers makes of a prompt. Loss and Correct are over the prompt and the tokens.
type golden struct {
	Model          string
	Prompt, Tokens []int32
	LogProbs       []float64
	Loss           float64
	Correct        int
}

func eachGolden(t *testing.T, test func(t *testing.T, want golden)) {
	var all []golden
	if err := json.Unmarshal(must(os.ReadFile("testdata/golden.json")), &all, json.MatchCaseInsensitiveNames(true)); err != nil {
		t.Fatal(err)
	}
	if folders := must(filepath.Glob(modelsDir + "/*/config.json")); len(folders) != len(all) {
		t.Errorf("there are %d models and %d golden texts; run make golden", len(folders), len(all))
	}
	for _, want := range all {
		t.Run(want.Model, func(t *testing.T) { test(t, want) })
	}
}

func load(name string, working tensor.DType) *family.Model {
	return must(family.Load(filepath.Join(modelsDir, name), nil, working))
}

// start runs the graphs of the named model with its weights, or with zeros if there is no name.
func start(t *testing.T, name string, m *family.Model, options engine.Options, graphs []*graph.Graph) *engine.Runner {
	runner := must(must(engine.Compile(options, graphs...)).Start())
	t.Cleanup(func() { _ = runner.Close() })
	if name == "" {
		return runner
	}
	reader := must(safetensors.Open(filepath.Join(modelsDir, name)))
	source, _, err := m.Bind(reader)
	for _, p := range m.Params.All() {
		err = errors.Join(err, p.Load(runner, func(at []int, part *tensor.Tensor) error { return source.Fill(p, at, part) }))
	}
	err = errors.Join(err, reader.Close())
	if err != nil {
		t.Fatal(err)
	}
	return runner
}

// document returns a micro-batch in which every token but the first is a label.
func document(ids []int32) (b dataset.MicroBatch) {
	for i := range ids {
		b.Positions = append(b.Positions, int32(i))
	}
	b.IDs, b.Labels, b.LabelAt = ids, ids[1:], b.Positions[:len(ids)-1]
	return b
}

func TestScoresAreThoseOfTransformers(t *testing.T) {
	eachGolden(t, func(t *testing.T, want golden) {
		m, batch := load(want.Model, tensor.Float32), document(slices.Concat(want.Prompt, want.Tokens))
		s := NewScorer(m, dataset.Counts{Tokens: 34, Labels: 34})
		runner := start(t, want.Model, m, engine.Options{}, s.Graphs())
		for _, s.chunk = range []int{s.chunk, 5} {
			var got Tally
			err := s.Add(t.Context(), runner, &batch, &got)
			if err != nil || got.Labels != len(batch.Labels) || got.Correct != want.Correct ||
				!(math.Abs(got.Loss-want.Loss) <= 1e-6*want.Loss) {
				t.Errorf("in chunks of %d: %+v, %v; want a loss of %v and %d right", s.chunk, got, err, want.Loss, want.Correct)
			}
		}
	})
}

func TestOnlyTheFirstOfTiedTokensIsCorrect(t *testing.T) {
	m, batch := load("llama", tensor.Float32), document([]int32{4, 0, 9, 0, 36})
	s := NewScorer(m, dataset.Counts{Tokens: 5, Labels: 4})
	var got Tally
	err := s.Add(t.Context(), start(t, "", m, engine.Options{}, s.Graphs()), &batch, &got)
	if want := 4 * math.Log(37); err != nil || got.Correct != 2 || fmt.Sprintf("%.4f", got.Loss) != fmt.Sprintf("%.4f", want) {
		t.Errorf("%+v, %v; want a loss of %v and 2 right", got, err, want)
	}
}
