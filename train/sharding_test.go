package train

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// zero returns the settings of a ZeRO stage, at the last of which every parameter is sharded.
func zero(stage int) settings {
	return settings{"deepspeed": settings{
		"zero_optimization": settings{"stage": stage, "stage3_param_persistence_threshold": 0},
	}}
}

// fsdpByTP is for four ranks.
func fsdpByTP() settings { return settings{"dp_shard_size": 2, "tensor_parallel_size": 2} }

// wantSameTraining compares the logs and the saved models in two folders, up to the order of float32 sums.
func wantSameTraining(t *testing.T, gotDir, wantDir string) {
	t.Helper()
	got, want := entries(t, gotDir), entries(t, wantDir)
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("%d log lines, want %d", len(got), len(want))
	}
	for i := range want {
		for key, tolerance := range map[string]float64{
			"loss": 1e-5, "eval_loss": 1e-5, "grad_norm": 1e-4, "learning_rate": 0, "epoch": 0,
		} {
			if value, has := want[i][key]; has {
				wantNear(t, fmt.Sprint(key, " in line ", i+1), got[i][key].(float64), value.(float64), tolerance)
			}
		}
	}
	saved, wanted := readWeights(t, gotDir), readWeights(t, wantDir)
	if a, b := slices.Sorted(maps.Keys(saved)), slices.Sorted(maps.Keys(wanted)); !slices.Equal(a, b) {
		t.Fatalf("saved %v, want %v", a, b)
	}
	for name, w := range wanted {
		if !slices.Equal(saved[name].Shape(), w.Shape()) {
			t.Fatalf("%s has shape %v, want %v", name, saved[name].Shape(), w.Shape())
		}
		for i, value := range saved[name].Float32s() {
			// These runs move a weight by about 0.01 a step.
			if !(math.Abs(float64(value-w.Float32s()[i])) <= 1e-5) {
				t.Fatalf("element %d of %s is %v, want %v", i, name, value, w.Float32s()[i])
			}
		}
	}
}

// steady keeps AdamW from blowing up the rounding noise in gradients that should be 0, such as a key bias's.
func steady(changes settings) settings {
	return settings{"adam_epsilon": 1e-4, "max_steps": 3, "weight_decay": 0.1}.with(changes)
}

func pick[T any](rng *rand.Rand, options ...T) T { return options[rng.IntN(len(options))] }

// drawModel returns a model with random weights, whose heads divide between the tensor ranks.
func drawModel(rng *rand.Rand, tensorRanks int) settings {
	kvHeads, dropout, layers := tensorRanks*pick(rng, 1, 2), pick(rng, 0, 0.2), pick(rng, 1, 2)
	family, shape := "llama", settings{
		"hidden_size": pick(rng, 12, 24) * kvHeads, "intermediate_size": pick(rng, 5, 7, 24), "num_hidden_layers": layers,
		"num_key_value_heads": kvHeads, "num_attention_heads": kvHeads * pick(rng, 1, 2),
		"attention_bias": pick(rng, false, true), "mlp_bias": pick(rng, false, true), "attention_dropout": dropout,
	}
	if pick(rng, false, true) {
		family, shape = "gpt2", settings{
			"n_embd": pick(rng, 3, 4) * kvHeads, "n_inner": pick(rng, 5, 7, 24), "n_layer": layers, "n_head": kvHeads,
			"attn_pdrop": dropout, "resid_pdrop": dropout, "embd_pdrop": dropout,
		}
	}
	shape["vocab_size"], shape["tie_word_embeddings"] = pick(rng, 31, 37, 64), pick(rng, false, true)
	return settings{
		"base_model": "testdata/" + family + "/base", "reinit_weights": true, "overrides_of_model_config": shape,
	}
}

func drawStage(rng *rand.Rand, shard int) settings {
	stage := pick(rng, 1, 2, 3, 3)
	switch {
	case shard == 1 && pick(rng, false, true):
		return settings{}
	case stage == 3 && pick(rng, false, true):
		return settings{"fsdp_config": settings{"reshard_after_forward": pick(rng, false, true)}}
	}
	return settings{"deepspeed": settings{
		"zero_optimization": settings{"stage": stage, "stage3_param_persistence_threshold": pick(rng, 0, 30, 300)},
	}}
}

