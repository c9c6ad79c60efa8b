package train

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/tensor"
)

const contentFact = "the content of base_model"

// identity returns what must stay the same for a checkpoint of the job to be resumed. Its names and values are part of
// the checkpoint format: rewording one would refuse every earlier checkpoint.
func (j *job) identity(ctx context.Context, weights firstWeights) (checkpoint.Identity, error) {
	c := j.config
	id := checkpoint.Identity{
		"the training data":        describeRows(j.dataset.Train),
		"the global batch":         fmt.Sprint(c.BatchSize*j.sharding.DataRanks(), " rows"),
		"the trainable parameters": j.describeTrainable(),
		"the optimizer's state":    strings.Join(j.slotsInUse(), " "),
		"seed":                     fmt.Sprint(c.Seed),
		"curriculum_sampling":      fmt.Sprint(c.CurriculumSampling),
	}
	if c.SamplePacking { // these two decide which rows share a step
		id["sample_packing"] = fmt.Sprintf("micro_batch_size %d times sequence_len %d", c.MicroBatchSize, c.SequenceLen)
	}
	if c.Adapter != "" {
		id["lora_r"], id["lora_alpha"] = fmt.Sprint(c.LoRA.Rank), fmt.Sprint(c.LoRA.Alpha)
		id["peft_use_rslora"] = fmt.Sprint(c.LoRA.RankStabilized)
		id["load_in_4bit"], id["load_in_8bit"] = fmt.Sprint(c.LoadIn4Bit), fmt.Sprint(c.LoadIn8Bit)
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(j.model.Config(tensor.Float32), &fields); err != nil {
		return nil, err
	}
	incidental := []string{"_name_or_path", "dtype", "torch_dtype", "transformers_version", "use_cache"}
	for name, value := range fields {
		var text bytes.Buffer
		if json.Compact(&text, value) == nil && !slices.Contains(incidental, name) {
			id["the model's "+name] = text.String()
		}
	}
	var err error
	id[contentFact], err = weights.base.content(ctx)
	return id, err
}

func (j *job) describeTrainable() string {
	var lines []string
	for _, p := range j.model.Params.All() {
		for _, rows := range p.Training() {
			lines = append(lines, fmt.Sprintln(p.Name(), []int(p.Shape()), rows.Start, rows.End))
		}
	}
	slices.Sort(lines)
	return fmt.Sprintf("%d blocks of rows with %s", len(lines), checksum(func(w io.Writer) {
		_, _ = io.WriteString(w, strings.Join(lines, ""))
	}))
}

// describeContent sums every byte of the stored weights, however they are split into files. The processes and their
// threads share the tensors out.
func (j *job) describeContent(ctx context.Context, reader *safetensors.Reader) (string, error) {
	const sumBytes = 4
	tensors, processes := reader.Tensors(), j.site.processes
	var own []int
	for i := processes.ID(); i < len(tensors); i += processes.Size() {
		own = append(own, i)
	}
	sums, buffers := make([]byte, sumBytes*len(tensors)), sync.Pool{New: func() any { return new([]byte) }}
	err := inParallel(ctx, j.processThreads(), own, func(i int) error {
		buffer := buffers.Get().(*[]byte)
		defer buffers.Put(buffer)
		sum, err := sumTensor(reader, tensors[i], buffer)
		binary.LittleEndian.PutUint32(sums[sumBytes*i:], sum)
		return err
	})
	if err != nil {
		return "", err
	}
	shares, err := processes.Share(slices.Clone(sums))
	for _, share := range shares {
		for i := range min(len(share), len(sums)) {
			sums[i] |= share[i]
		}
	}
	return "weights with " + checksum(func(w io.Writer) { _, _ = w.Write(sums) }), err
}

// sumTensor returns the CRC-32C of a tensor that may be a weight, and 0 for any other.
func sumTensor(reader *safetensors.Reader, t safetensors.Info, buffer *[]byte) (sum uint32, err error) {
	if !t.DType.IsFloat() || len(t.Shape) == 0 || t.Shape.Len() == 0 {
		return 0, nil
	}
	stride := t.Shape[1:].Len() * t.DType.Size()
	box := safetensors.Box{Offset: make([]int, len(t.Shape)), Size: slices.Clone(t.Shape)}
	for ; box.Offset[0] < t.Shape[0] && err == nil; box.Offset[0] += box.Size[0] {
		box.Size[0] = min(max(1, chunkBytes/stride), t.Shape[0]-box.Offset[0])
		*buffer = resize(*buffer, box.Size[0]*stride)
		err = reader.Read(*buffer, t.Name, t.DType, box)
		sum = crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), *buffer)
	}
	return sum, err
}
