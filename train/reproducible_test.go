package train

import (
	"fmt"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/cluster/mpitest"
)

// onDataRanks spreads six micro-batches a step over that many data ranks.
func onDataRanks(ranks int, run settings) settings {
	return run.with(settings{"gradient_accumulation_steps": 6 / ranks})
}

// reproducible has an epoch whose last step is short, clipping that bites, and an evaluation.
func reproducible(t *testing.T, changes settings) settings {
	return resumable(t, settings{
		"reproducible": true, "micro_batch_size": 1, "max_steps": 4, "save_steps": 4, "val_set_size": 4,
		"max_grad_norm": 0.5, "weight_decay": 0.1,
	}).with(changes)
}

func TestReproducibleRunsKeepTheirBitsOnAnyLayout(t *testing.T) {
	wide := settings{"reinit_weights": true, "overrides_of_model_config": settings{
		"intermediate_size": 260, "num_hidden_layers": 1, "attention_dropout": 0.1, "tie_word_embeddings": true,
	}}
	for name, model := range map[string]settings{
		"float32":    {},
		"bf16":       {"bf16": true, "micro_batch_size": 2},
		"no masters": {"bf16": true, "master_weights": false},
		"lora":       withLoRA(settings{"unfrozen_parameters": []string{"^lm_head.weight$[3:9]"}}),
		"qlora":      withLoRA(settings{"adapter": "qlora", "bf16": true}),
		"8-bit":      wide.with(settings{"optimizer": "adamw_8bit"}),
		"gpt2 8-bit": {
			"base_model": "testdata/gpt2/base", "reinit_weights": true, "optimizer": "adamw_8bit",
			"datasets":                  dataOf(t, slices.Repeat([]settings{row(9, 4), row(6, 5), row(12, 2)}, 4)...),
			"overrides_of_model_config": settings{"n_embd": 66, "n_layer": 1, "resid_pdrop": 0.1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run := reproducible(t, model)
			want := succeed(t, onDataRanks(1, run)).dir
			for _, c := range []struct {
				ranks, threads int
				layout         settings
			}{
				{2, 3, nil}, {3, 1, zero(2)}, {6, 1, zero(1)}, {3, 2, zero(3).with(settings{"gradient_checkpointing": true})},
				{6, 1, settings{"dp_replicate_size": 2, "dp_shard_size": 3}},
			} {
				t.Run(fmt.Sprint(c.ranks, " ranks"), func(t *testing.T) {
					o := attemptOn(t, c.ranks, c.threads, onDataRanks(c.ranks, elsewhere(t, run).with(c.layout)))
					check(t, o.err)
					wantSameBits(t, o.dir, want)
				})
			}
			run = elsewhere(t, run)
			stopAfter(t, 1, 6, onDataRanks(6, run).with(zero(3)))
			stopAfter(t, 3, 1, onDataRanks(1, run))
			wantSameBits(t, succeedOn(t, 2, onDataRanks(2, run).with(zero(2))).dir, want)
		})
	}
}

func TestReproducibleRunsKeepTheirBitsOnMPI(t *testing.T) {
	want := succeed(t, onDataRanks(1, reproducible(t, nil))).dir
	for _, mpi := range mpitest.All() {
		t.Run(string(mpi), func(t *testing.T) {
			run := reproducible(t, zero(3))
			dir := stopAfter(t, 2, 2, onDataRanks(2, run))
			damage(t, stopAfter(t, 3, 2, onDataRanks(2, run)), 3)
			if output, err := execute(t, mpi.Command(t, 3, rankProgram(t, onDataRanks(3, run))...)); err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
			wantSameBits(t, dir, want)
		})
	}
}

func TestReproducibleSaysWhereItChangesTheSharding(t *testing.T) {
	o := succeedOn(t, 4, settings{"reproducible": true, "dp_replicate_size": 2, "dp_shard_size": 2, "max_steps": 1})
	wantWords(t, o.remarks, "shards over all 4 data ranks")
	if o.forecast.Layout.Shard != 4 {
		t.Errorf("the layout is %+v", o.forecast.Layout)
	}
}

// BenchmarkReproducible times a step of four micro-batches of 512 tokens, on four layers of SmolLM2-135M's shape.
func BenchmarkReproducible(b *testing.B) {
	const microBatches, tokens = 4, 512
	for _, c := range []struct{ ranks, stage int }{{1, 0}, {2, 0}, {2, 3}} {
		for _, on := range []bool{false, true} {
			b.Run(fmt.Sprintf("ranks=%d/stage=%d/reproducible=%t", c.ranks, c.stage, on), func(b *testing.B) {
				cfg := configure(b, zero(c.stage).with(settings{
					"reproducible": on, "gradient_accumulation_steps": microBatches / c.ranks, "max_steps": b.N + 1,
					"datasets":       dataOf(b, slices.Repeat([]settings{row(tokens, tokens)}, microBatches)...),
					"reinit_weights": true, "save_strategy": "no", "learning_rate": 1e-5,
					"overrides_of_model_config": settings{
						"vocab_size": 8192, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 4,
						"num_attention_heads": 9, "num_key_value_heads": 3, "head_dim": 64, "tie_word_embeddings": true,
					},
				}))
				must(Run(b.Context(), cfg, Options{Ranks: c.ranks, Callbacks: Callbacks{Step: func(m Metrics) {
					switch m.Step {
					case 1:
						b.ResetTimer()
					case b.N + 1:
						b.StopTimer()
					}
				}}}))
				b.ReportMetric(float64(b.N*microBatches*tokens)/b.Elapsed().Seconds(), "tokens/s")
			})
		}
	}
}