// drawPart returns what trains, in patterns that fit both families.
func drawPart(rng *rand.Rand) settings {
	patterns := []string{"lm_head[3:9]", "lm_head[20:]", ".*0.mlp.*weight[1:3]", ".*(attn|o_proj).*[2]", ".*(norm|ln_f)"}
	rng.Shuffle(len(patterns), func(i, j int) { patterns[i], patterns[j] = patterns[j], patterns[i] })
	part := settings{"unfrozen_parameters": patterns[:pick(rng, 0, 0, 1, 4)]}
	if adapter := pick(rng, "", "", "lora", "qlora"); adapter != "" {
		part = part.with(settings{
			"adapter": adapter, "lora_r": pick(rng, 1, 3), "lora_dropout": pick(rng, 0, 0.2),
			"lora_target_linear": pick(rng, false, true), "load_in_8bit": adapter == "lora" && pick(rng, false, true),
		})
	}
	return part
}

// drawRuns returns a run for one rank, and the same for several.
func drawRuns(seed uint64) (run, spread settings, ranks int) {
	rng := rand.New(rand.NewPCG(seed, 0))
	replicate, shard, tensorRanks := pick(rng, 1, 1, 2), pick(rng, 1, 2, 3, 4), pick(rng, 1, 1, 2, 2, 3)
	micro, accumulation := pick(rng, 1, 2), pick(rng, 1, 1, 2, 3)
	run = steady(drawModel(rng, tensorRanks)).with(drawPart(rng)).with(settings{
		"seed": seed, "curriculum_sampling": false, "val_set_size": pick(rng, 0, 3), "micro_batch_size": micro,
		"max_grad_norm": pick(rng, 0, 0.5), "gradient_accumulation_steps": accumulation * replicate * shard,
	})
	if pick(rng, false, false, true) {
		run["optimizer"], run["optim_args"] = "sgd", settings{"momentum": pick(rng, 0, 0.9)}
		delete(run, "adam_epsilon")
	}
	return run, run.with(drawStage(rng, shard)).with(settings{
		"dp_replicate_size": replicate, "dp_shard_size": shard, "tensor_parallel_size": tensorRanks,
		"gradient_accumulation_steps": accumulation,
		"gradient_checkpointing":      pick(rng, false, true), "compile": pick(rng, true, true, false),
	}), replicate * shard * tensorRanks
}

func TestAnyLayoutTrainsAsOneRank(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			run, spread, ranks := drawRuns(seed)
			t.Log(spread)
			wantSameTraining(t, succeedOn(t, ranks, spread).dir, succeed(t, run).dir)
		})
	}
}

// Seven by five divides by nothing here, and leaves some ranks' shards short.
func TestEveryStageSavesTheSameModel(t *testing.T) {
	model := steady(settings{"reinit_weights": true, "overrides_of_model_config": settings{
		"hidden_size": 5, "intermediate_size": 7, "num_attention_heads": 1, "num_key_value_heads": 1,
	}})
	want := succeed(t, model.with(settings{"micro_batch_size": 12})).dir
	for stage := range 4 {
		for _, accumulation := range []int{1, 4} {
			for _, compile := range []bool{true, false} {
				name := fmt.Sprintf("stage %d accumulation %d compile %v", stage, accumulation, compile)
				t.Run(name, func(t *testing.T) {
					got := succeedOn(t, 3, model.with(zero(stage)).with(settings{
						"micro_batch_size": 4 / accumulation, "gradient_accumulation_steps": accumulation,
						"compile": compile,
					}))
					wantSameTraining(t, got.dir, want)
				})
			}
		}
	}
}

func TestLossIsTheMeanOverAllRanksLabelTokens(t *testing.T) {
	rows := steady(settings{"datasets": dataOf(t, row(5, 1), row(12, 9))})
	alone := succeed(t, rows.with(settings{"learning_rate": 0})).logs
	split := succeedOn(t, 2, rows)
	wantNear(t, "the loss", split.logs[0].Loss, (alone[0].Loss+9*alone[1].Loss)/10, 1e-6)
	wantSameTraining(t, split.dir, succeed(t, rows.with(settings{"micro_batch_size": 2})).dir)
}

