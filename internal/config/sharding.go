package config

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// maxRanks bounds the ranks and each axis of the mesh, so that the product of three axes cannot overflow.
const maxRanks = 1 << 20

const expertSizeKey = "expert_parallel_size"

func (d *decoder) shardingKeys() table {
	return table{
		{Name: deepSpeedKey, Type: "path or map", inner: d.deepSpeedKeys(), read: (*decoder).readDeepSpeed,
			Doc: "A DeepSpeed config: the path of a JSON file, or the same keys written as a map."},
		{Name: "fsdp", Type: "list", read: (*decoder).readFSDPOptions,
			Doc: "Shard as FSDP does: full_shard, shard_grad_op, hybrid_shard or no_shard. auto_wrap and offload have no effect."},
		{Name: "fsdp_config", Type: "map", inner: d.fsdpKeys(), read: (*decoder).readFSDPConfig,
			Doc: "FSDP's settings. Setting any of them switches FSDP on."},
		honour("fsdp_version", new(int), integer(1, 2), "", "1 or 2. shoal runs both in the same way."),
		honour("dp_shard_size", &d.Sharding.Shard, integer(1, maxRanks), "",
			"The number of ranks to shard one copy of the model over. Without deepspeed, a value above 1 switches FSDP on."),
		honour("dp_replicate_size", &d.Sharding.Replicate, integer(1, maxRanks), "",
			"The number of copies of the model, each of which trains on different rows."),
		honour(expertSizeKey, &d.Sharding.Expert, integer(1, maxRanks), "",
			"The number of ranks that divide the experts of a mixture, and also train on different rows. The default is 1."),
		honour("tensor_parallel_size", &d.Sharding.Tensor, integer(1, maxRanks), "",
			"The number of ranks that split each layer's matrices and work on the same rows of data. The default is 1."),
		honour("ddp_timeout", &d.DDPTimeout, integer(1, math.MaxInt32), "1800",
			"How many seconds a rank waits for the others before the run ends with an error."),
	}
}

// fsdpKeys returns the table for fsdp_config.
func (d *decoder) fsdpKeys() table {
	return slices.Concat(
		table{
			{Name: "sharding_strategy", Type: textType, read: (*decoder).readStrategy,
				Doc: "FULL_SHARD (the default), SHARD_GRAD_OP, HYBRID_SHARD, HYBRID_SHARD_ZERO2 or NO_SHARD."},
			{Name: "reshard_after_forward", Type: "bool", read: (*decoder).readReshard,
				Doc: "true means FULL_SHARD, and false means SHARD_GRAD_OP. The name of a strategy is accepted too."},
			honour("activation_checkpointing", &d.fsdp.checkpointing, boolean, "false",
				"Setting it to true is the same as gradient_checkpointing: true."),
			honour("offload_params", &d.fsdp.offload, boolean, "false",
				"shoal offloads nothing. If this is true, it tells you so at the start."),
			honour("version", new(int), integer(1, 2), "", "The same as fsdp_version."),
		},
		group(NoEffect, "it tunes PyTorch's FSDP wrapper, and shoal's compiler decides what to gather and when", `
			auto_wrap_policy transformer_layer_cls_to_wrap min_num_params backward_prefetch backward_prefetch_policy
			forward_prefetch limit_all_gathers use_orig_params cpu_offload_pin_memory`),
		group(NoEffect, "each rank always loads only its own shards, and the saved model is always unsharded", `
			state_dict_type final_state_dict_type cpu_ram_efficient_loading sync_module_states`),
		group(NoEffect, "the bf16 and master_weights keys decide the precision", "mixed_precision_policy"),
		group(Unsupported, "leaving modules unsharded", "ignored_modules"),
		group(Unsupported, "PyTorch/XLA", "xla xla_fsdp_v2 xla_fsdp_settings xla_fsdp_grad_ckpt"),
	).alsoPrefixed("fsdp_")
}

// fsdpSettings holds FSDP's settings as written.
type fsdpSettings struct {
	key           string // the key that switched FSDP on, if one did
	strategy      strategy
	strategyKey   string // the key that chose the strategy, if one did
	strategyWord  string // how it did
	hybrid        bool
	checkpointing bool
	offload       bool // from fsdp_config
	offloadOption bool // from the fsdp list
}

// A strategy is what FSDP does with the weights. The hybrid ones differ from these only in the mesh.
type strategy int

const (
	fullShard strategy = iota
	shardGradOp
	noShard
)

var strategies = []spelling[strategy]{
	{fullShard, "full_shard"}, {shardGradOp, "shard_grad_op"},
	{fullShard, "hybrid_shard"}, {shardGradOp, "hybrid_shard_zero2"}, {noShard, "no_shard"},
}

