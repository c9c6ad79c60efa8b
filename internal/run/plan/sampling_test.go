package plan

import (
	"fmt"
	"testing"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/run/step"
)

// planGRPO plans 128 completions for each of two ranks, after a prompt of one token. The cache takes 2 KiB for each token.
func planGRPO(t *testing.T, completion int, more string) *Plan {
	t.Helper()
	p, _, err := planRow(t, 2, Device{BFloat16: true}, fmt.Sprintf(`rl: grpo, gradient_accumulation_steps: 128,
trl: {reward_funcs: valid_json, num_generations: 256, max_completion_length: %d}, overrides_of_model_config: {num_hidden_layers: 2,
num_attention_heads: 4, num_key_value_heads: 4, head_dim: 64, intermediate_size: 4096, max_position_embeddings: 8192}, %s`,
		completion, more), `{"prompt": "a"}`)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestTheCacheIsBoundedUnlessABatchIsAskedFor(t *testing.T) {
	usual := planGRPO(t, 8191, "").Sampling
	if bytes := usual.CacheTokens << 11; usual.Sequences != usualHostSequences || bytes > leastCacheBytes || bytes < leastCacheBytes*9/10 {
		t.Errorf("the usual limits are %+v", usual)
	}
	want := infer.Limits{Context: 8192, Sequences: 128, CacheTokens: 128 * 8192}
	if got := planGRPO(t, 8191, "sampling_batch_size: 200").Sampling; got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestSamplingSharesTheWorkspaceAndHasAdviceOfItsOwn(t *testing.T) {
	p := planGRPO(t, 255, "fsdp: full_shard")
	m, program := p.Memory(Footprint{}), p.Program.Memory()
	var transient int64
	for _, v := range p.Graphs.Variables[step.Sampling] {
		transient += p.Program.VariableBytes(v)
	}
	if m.Sampling < transient || m.Sampling <= m.Workspace || m.ofRank() != program.Variables+program.Workspace {
		t.Fatalf("the plan counts %+v for a program of %+v, with %d transient bytes", m, program, transient)
	}

	// Neither phase fits, so recomputation shows no saving until sampling is smaller.
	err := p.check(t.Context(), Footprint{}, limit{name: "the test", bytes: m.whileTraining().ofRank() - 1, need: Memory.ofRank})
	wantWords(t, err, "while it samples", "sampling_batch_size: 32 -> ", "trl.max_completion_length: 127 -> ",
		"tensor_parallel_size: 2, dp_shard_size: 1, dp_replicate_size: 1, gradient_accumulation_steps: 256 -> ",
		"gradient_checkpointing: true -> "+units.Bytes(m.ofRank()))
}
