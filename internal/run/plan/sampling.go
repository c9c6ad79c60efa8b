package plan

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/internal/model/family"
)

const (
	// With more sequences than these at once, decoding is bound by arithmetic, and gains little.
	usualHostSequences   = 64
	usualDeviceSequences = 256
	// leastCacheBytes is what the cache may take however small the model is.
	leastCacheBytes = 512 << 20
)

// Samples reports whether the run generates text.
func (p *Plan) Samples() bool { return p.Sampling != infer.Limits{} }

// addSampling adds the graphs that serve all the needs. A need has the longest prompt and answer together, and the most answers
// that a data rank asks for in one call. It is zero if that part of the run does not sample.
func (p *Plan) addSampling(needs ...infer.Limits) {
	for _, need := range needs {
		p.Sampling.Context = max(p.Sampling.Context, need.Context)
		p.Sampling.Sequences = max(p.Sampling.Sequences, need.Sequences)
	}
	if !p.Samples() {
		return
	}
	p.Sampling = p.Device.Bound(p.Config, p.Model.Model, p.Sampling)
	p.Graphs.AddSampling(p.Model, p.Sampling)
}

// Bound returns how much of a need the device samples at once.
func (d Device) Bound(c *config.Config, m *family.Model, need infer.Limits) infer.Limits {
	usual := usualDeviceSequences
	if d.IsHost() {
		usual = usualHostSequences
	}
	need.Sequences = min(need.Sequences, cmp.Or(c.SamplingBatch, usual))
	need.CacheTokens = need.Sequences * need.Context
	if c.SamplingBatch == 0 {
		need.CacheTokens = min(need.CacheTokens, usualCacheTokens(m, need.Context))
	}
	return need
}

// usualCacheTokens returns about how many tokens take as much memory as the weights. Each token of a batch reads both, so a
// larger cache could at best double the speed. Sequences that do not fit wait for their turn.
func usualCacheTokens(m *family.Model, context int) int {
	var weights, oneContext int64
	for _, p := range m.Params.All() {
		for _, piece := range p.Pieces() {
			v := piece.Variable
			weights += int64(v.Shape().Len()) * int64(min(v.DType().Size(), m.Params.Working().Size()))
		}
	}
	for _, v := range infer.NewGraphs(m, infer.Limits{Context: context, Sequences: 1}, nil).Cache() {
		if !v.Slotted {
			oneContext += int64(v.Shape().Len()) * int64(v.DType().Size())
		}
	}
	return max(context, int(max(weights, leastCacheBytes)*int64(context)/max(1, oneContext)))
}

// sampleFewer halves the sequences, of which a plan has that many.
func sampleFewer(sequences int) remedy {
	return func(c *config.Config) string {
		fewer := min(cmp.Or(c.SamplingBatch, sequences), sequences) / 2
		if fewer == 0 {
			return ""
		}
		c.SamplingBatch = fewer
		return fmt.Sprint("sampling_batch_size: ", fewer)
	}
}

// splitLayers gives data ranks to tensor parallelism, and leaves the rows of a step as they are. Unlike ZeRO, that splits the
// weights that sampling reads.
func (p *Plan) splitLayers(c *config.Config) string {
	l, err := c.Layout(p.Site.Size())
	if err != nil {
		return ""
	}
	for _, factor := range divisors(l.Replicate * l.Shard)[1:] {
		s := l.Sharding
		s.Replicate, s.Shard, s.Tensor = l.Replicate*l.Shard/factor, 1, l.Tensor*factor
		if s.Stage > 0 {
			s.Replicate, s.Shard = s.Shard, s.Replicate
		}
		if p.canSplit(s.Spread) {
			c.Sharding, c.BatchSize, c.GradientAccumulationSteps = s, c.BatchSize*factor, c.GradientAccumulationSteps*factor
			return fmt.Sprintf("tensor_parallel_size: %d, dp_shard_size: %d, dp_replicate_size: %d, gradient_accumulation_steps: %d",
				s.Tensor, s.Shard, s.Replicate, c.GradientAccumulationSteps)
		}
	}
	return ""
}

// shortenAnswers halves what the run generates, and only once, since answers are cut short.
func shortenAnswers(original *config.Config) remedy {
	return func(c *config.Config) string {
		var changes []string
		halve := func(key string, length *int, was int) {
			if *length == was && was > 1 {
				*length /= 2
				changes = append(changes, fmt.Sprintf("%s: %d", key, *length))
			}
		}
		if c.Objective.Samples() {
			halve("trl.max_completion_length", &c.Objective.GRPO.MaxCompletion, original.Objective.GRPO.MaxCompletion)
		}
		if c.AnswersInRun() {
			halve("eval_max_new_tokens", &c.Answering.MaxTokens, original.Answering.MaxTokens)
		}
		return strings.Join(changes, ", ")
	}
}
