package config

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// validate checks the rules that span several keys, and derives the fields that several keys decide.
func (d *decoder) validate() {
	d.MaxSteps = max(0, d.MaxSteps)
	if d.baseModelConfig != "" && d.baseModelConfig != d.BaseModel {
		d.fail("base_model_config", errUnsupported(otherConfigJSON))
	}
	d.validateObjective()
	d.validateData()
	d.validateSharding()
	d.validateBatch()
	d.validateGlobalBatch()
	d.validateOptimizer()
	d.validateSchedule()
	d.validateEvaluation()
	d.validateSaving()
	d.validatePrecision()
	d.validateAdapter()
	d.validateQuantization()
	d.GradientCheckpointing = d.checkpointing != "false" || d.fsdp.checkpointing
	if d.checkpointing != "false" && d.checkpointing != "true" {
		d.notice("gradient_checkpointing", d.checkpointing+" is treated as true, so activations are recomputed and not offloaded")
	}
}

// validateBatch solves batch_size = micro_batch_size * gradient_accumulation_steps.
func (d *decoder) validateBatch() {
	const batch, micro, accumulation = "batch_size", "micro_batch_size", "gradient_accumulation_steps"
	if d.problems.concern(batch, micro, accumulation) {
		return
	}
	switch {
	case !d.IsSet(batch):
		d.BatchSize = d.MicroBatchSize * d.GradientAccumulationSteps
	case d.IsSet(micro) && d.IsSet(accumulation):
		if d.BatchSize != d.MicroBatchSize*d.GradientAccumulationSteps {
			d.fail(batch, fmt.Errorf("%d is not %s (%d) times %s (%d); remove one of the three",
				d.BatchSize, micro, d.MicroBatchSize, accumulation, d.GradientAccumulationSteps))
		}
	case d.IsSet(micro):
		d.GradientAccumulationSteps = d.divideBatch(micro, d.MicroBatchSize)
	case d.IsSet(accumulation):
		d.MicroBatchSize = d.divideBatch(accumulation, d.GradientAccumulationSteps)
	default:
		d.fail(batch, fmt.Errorf("set %s or %s too, to say how the batch is split", micro, accumulation))
	}
	d.EvalBatchSize = cmp.Or(d.EvalBatchSize, d.MicroBatchSize)
}

// validateGlobalBatch checks what it can without the number of ranks, and fills in the batch of a run on one.
func (d *decoder) validateGlobalBatch() {
	if d.GlobalBatchSize == 0 || d.BatchSize == 0 || d.problems.concern("batch_size") {
		return
	}
	if d.GlobalBatchSize%d.BatchSize != 0 {
		d.fail(globalBatchKey, fmt.Errorf(`%d is not a multiple of %s; change one, or write "auto"`,
			d.GlobalBatchSize, strings.Join(d.batchFactors(), " times ")))
	} else if micro, accumulation, err := d.splitBatch(1); err == nil {
		d.setBatch(micro, accumulation)
	}
}

func (d *decoder) divideBatch(key string, by int) int {
	if d.BatchSize%by != 0 {
		d.fail("batch_size", fmt.Errorf("%d is not a multiple of %s (%d); change one of the two", d.BatchSize, key, by))
	}
	return d.BatchSize / by
}

func (d *decoder) validateOptimizer() {
	const momentum, dampening, nesterov = "optim_args.momentum", "optim_args.dampening", "optim_args.nesterov"
	if d.problems.concern("optimizer", momentum, dampening, nesterov) {
		return
	}
	if d.Optimizer == SGD {
		d.idleIfSet("adam_beta1", "adam_beta2", "adam_epsilon")
		if args := d.OptimArgs; args.Nesterov && (args.Momentum == 0 || args.Dampening != 0) {
			d.fail(nesterov, errors.New("needs a momentum above 0 and no dampening"))
		}
		return
	}
	for _, key := range []string{momentum, dampening, nesterov} {
		if d.IsSet(key) {
			d.fail(key, errors.New("AdamW has no such setting; remove it, or set optimizer: sgd"))
		}
	}
}

func (d *decoder) validateSchedule() {
	if d.LRScheduler != Cosine {
		d.idleIfSet("cosine_min_lr_ratio")
	}
	if d.LRScheduler == Constant && d.WarmupSteps+d.WarmupRatio > 0 {
		d.notice("lr_scheduler", "constant ignores the warm-up that is set; use constant_with_warmup to have one")
	}
}

func (d *decoder) validateEvaluation() {
	hasInterval := d.EvalSteps > 0 || d.EvalsPerEpoch > 0
	d.validateCadence("eval_strategy", d.EvalStrategy, "eval_steps or evals_per_epoch", hasInterval)
	if hasInterval && !d.evaluates() {
		d.notice("val_set_size", "no rows are held out, so there is no evaluation; set this key or test_datasets")
	}
}

func (d *decoder) validateCadence(key string, cadence Cadence, intervalKeys string, hasInterval bool) {
	if hasInterval && (cadence == ByEpoch || cadence == Never) {
		d.fail(key, fmt.Errorf("%s contradicts %s; remove one of the keys, or change this one to steps", cadence, intervalKeys))
	}
}

func (d *decoder) validatePrecision() {
	p := d.precision
	half := p.bf16 == "true" || p.bfloat16 || p.fp16 || p.float16
	if half && p.float32 {
		d.fail("float32", errors.New("contradicts bf16 or fp16, one of which is also true; remove one of the keys"))
	}
	d.BF16IsAuto = !half && p.bf16 == "auto" && !p.float32
	d.BF16 = half || d.BF16IsAuto
	if !d.MasterWeights && !d.BF16 {
		d.fail("master_weights", errors.New("false needs bf16 mixed precision; set bf16: true, or remove this key"))
	}
	const asBF16 = "shoal uses bf16 instead of float16, so the loss needs no scaling"
	if p.fp16 {
		d.notice("fp16", asBF16)
	} else if p.float16 {
		d.notice("float16", asBF16)
	}
}
