package config

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestLayout(t *testing.T) {
	const (
		zero  = "deepspeed: {zero_optimization: {stage: %d}}\n"
		fsdp2 = "fsdp_version: 2\nfsdp_config: {reshard_after_forward: true}\n"
	)
	for _, test := range []struct {
		text    string
		ranks   int
		mesh    [3]int // Replicate, Shard, Tensor
		stage   int
		reshard bool
	}{
		{"", 3, [3]int{3, 1, 1}, 0, false},
		{"fsdp_version: 2\nfsdp: false\ndp_shard_size: 1", 2, [3]int{2, 1, 1}, 0, false},
		{"tensor_parallel_size: 2", 6, [3]int{3, 1, 2}, 0, false},
		{"dp_shard_size: 2", 6, [3]int{3, 2, 1}, 3, true},
		{fmt.Sprintf(zero, 0), 4, [3]int{4, 1, 1}, 0, false},
		{fmt.Sprintf(zero, 1), 4, [3]int{1, 4, 1}, 1, false},
		{fmt.Sprintf(zero, 2) + "dp_shard_size: 2", 4, [3]int{2, 2, 1}, 2, false},
		{fmt.Sprintf(zero, 3) + "dp_replicate_size: 2", 6, [3]int{2, 3, 1}, 3, true},
		{"deepspeed: {tensor_parallel: {autotp_size: 2}}", 2, [3]int{1, 1, 2}, 0, false},
		{fsdp2, 1, [3]int{1, 1, 1}, 3, true},
		{fsdp2 + "dp_replicate_size: 2\ndp_shard_size: 2", 4, [3]int{2, 2, 1}, 3, true},
		{fsdp2 + "tensor_parallel_size: 2\ndp_shard_size: 2", 4, [3]int{1, 2, 2}, 3, true},
		{"fsdp: true", 2, [3]int{1, 2, 1}, 3, true},
		{"fsdp: shard_grad_op auto_wrap", 2, [3]int{1, 2, 1}, 3, false},
		{"fsdp: [no_shard]", 2, [3]int{2, 1, 1}, 0, false},
		{"fsdp: [hybrid_shard]\ndp_shard_size: 2", 4, [3]int{2, 2, 1}, 3, true},
		{"fsdp: [full_shard]\nfsdp_config: {fsdp_sharding_strategy: FULL_SHARD}", 2, [3]int{1, 2, 1}, 3, true},
		{"fsdp_config: {fsdp_reshard_after_forward: false}", 2, [3]int{1, 2, 1}, 3, false},
		{"fsdp_config: {reshard_after_forward: SHARD_GRAD_OP}", 2, [3]int{1, 2, 1}, 3, false},
	} {
		l, err := mustParse(t, minimal+test.text, nil).Layout(test.ranks)
		if err != nil || [3]int{l.Replicate, l.Shard, l.Tensor} != test.mesh ||
			l.Stage != test.stage || l.ReshardAfterForward != test.reshard {
			t.Errorf("%q on %d ranks: got %+v, %v", test.text, test.ranks, l, err)
		}
	}
}

