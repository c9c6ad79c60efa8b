package plan

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// The facts of an identity that others look up.
const (
	RowsFact  = "the training data"
	BatchFact = "the global batch"
	SeedFact  = "seed"
)

// Identity returns what must stay the same for a checkpoint of the run to be resumed, given the content of its base
// model. Its names and values are part of the checkpoint format: rewording one would refuse every earlier checkpoint.
func (p *Plan) Identity(baseContent string) (checkpoint.Identity, error) {
	c := p.Config
	id := checkpoint.Identity{
		RowsFact:                   DescribeRows(p.Data.Train),
		BatchFact:                  fmt.Sprint(c.BatchSize*p.Layout.DataRanks(), " rows"),
		"the trainable parameters": describeTrainable(p.Model.Params),
		"the optimizer's state":    strings.Join(p.Graphs.Slots(), " "),
		SeedFact:                   fmt.Sprint(c.Seed),
		"curriculum_sampling":      fmt.Sprint(c.CurriculumSampling),
		weights.ContentFact:        baseContent,
	}
	maps.Copy(id, p.Loss.Identity())
	if rollouts := p.Rollouts(); rollouts != nil {
		maps.Copy(id, rollouts.Identity())
	}
	if c.SamplePacking { // these two decide which rows share a step
		id["sample_packing"] = fmt.Sprintf("micro_batch_size %d times sequence_len %d", c.MicroBatchSize, c.SequenceLen)
	}
	if c.Adapter != "" {
		id["lora_r"], id["lora_alpha"] = fmt.Sprint(c.LoRA.Rank), fmt.Sprint(c.LoRA.Alpha)
		id["peft_use_rslora"] = fmt.Sprint(c.LoRA.RankStabilized)
		id["load_in_4bit"], id["load_in_8bit"] = fmt.Sprint(c.LoadIn4Bit), fmt.Sprint(c.LoadIn8Bit)
	}
	// Without any of these, load_in_4bit and load_in_8bit say it all, as they do in the checkpoints of earlier releases.
	if c.Adapter != "" && (c.QuantizeExperts || c.Quantization.Method != "" || p.Model.QuantMethod() != "") {
		id["the weights that are quantized on loading"] = describeQuantized(p.Model)
	}
	facts, err := ModelFacts(p.Model)
	maps.Copy(id, facts)
	return id, err
}

// ModelFactPrefix starts the name of each of the ModelFacts.
const ModelFactPrefix = "the model's "

// ModelFacts returns the part of an identity that a model's config.json decides.
func ModelFacts(m *assemble.Model) (checkpoint.Identity, error) {
	return configFacts(ModelFactPrefix, m.Model)
}

func configFacts(prefix string, m *family.Model) (checkpoint.Identity, error) {
	id := checkpoint.Identity{}
	var fields map[string]jsontext.Value
	if err := json.Unmarshal(m.Config(tensor.Float32), &fields); err != nil {
		return nil, err
	}
	incidental := []string{"_name_or_path", "dtype", "torch_dtype", "transformers_version", "use_cache"}
	for name, value := range fields {
		if value.Compact() == nil && !slices.Contains(incidental, name) {
			id[prefix+name] = string(value)
		}
	}
	return id, nil
}

func describeTrainable(params *nn.Params) string {
	var lines []string
	for _, p := range params.All() {
		for _, rows := range p.Training() {
			lines = append(lines, fmt.Sprintln(p.Name(), []int(p.Shape()), rows.Start, rows.End))
		}
	}
	slices.Sort(lines)
	return fmt.Sprintf("%d blocks of rows with %s", len(lines), checkpoint.Checksum([]byte(strings.Join(lines, ""))))
}

// describeQuantized leaves out the weights that ship quantized, which have the same values if they are widened.
func describeQuantized(m *assemble.Model) string {
	var lines []string
	for _, p := range m.Params.All() {
		if p.Quantization() != 0 && !m.IsPacked(p) {
			lines = append(lines, fmt.Sprintln(p.Name(), p.Quantization()))
		}
	}
	slices.Sort(lines)
	return fmt.Sprintf("%d matrices with %s", len(lines), checkpoint.Checksum([]byte(strings.Join(lines, ""))))
}

// Facts describes what this process made of its files, for comparing with the others.
func (p *Plan) Facts() []site.Fact {
	facts := []site.Fact{
		{Name: "the model's config.json", Value: checkpoint.Checksum(p.Model.Config(tensor.Float32))},
		{Name: RowsFact, Value: DescribeRows(p.Data.Train)},
		{Name: "the validation data", Value: DescribeRows(p.Data.Validation)},
	}
	if p.Teacher != nil {
		config := p.Teacher.Config(tensor.Float32)
		facts = append(facts, site.Fact{Name: "the teacher's config.json", Value: checkpoint.Checksum(config)})
	}
	for _, t := range p.Data.Tests {
		facts = append(facts, site.Fact{Name: "the test set " + t.Name, Value: DescribeRows(t.Rows)})
	}
	return facts
}

// DescribeRows goes by the tokens, and so covers the tokenizer too.
func DescribeRows(rows dataset.Rows) string {
	return fmt.Sprintf("%d rows with checksum %.16s", rows.Len(), rows.Digest())
}