// readFSDPOptions reads the legacy key: a list of options, the same as one string, or true.
func (d *decoder) readFSDPOptions(key string, n *node) error {
	if (Key{}).switchedOff(n) {
		return nil
	}
	if n.shape == mapping {
		return errExpected("a list such as [full_shard, auto_wrap]", n)
	}
	d.fsdp.key = key
	if on, _ := n.boolean(); on {
		return nil
	}
	options := slices.Clone(n.items)
	for word := range strings.FieldsSeq(n.text) {
		options = append(options, literal(word))
	}
	for _, option := range options {
		d.fail(key, d.readFSDPOption(key, option))
	}
	return nil
}

func (d *decoder) readFSDPOption(key string, n *node) error {
	options := []string{"auto_wrap", "offload"}
	for _, s := range strategies {
		options = append(options, s.words)
	}
	switch option, err := oneOf(options...).parse(n); {
	case err != nil:
		return err
	case option == "auto_wrap":
		d.idle = append(d.idle, option)
	case option == "offload":
		d.fsdp.offloadOption = true
	default:
		return d.readStrategy(key, n)
	}
	return nil
}

func (d *decoder) readFSDPConfig(key string, n *node) error {
	if (Key{}).switchedOff(n) {
		return nil
	}
	d.fsdp.key = key
	return d.decodeBlock(key, d.fsdpKeys(), n)
}

func (d *decoder) readStrategy(key string, n *node) error {
	s, err := choice(strategies, "").parse(n)
	if err != nil {
		return err
	}
	d.fsdp.hybrid = d.fsdp.hybrid || strings.HasPrefix(strings.ToLower(n.text), "hybrid")
	return d.chooseStrategy(key, n, s)
}

func (d *decoder) readReshard(key string, n *node) error {
	reshard, err := boolean.parse(n)
	switch {
	case err == nil && reshard:
		return d.chooseStrategy(key, n, fullShard)
	case err == nil:
		return d.chooseStrategy(key, n, shardGradOp)
	case strings.Contains(strings.ToLower(n.text), "shard"):
		return d.readStrategy(key, n)
	}
	return err
}

// chooseStrategy records the strategy that key asks for with n. Three keys can, and they must agree.
func (d *decoder) chooseStrategy(key string, n *node, s strategy) error {
	f := &d.fsdp
	if f.strategyKey != "" && f.strategy != s {
		return d.errConflict(n, f.strategyKey, f.strategyWord)
	}
	f.strategy, f.strategyKey, f.strategyWord = s, key, n.String()
	return nil
}

// validateSharding settles the stage, which either DeepSpeed or FSDP decides.
func (d *decoder) validateSharding() {
	s, f := &d.Sharding, d.fsdp
	stageKey := f.strategyKey
	switch deepSpeed := d.deepSpeed.root != nil; {
	case deepSpeed && f.key != "":
		d.fail(f.key, fmt.Errorf("%s is set too; keep one of the two", d.cite(deepSpeedKey)))
		return
	case deepSpeed:
		stageKey, s.ReshardAfterForward = deepSpeedKey, s.Stage == 3
		if d.IsSet(zeroStageKey) {
			stageKey = zeroStageKey
		}
	case f.key == "" && s.Shard <= 1:
		d.idleIfSet("fsdp_version")
	case f.strategy != noShard:
		s.Stage, s.ReshardAfterForward = 3, f.strategy == fullShard
	}
	if s.Stage == 0 && s.Shard > 1 && !d.problems.concern(stageKey) {
		d.fail("dp_shard_size", fmt.Errorf("%s shards nothing; "+
			"choose a stage or strategy that does, or use dp_replicate_size instead", d.cite(stageKey)))
	}
	d.validateExpertRanks()
	if f.hybrid && s.Shard == 0 && s.Replicate == 0 {
		d.notice(f.strategyKey,
			"a hybrid strategy shards over all ranks unless dp_replicate_size or dp_shard_size is set")
	}
	if f.offload || f.offloadOption {
		d.noticeOffload(f.key)
	}
}

func (d *decoder) validateExpertRanks() {
	s := d.Sharding
	switch {
	case s.Expert <= 1:
	case d.Reproducible:
		d.fail(expertSizeKey, fmt.Errorf("it cannot give the results of one rank, as %s asks, because an expert adds up the "+
			"gradients of several batches at once; remove one of the two", d.cite("reproducible")))
	case max(1, s.Replicate)*max(1, s.Shard)*max(1, s.Tensor) > maxRanks/s.Expert:
		d.fail(expertSizeKey, fmt.Errorf("together with the other sizes, it needs more than %d ranks; lower one", maxRanks))
	}
}