func TestRanksWithNoRowsNeitherHangNorCount(t *testing.T) {
	rows := steady(settings{
		"datasets": dataOf(t, row(3, 1), row(4, 2), row(5, 4), row(6, 2), row(7, 3)), "max_steps": 0, "num_epochs": 1,
	})
	for _, accumulation := range []int{1, 2} {
		got := succeedOn(t, 4, rows.with(zero(3)).with(settings{"gradient_accumulation_steps": accumulation}))
		if got.summary.Tokens != 25 {
			t.Errorf("trained on %d tokens, want each of the 25 once", got.summary.Tokens)
		}
		wantSameTraining(t, got.dir, succeed(t, rows.with(settings{"micro_batch_size": 4 * accumulation})).dir)
	}
}

func TestInfiniteNormIsValidJSONAtEveryStage(t *testing.T) {
	steep := alterModel(t, tensor.Float32, func(weights map[string]*tensor.Tensor) {
		weights["model.norm.weight"].Float32s()[0] = 1e25
	})
	for stage := range 4 {
		o := attemptOn(t, 2, 1, zero(stage).with(settings{"base_model": steep, "max_steps": 2}))
		wantError(t, o.err, "not finite")
		entry := history(t, o.dir)[0]
		if norm, has := entry["grad_norm"]; !has || norm != nil || strings.Contains(o.err.Error(), "rank") {
			t.Errorf("stage %d: got %v and %v, want a null norm, and no rank blamed", stage, entry, o.err)
		}
	}
}

// onEachRank loads the model on some ranks, from a source that wrap may replace, and calls work on each.
func onEachRank(t *testing.T, ranks int, changes settings, wrap func(family.Source) family.Source,
	work func(*worker, *comm.Rank) error,
) Forecast {
	t.Helper()
	p := admitted(t, planned(t, ranks, changes))
	if wrap != nil {
		p.weights[0].Source = wrap(p.weights[0].Source)
	}
	check(t, comm.Launch(t.Context(), comm.Options{Ranks: ranks}, func(ctx context.Context, rank *comm.Rank) error {
		w, err := p.newWorker(ctx, rank)
		if err != nil {
			return err
		}
		return errors.Join(work(w, rank), w.runner.Close())
	}))
	return forecast(p.plan, plan.Footprint{})
}

// Under tensor parallelism the norms' gradients are on every rank, and must count once.
func TestEveryRankGetsTheSameNorm(t *testing.T) {
	run := settings{"micro_batch_size": 2}
	results := make([]record.Step, 8)
	onEachRank(t, 8, run.with(fsdpByTP()), nil, func(w *worker, rank *comm.Rank) (err error) {
		results[rank.ID()], err = w.step(t.Context(), 0)
		return err
	})
	for rank, r := range results {
		if r.GradNorm != results[0].GradNorm || r.Loss != results[0].Loss {
			t.Errorf("rank %d has %+v, but rank 0 has %+v", rank, r, results[0])
		}
	}
	want := succeed(t, settings{"micro_batch_size": 8, "max_steps": 1}).logs[0]
	wantNear(t, "grad_norm", results[0].GradNorm, want.GradNorm, 1e-6)
}

func TestBytesSentAreAsForecast(t *testing.T) {
	rows := settings{"datasets": dataOf(t, slices.Repeat([]settings{row(9, 5)}, 16)...), "micro_batch_size": 2}
	for _, layout := range []settings{zero(0), zero(1), zero(2), zero(3), fsdpByTP(), {"fsdp": "shard_grad_op"}} {
		for _, split := range []settings{{"bf16": true}, {"gradient_accumulation_steps": 2}} {
			var sent int64
			f := onEachRank(t, 4, rows.with(layout).with(split), nil, func(w *worker, rank *comm.Rank) error {
				before := rank.BytesSent()
				_, err := w.step(t.Context(), 0)
				if rank.ID() == 0 {
					sent = rank.BytesSent() - before
				}
				return err
			})
			if sent != f.BytesSent || sent == 0 {
				t.Errorf("%v, %v: sent %d bytes, but forecast %d", layout, split, sent, f.BytesSent)
			}
		}
	}
}

