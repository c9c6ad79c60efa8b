package config

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/shoal/shoal/mesh"
)

// The names of the axes of a run's mesh.
const (
	ReplicateAxis = "replicate"
	ShardAxis     = "shard"
	ExpertAxis    = "expert"
	TensorAxis    = "tensor"
)

// The ZeRO stages, by what each is the first to split along ShardAxis and ExpertAxis.
const (
	StateStage    = 1
	GradientStage = 2
	WeightStage   = 3
)

// Spread is the sizes of the mesh's axes, and the ZeRO stage. In a Config, a size of 0 means unset. In a Layout, the
// sizes multiply to the number of ranks.
type Spread struct{ Replicate, Shard, Expert, Tensor, Stage int }

// An Axis is an axis of the mesh, with the key that sets its size.
type Axis struct {
	mesh.Axis
	Key string
}

// Axes is the table of axes. Tensor parallelism talks the most, so it comes last, where neighbours share a host.
func (s Spread) Axes() []Axis {
	return []Axis{
		{mesh.Axis{Name: ReplicateAxis, Size: s.Replicate, Data: true}, "dp_replicate_size"},
		{mesh.Axis{Name: ShardAxis, Size: s.Shard, Data: true}, "dp_shard_size"},
		{mesh.Axis{Name: ExpertAxis, Size: s.Expert, Data: true}, expertSizeKey},
		{mesh.Axis{Name: TensorAxis, Size: s.Tensor}, "tensor_parallel_size"},
	}
}

// Mesh arranges the ranks.
func (s Spread) Mesh() (mesh.Mesh, error) {
	var axes []mesh.Axis
	for _, axis := range s.Axes() {
		axes = append(axes, axis.Axis)
	}
	return mesh.New(axes...)
}

// Sharding is what a config asks of the ranks, however many there are.
type Sharding struct {
	Spread
	// ReshardAfterForward frees gathered weights after the forward pass and gathers them again for the backward
	// pass. It is false below stage 3.
	ReshardAfterForward bool
	Persistence         Persistence
}

// Persistence bounds the parameters that stage 3 keeps gathered. At most one of its fields is not 0.
type Persistence struct {
	Elements  int
	PerHidden int // elements for each unit of the model's hidden size
}

// PersistenceThreshold returns the most elements that a parameter may have and stay gathered at stage 3.
func (s Sharding) PersistenceThreshold(hiddenSize int) int {
	return s.Persistence.Elements + s.Persistence.PerHidden*hiddenSize
}

// Layout is how a run spreads over a given number of ranks.
type Layout struct {
	Sharding

	// Each data rank takes Accumulation micro-batches of MicroBatchSize rows a step.
	MicroBatchSize, Accumulation int
	// Notice, unless empty, tells the user how the layout differs from the one asked for.
	Notice string
}

// DataRanks returns how many ranks get different rows. The ranks along Tensor share theirs.
func (l Layout) DataRanks() int { return l.Replicate * l.Shard * l.Expert }

// Layout resolves the settings against the number of ranks. An unset size takes the ranks that the others leave.
func (c *Config) Layout(ranks int) (Layout, error) {
	if ranks < 1 || ranks > maxRanks {
		return Layout{}, fmt.Errorf("--ranks: %d is not between 1 and %d", ranks, maxRanks)
	}
	s := c.Sharding
	l := Layout{Sharding: s}
	l.Replicate, l.Shard = max(1, s.Replicate), max(1, s.Shard)
	l.Expert, l.Tensor = max(1, s.Expert), max(1, s.Tensor)
	fixed := l.DataRanks() * l.Tensor
	var free *int
	switch {
	case s.Stage > 0 && s.Shard == 0:
		free = &l.Shard
	case s.Replicate == 0:
		free = &l.Replicate
	}
	switch {
	case free != nil && ranks%fixed == 0:
		*free = ranks / fixed
	case ranks != fixed:
		return Layout{}, c.errRanks(ranks, fixed, free != nil)
	}
	// Batches can be added in one fixed order only if they lie along one axis.
	if c.Reproducible && l.Stage > 0 && l.Replicate > 1 {
		l.Notice = fmt.Sprintf("reproducible: true shards over all %d data ranks, not over %d in each of %d replicas",
			l.DataRanks(), l.Shard, l.Replicate)
		l.Replicate, l.Shard = 1, l.DataRanks()
	}
	var err error
	l.MicroBatchSize, l.Accumulation, err = c.splitBatch(l.DataRanks())
	if err != nil {
		return Layout{}, err
	}
	if err := c.checkGroups(l); err != nil {
		return Layout{}, err
	}
	return l, nil
}

