package step

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/run/loss"
	"github.com/shoal/shoal/tensor"
)

// A sampler is a tiny model's run that also samples, with little room for that.
type sampler struct {
	*Graphs
	layout  config.Layout
	rows    *feed.Fixed
	initial *weights.Initial
	program *engine.Program
	score   *graph.Graph // gives the losses of a text as training computes them
}

const samplingContext = 40

func newSampler(t *testing.T, d engine.Device, family string, ranks int, settings string) *sampler {
	t.Helper()
	c := must(config.Parse(`{base_model: ../../model/family/testdata/`+family+`, datasets: [{path: rows}], optimizer: sgd,
tokenizer_config: ../../config/starter/files/from-scratch/tiny-llama, learning_rate: 1, micro_batch_size: 1, `+settings+`}`, nil))
	c = must(c.WithRows("rows", []byte(`{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}
{"input_ids": [4, 5, 6, 7, 8], "labels": [4, 5, 6, 7, 8]}
`)))
	ctx, at, spec, s := t.Context(), site.Alone(ranks), assemble.SpecOf(c), &sampler{layout: must(c.Layout(ranks))}
	spec.TensorRanks, spec.ExpertRanks = s.layout.Tensor, s.layout.Expert
	m := must(assemble.Open(ctx, at, spec))
	s.layout.Accumulation = max(1, 2/s.layout.DataRanks()) // so that a step has both rows
	c = c.WithLayout(s.layout)
	rows, _, err := must(feed.Load(ctx, at, c, m, s.layout.DataRanks())).Training(c, s.layout.DataRanks())
	s.rows, s.initial = must(rows, err), must(weights.Open(ctx, at, m))
	t.Cleanup(func() { _ = s.initial.Close() })
	s.Graphs = Build(loss.Loss{Objective: loss.Of(c.Objective), Model: m}, c, s.layout, rows, nil)
	s.AddSampling(m, infer.Limits{Context: samplingContext, Sequences: 3, CacheTokens: 2 * samplingContext})

	s.score = graph.New("score")
	tokens := graph.Dynamic("tokens", samplingContext)
	input := func(name string) graph.Value { return s.score.BatchInput(name, tensor.Int32, tokens) }
	positions := input(feed.Positions)
	s.score.Output("losses", m.Losses(input(feed.IDs), positions, positions, input(feed.Labels)))
	s.program = must(engine.Compile(engine.Options{
		Device: d, Threads: 1, Mesh: must(s.layout.Mesh()), Layouts: s.Layouts, Reproducible: c.Reproducible,
		Transient: s.Variables[Sampling],
	}, append(s.All(), s.score)...))
	return s
}

func (s *sampler) onEveryRank(t *testing.T, work func(context.Context, Runner) error) {
	t.Helper()
	ranks := s.layout.DataRanks() * s.layout.Tensor
	err := comm.Launch(t.Context(), comm.Options{Ranks: ranks}, func(ctx context.Context, rank *comm.Rank) error {
		runner, err := s.program.StartOn((*engine.Rank)(rank))
		if err != nil {
			return err
		}
		defer func() { _ = runner.Close() }()
		if err := s.initial.Load(ctx, runner); err != nil {
			return err
		}
		return work(ctx, Runner{Graphs: s.Graphs, Engine: runner, Rank: rank, DataRank: rank.ID() / s.layout.Tensor})
	})
	if err != nil {
		t.Fatal(err)
	}
}

// requests differ in length, so ranks finish at different times. With three data ranks, one has nothing to do.
var requests = []infer.Request{
	{
		Prompt: slices.Repeat([]int32{3, 1, 4, 1, 5, 9, 2}, 3), Seeds: []uint64{1, 2, 3, 4}, MaxTokens: 5,
		Sampling: infer.Sampling{Temperature: 1},
	},
	{Prompt: []int32{7}, Seeds: []uint64{5}, MaxTokens: 8, Sampling: infer.Sampling{Temperature: 1, TopK: 20}},
}