// meteredSource counts the elements that all ranks read of each parameter, and the most in one read.
type meteredSource struct {
	family.Source
	mu             sync.Mutex
	total, largest map[*nn.Param]int
}

func (m *meteredSource) Fill(p *nn.Param, offset []int, part *tensor.Tensor) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.total[p] += part.Shape().Len()
	m.largest[p] = max(m.largest[p], part.Shape().Len())
	return m.Source.Fill(p, offset, part)
}

func TestEachRankReadsOnlyItsSlices(t *testing.T) {
	for _, name := range []string{"llama", "gpt2"} {
		meter := &meteredSource{total: map[*nn.Param]int{}, largest: map[*nn.Param]int{}}
		wrap := func(source family.Source) family.Source { meter.Source = source; return meter }
		run := zero(3).with(settings{"base_model": "testdata/" + name + "/base"})
		onEachRank(t, 3, run, wrap, func(*worker, *comm.Rank) error { return nil })
		if len(meter.total) == 0 {
			t.Fatal("nothing was read")
		}
		for p, total := range meter.total {
			if size := p.Shape().Len(); total != size || meter.largest[p] > size/2 {
				t.Errorf("%s has %d elements, but the ranks read %d, and one %d",
					p.Name(), size, total, meter.largest[p])
			}
		}
	}
}

func TestShardingLeavesNoBreakAndNoImplicitGather(t *testing.T) {
	for _, family := range []string{"llama", "gpt2"} {
		thrifty := settings{"gradient_accumulation_steps": 2, "gradient_checkpointing": true, "bf16": true}
		for _, more := range []settings{{}, thrifty} {
			run := fsdpByTP().with(more).with(settings{"base_model": "testdata/" + family + "/base", "val_set_size": 2})
			f := planOn(t, 8, run)
			if text := f.Explain(); !strings.Contains(text, "graph breaks: 0\n") || strings.Contains(text, "implicit") {
				t.Errorf("%v:\n%s", run, text)
			}
			wantWords(t, f.Explain(), "all-gather", "reduce-scatter")
		}
	}
}

func TestDeepSpeedSettingsFollowTheRanks(t *testing.T) {
	run := settings{"lr_scheduler": nil, "max_steps": 3, "micro_batch_size": 2, "deepspeed": settings{
		"train_batch_size": 12,
		"scheduler": settings{
			"type": "WarmupLR", "params": settings{"warmup_num_steps": 4, "warmup_min_lr": 0.002, "warmup_type": "linear"},
		},
	}}.with(steady(nil))
	got := succeedOn(t, 3, run)
	wantSameTraining(t, got.dir, succeed(t, run).dir)
	for i, want := range []float64{0.002, 0.002, 0.004} {
		wantNear(t, "the rate", got.logs[i].LearningRate, want, 1e-12)
	}
	wantError(t, attemptOn(t, 5, 1, run).err, "train_batch_size", "data ranks (5)")
}

func TestCancelStopsEveryRank(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cfg := configure(t, fsdpByTP().with(settings{"max_steps": 1000}))
	summary, err := Run(ctx, cfg, Options{Ranks: 4, Callbacks: Callbacks{Step: func(Metrics) { cancel() }}})
	if !errors.Is(err, context.Canceled) || summary.Steps != 1 {
		t.Errorf("got %+v, %v; want a cancellation after step 1", summary, err)
	}
	wantNoModel(t, cfg.settings.OutputDir)
}

func TestOneRanksFailureEndsTheRun(t *testing.T) {
	// Only the last rank holds the row in which the head differs from the table that it is tied to.
	base := alterModel(t, tensor.Float32, func(weights map[string]*tensor.Tensor) {
		head := weights["lm_head.weight"].Float32s()
		copy(head[:len(head)-1], weights["model.embed_tokens.weight"].Float32s())
	})
	o := attemptOn(t, 3, 1, zero(3).with(settings{
		"base_model": base, "overrides_of_model_config": settings{"tie_word_embeddings": true},
	}))
	wantError(t, o.err, "rank 2: ", "tie_word_embeddings: false")
}