// errRanks reports that the sizes that are set, which multiply to fixed, do not fit the ranks.
func (c *Config) errRanks(ranks, fixed int, orMultiple bool) error {
	var factors []string
	var at place
	for _, axis := range c.Sharding.Axes() {
		if axis.Size > 0 {
			at = c.placeOf(axis.Key)
			factors = append(factors, fmt.Sprintf("%s (%d)", cmp.Or(at.key, axis.Key), axis.Size))
		}
	}
	need := "exactly"
	if orMultiple {
		need = "a multiple of"
	}
	return fmt.Errorf("%v: %s needs a rank count that is %s %d, but the run has %d; change the sizes, or pass --ranks %[4]d",
		at, strings.Join(factors, " times "), need, fixed, ranks)
}

// splitBatch solves train_batch_size = micro-batch size * accumulation * dataRanks for the one that is not set.
// If neither of the first two is, there is no accumulation.
func (c *Config) splitBatch(dataRanks int) (micro, accumulation int, err error) {
	micro, accumulation = c.MicroBatchSize, c.GradientAccumulationSteps
	if c.GlobalBatchSize == 0 {
		return micro, accumulation, nil
	}
	rows := c.GlobalBatchSize / dataRanks
	relation := "a multiple of"
	switch microSet, accumulationSet := c.IsSet("micro_batch_size"), c.IsSet("gradient_accumulation_steps"); {
	case c.IsSet("batch_size") || microSet && accumulationSet:
		relation = "equal to"
	case microSet:
		accumulation = rows / micro
	default:
		micro = rows / accumulation
	}
	if rows*dataRanks != c.GlobalBatchSize || micro*accumulation != rows {
		factors := append(c.batchFactors(), fmt.Sprintf("the data ranks (%d)", dataRanks))
		return 0, 0, c.Errorf(globalBatchKey, `%d is not %s %s; change one or --ranks, or write "auto"`,
			c.GlobalBatchSize, relation, strings.Join(factors, " times "))
	}
	return micro, accumulation, nil
}

// batchFactors cites the settings that fix the batch of one rank.
func (c *Config) batchFactors() (factors []string) {
	add := func(key string, value int) {
		if c.IsSet(key) {
			factors = append(factors, fmt.Sprintf("%d from %s", value, c.cite(key)))
		}
	}
	add("batch_size", c.BatchSize)
	if factors == nil {
		add("micro_batch_size", c.MicroBatchSize)
		add("gradient_accumulation_steps", c.GradientAccumulationSteps)
	}
	return factors
}

// WithLayout returns a copy of c whose batch sizes are those of one data rank of l, and whose GlobalBatchSize is 0.
// It differs from c only if DeepSpeed's train_batch_size is set, which makes them depend on the ranks.
func (c *Config) WithLayout(l Layout) *Config {
	settled := *c
	settled.GlobalBatchSize = 0
	settled.setBatch(l.MicroBatchSize, l.Accumulation)
	if g := &settled.Objective.GRPO; g.GenerationBatch <= settled.BatchSize*l.DataRanks() {
		g.GenerationBatch = 0
	}
	return &settled
}

func (c *Config) setBatch(micro, accumulation int) {
	c.MicroBatchSize, c.GradientAccumulationSteps, c.BatchSize = micro, accumulation, micro*accumulation
	if !c.IsSet("eval_batch_size") {
		c.EvalBatchSize = micro
	}
}