// answers returns those to each request, before a step of training and after it.
func (s *sampler) answers(t *testing.T, tolerance float64) (all [2][2][]infer.Answer) {
	t.Helper()
	s.onEveryRank(t, func(ctx context.Context, r Runner) error {
		ranks := s.layout.DataRanks()
		first, end := (r.DataRank*len(requests)+ranks-1)/ranks, ((r.DataRank+1)*len(requests)+ranks-1)/ranks
		for round := range all {
			answers, err := r.Sample(ctx, requests[first:end], nil)
			if err != nil {
				return err
			}
			if r.Rank.ID()%s.layout.Tensor == s.layout.Tensor-1 {
				copy(all[round][first:], answers)
			}
			if err := s.checkAsTrained(r, requests[first:end], answers, tolerance); err != nil || round == 1 {
				return err
			}
			if _, err := r.Run(ctx, must(s.rows.Open(r.DataRank)(ctx, 0)), 1); err != nil {
				return err
			}
		}
		return nil
	})
	return all
}

// checkAsTrained compares the log-probabilities of a rank's last answer with those that training gives it.
func (s *sampler) checkAsTrained(r Runner, asked []infer.Request, answers [][]infer.Answer, tolerance float64) error {
	text, answer := []int32{0}, infer.Answer{}
	if len(asked) > 0 {
		answer = answers[0][len(answers[0])-1]
		text = slices.Concat(asked[0].Prompt, answer.Tokens)
	}
	positions := make([]int32, len(text)-1)
	for i := range positions {
		positions[i] = int32(i)
	}
	outputs, err := r.Engine.Run(s.score, engine.Tensors{
		feed.IDs: feed.Vector(text[:len(positions)]...), feed.Positions: feed.Vector(positions...), feed.Labels: feed.Vector(text[1:]...),
	})
	if err != nil {
		return err
	}
	for i, loss := range outputs["losses"].Float32s()[len(positions)-len(answer.Tokens):] {
		if !(math.Abs(float64(loss+answer.LogProbs[i])) <= tolerance) {
			return fmt.Errorf("token %d was sampled with the log-probability %v, but training has %v", i, answer.LogProbs[i], -loss)
		}
	}
	return nil
}

// compareAnswers requires the same tokens, and log-probabilities within a tolerance.
func compareAnswers(t *testing.T, got, want [2][]infer.Answer, tolerance float64) {
	t.Helper()
	near := func(a, b float32) bool { return math.Abs(float64(a-b)) <= tolerance }
	same := func(a, b infer.Answer) bool {
		return len(a.Tokens) > 0 && slices.Equal(a.Tokens, b.Tokens) && slices.EqualFunc(a.LogProbs, b.LogProbs, near)
	}
	for i := range got {
		if len(got[i]) != len(requests[i].Seeds) || !slices.EqualFunc(got[i], want[i], same) {
			t.Errorf("request %d has the answers\n%+v, but on one rank\n%+v", i, got[i], want[i])
		}
	}
}

// The sampler and the trainer differ in the order of attention's sums, which can change a rounding to bfloat16.
const wideTolerance, narrowTolerance = 1e-4, 0.05

func TestAnswersKeepTheirBitsOnAnyNumberOfDataRanks(t *testing.T) {
	for _, c := range []struct{ name, family, settings string }{
		{"masters", "llama", ""},
		{"a mixture", "qwen3_moe", ""},
		{"a hybrid", "qwen3_5_text", ""},
		{"QLoRA", "llama", "adapter: qlora, load_in_4bit: true, lora_r: 2, lora_alpha: 64, lora_target_linear: true, "},
		{"partly frozen", "llama-tied", `unfrozen_parameters: ["model.embed_tokens.weight[2:7]", ".*down_proj"], `},
	} {
		t.Run(c.name, func(t *testing.T) {
			settings := c.settings + "bf16: true, reproducible: true"
			want := newSampler(t, engine.Device{}, c.family, 1, settings).answers(t, narrowTolerance)
			if slices.Equal(want[0][0][0].LogProbs, want[1][0][0].LogProbs) {
				t.Error("training has not changed the answers")
			}
			got := newSampler(t, engine.Device{}, c.family, 3, settings+", fsdp: full_shard").answers(t, narrowTolerance)
			compareAnswers(t, got[0], want[0], 0)
			compareAnswers(t, got[1], want[1], 0)
		})
	}
}

type samplingLayout struct {
	family   string
	ranks    int
	settings string
}

func answersAlike(t *testing.T, d engine.Device, layouts ...samplingLayout) {
	for _, l := range layouts {
		t.Run(l.family+" "+l.settings, func(t *testing.T) {
			want := newSampler(t, engine.Device{}, l.family, 1, "bf16: false").answers(t, wideTolerance)
			got := newSampler(t, d, l.family, l.ranks, "bf16: false, "+l.settings).answers(t, wideTolerance)
			compareAnswers(t, got[0], want[0], wideTolerance)
			compareAnswers(t, got[1], want[1], wideTolerance)
		})
	}
}