func TestPersistenceThreshold(t *testing.T) {
	for text, want := range map[string]int{
		"dp_shard_size: 2":                           0,
		"deepspeed: {zero_optimization: {stage: 3}}": 100_000,
		"deepspeed: {zero_optimization: {stage: 3, param_persistence_threshold: 0}}":           0,
		"deepspeed: {zero_optimization: {stage: 3, stage3_param_persistence_threshold: 2e8}}":  200_000_000,
		"deepspeed: {zero_optimization: {stage: 3, stage3_param_persistence_threshold: auto}}": 640,
	} {
		l, err := mustParse(t, minimal+text, nil).Layout(2)
		if got := l.PersistenceThreshold(64); err != nil || got != want {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
}

func TestLayoutsThatDoNotFit(t *testing.T) {
	for _, test := range []struct {
		text  string
		ranks int
		want  string
	}{
		{"", 0, "--ranks: 0 is not between 1 and"},
		{"tensor_parallel_size: 2", 3, "c.yml:4: tensor_parallel_size (2) needs a rank count that is a multiple of 2, " +
			"but the run has 3; change the sizes, or pass --ranks 2"},
		{"dp_replicate_size: 2", 4, "c.yml:4: dp_replicate_size (2) needs a rank count that is exactly 2, but the run has 4"},
		{"dp_replicate_size: 2\ndp_shard_size: 3", 1, "c.yml:5: dp_replicate_size (2) times dp_shard_size (3) needs"},
		{"deepspeed: {train_batch_size: 8}", 3, "c.yml:4: deepspeed.train_batch_size: 8 is not a multiple of the data"},
		{"deepspeed: {train_batch_size: 8}\nmicro_batch_size: 4", 4,
			"c.yml:4: deepspeed.train_batch_size: 8 is not a multiple of 4 from micro_batch_size (c.yml:5) times the"},
		{"deepspeed: {train_batch_size: 8, gradient_accumulation_steps: 2}\nmicro_batch_size: 2", 1,
			"c.yml:4: deepspeed.train_batch_size: 8 is not equal to 2 from micro_batch_size (c.yml:5) times 2 from"},
	} {
		_, err := mustParse(t, minimal+test.text, nil).Layout(test.ranks)
		wantProblem(t, err, test.want)
	}
}

func TestBadSharding(t *testing.T) {
	for _, test := range [][2]string{
		{"fsdp: [full_shard]\ndeepspeed: {train_batch_size: 1}", "4: fsdp: deepspeed (c.yml:5) is set too"},
		{"fsdp: [ful_shard]", "4: fsdp: expected auto_wrap, offload, full_shard"},
		{"fsdp: {a: b}", "4: fsdp: expected a list"},
		{"fsdp: [full_shard, no_shard]", "4: fsdp: no_shard conflicts with fsdp (c.yml:4), which is full_shard"},
		{"fsdp: [full_shard]\nfsdp_config: {reshard_after_forward: no}",
			"5: fsdp_config.reshard_after_forward: no conflicts with fsdp (c.yml:4)"},
		{"fsdp_config: {reshard_after_forward: 4}", "4: fsdp_config.reshard_after_forward: expected true or false"},
		{"fsdp_config: {fsdp_ofload_params: 1}", "4: fsdp_config.fsdp_ofload_params: unknown key; did you mean fsdp_off"},
		{"fsdp_config: {offload_params: 1, fsdp_offload_params: 1}", "4: fsdp_config.offload_params: already set"},
		{"fsdp: [no_shard]\ndp_shard_size: 2", "5: dp_shard_size: fsdp (c.yml:4) shards nothing"},
		{"deepspeed: {train_batch_size: 2}\ndp_shard_size: 2", "5: dp_shard_size: deepspeed (c.yml:4) shards nothing"},
		{"deepspeed: {train_batch_size: 2}\nmicro_batch_size: 0", "5: micro_batch_size: expected"},
		{"fsdp_version: 3", "4: fsdp_version: expected at most 2"},
		{"ddp_timeout: 0", "4: ddp_timeout: expected a whole number of 1 or more"},
	} {
		_, err := parse(minimal+test[0], nil)
		wantProblem(t, err, "c.yml:"+test[1])
	}
}

func TestFSDPRemarks(t *testing.T) {
	c := mustParse(t, minimal+`fsdp: [hybrid_shard, auto_wrap, offload]
fsdp_config: {fsdp_state_dict_type: FULL_STATE_DICT, activation_checkpointing: true}
gradient_checkpointing: false`, nil)
	const want = `c.yml:4: fsdp: a hybrid strategy shards over all ranks unless dp_replicate_size or dp_shard_size is set
c.yml: ` + noEffect + `auto_wrap, fsdp_config.state_dict_type`
	if got := strings.Join(c.Notices, "\n"); got != want || !c.GradientCheckpointing {
		t.Errorf("checkpointing %v, notices:\n%s", c.GradientCheckpointing, got)
	}
	wantOffloadNotice(t, c, "c.yml:5: fsdp_config")
}

func TestAnyTwoBatchSizesGiveTheThird(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		draw := func(label string) int { return rapid.IntRange(1, 6).Draw(t, label) }
		micro, accumulation, dataRanks, tensor := draw("micro"), draw("accumulation"), draw("data"), draw("tensor")
		global := micro * accumulation * dataRanks
		sizes := []any{micro, accumulation, global, nil}
		sizes[rapid.IntRange(0, 3).Draw(t, "left out")] = "auto"
		c, err := parse(minimal+fmt.Sprintf(`tensor_parallel_size: %d
deepspeed: {train_micro_batch_size_per_gpu: %v, gradient_accumulation_steps: %v, train_batch_size: %v,
  zero_optimization: {stage: %d}}`, tensor, sizes[0], sizes[1], sizes[2], draw("stage")%4), nil)
		if err != nil {
			t.Fatal(err)
		}
		if c.Steps(10*global, dataRanks).Total != 10 {
			t.Fatalf("%+v", c.Steps(10*global, dataRanks))
		}
		l, err := c.Layout(dataRanks * tensor)
		if err != nil || l.DataRanks() != dataRanks || l.Tensor != tensor {
			t.Fatalf("%+v, %v", l, err)
		}
		if l.MicroBatchSize != micro || l.Accumulation != accumulation {
			t.Fatalf("%+v", l)
		}
		settled := c.WithLayout(l)
		if again, err := settled.Layout(dataRanks * tensor); err != nil || again != l ||
			settled.BatchSize*dataRanks != global || settled.EvalBatchSize != micro ||
			settled.Steps(99, dataRanks) != c.Steps(99, dataRanks) {
			t.Fatalf("%+v settles to %+v, %v", l, settled, err)
		}
	})
}

func TestGlobalBatchAloneMeansNoAccumulation(t *testing.T) {
	c := mustParse(t, minimal+"deepspeed: {train_batch_size: 12}", nil)
	if l, err := c.Layout(3); err != nil || l.MicroBatchSize != 4 || l.Accumulation != 1 || c.BatchSize != 12 {
		t.Errorf("got %+v, %v, and %d rows on one rank", l, err, c.BatchSize)
	}
}