func TestAnswersAreAlikeUnderEveryLayout(t *testing.T) {
	answersAlike(t, engine.Device{},
		samplingLayout{"llama", 4, "fsdp: full_shard, dp_shard_size: 2"},
		samplingLayout{"qwen3_moe", 4, "fsdp: full_shard, expert_parallel_size: 2"},
		samplingLayout{"qwen3_moe", 4, "expert_parallel_size: 2, tensor_parallel_size: 2"},
		samplingLayout{"qwen3_5_text", 4, "fsdp: full_shard, tensor_parallel_size: 2"},
		samplingLayout{"granitemoehybrid", 2, "tensor_parallel_size: 2"},
	)
}

func TestDeviceSamplesWithinARun(t *testing.T) {
	if os.Getenv("SHOAL_TEST_DEVICE") == "" {
		t.Skip("compiling takes a minute; set SHOAL_TEST_DEVICE to xla:cpu, or to cuda with four GPUs")
	}
	d, err := engine.OpenDevice(tooltest.Device(), 4)
	if err != nil {
		t.Skip(err)
	}
	answersAlike(t, d,
		samplingLayout{"qwen3_moe", 4, "fsdp: full_shard, expert_parallel_size: 2"},
		samplingLayout{"qwen3_5_text", 4, "fsdp: full_shard, tensor_parallel_size: 2"},
	)
	newSampler(t, d, "llama", 3, "bf16: true, fsdp: full_shard").answers(t, narrowTolerance)
}

func TestOnlyWeightsThatAreSlowToReadAreCopied(t *testing.T) {
	for settings, want := range map[string]string{
		"bf16: false": "",
		"bf16: true, adapter: lora, lora_r: 2, lora_target_linear: true": "",
		"bf16: true":                   "bfloat16 matrix",
		"bf16: true, fsdp: full_shard": "bfloat16 matrix, float32 vector",
	} {
		s := newSampler(t, engine.Device{}, "llama", 2, settings)
		var kinds []string
		for _, v := range s.Variables[Sampling] {
			if strings.HasPrefix(v.Name(), "sampling.") {
				kinds = append(kinds, fmt.Sprint(v.DType(), []string{" vector", " matrix"}[len(v.Shape())-1]))
			}
		}
		slices.Sort(kinds)
		if got := strings.Join(slices.Compact(kinds), ", "); got != want {
			t.Errorf("%s: the copies are %q, want %q", settings, got, want)
		}
		for _, g := range s.sampling.All() {
			if sent := s.program.BytesSent(g, nil); sent != 0 {
				t.Errorf("%s: a data rank sends %d bytes while it decodes", settings, sent)
			}
		}
	}
}

func TestOneRanksTroubleStopsAllAndLeavesThemInStep(t *testing.T) {
	s := newSampler(t, engine.Device{}, "qwen3_moe", 2, "expert_parallel_size: 2")
	s.onEveryRank(t, func(ctx context.Context, r Runner) error {
		own, troubled := requests, r.DataRank == 1
		if troubled {
			own = []infer.Request{{Prompt: make([]int32, samplingContext), Seeds: []uint64{1}, MaxTokens: 1}}
		}
		if _, err := r.Sample(ctx, own, nil); !strings.Contains(fmt.Sprint(err), "the context length is 40") {
			return fmt.Errorf("after a bad request: %w", err)
		}

		cancellable, cancel := context.WithCancel(ctx)
		defer cancel()
		_, err := r.Sample(cancellable, requests, func(int) {
			if troubled {
				cancel()
			}
		})
		if !errors.Is(err, context.Canceled) {
			return fmt.Errorf("after a cancellation: %w", err)
		}

		if norm := s.Variables[Weight][slices.IndexFunc(s.Variables[Weight], isFinalNorm)]; troubled {
			nans := slices.Repeat([]float32{float32(math.NaN())}, norm.Shape().Len())
			must(0, r.Engine.Set(norm, tensor.FromFloat32s(nans, len(nans))))
		}
		if _, err := r.Sample(ctx, requests, nil); !errors.Is(err, infer.ErrNotFinite) {
			return fmt.Errorf("after NaN: %w", err)
		}
		return r.Rank.Barrier()
	})
}

func isFinalNorm(v *graph.Variable) bool { return v.Name() == "model.norm.weight" }
