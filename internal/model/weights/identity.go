package weights

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json/v2"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"slices"
	"sync"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/format/packed"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/tensor"
)

// ContentFact is the name under which a run's identity has [Initial.Content].
const ContentFact = "the content of base_model"

// Content describes every byte of the base model's weights, which may mean reading them. Every process must call it.
func (w *Initial) Content(ctx context.Context) (string, error) { return w.base.content(ctx) }

// AdapterContent describes every value that the model takes from the adapter that it starts from.
func (w *Initial) AdapterContent() (string, error) {
	m, sum := w.model, crc32.New(crc32.MakeTable(crc32.Castagnoli))
	if m.StartAdapter == nil {
		return "none", nil
	}
	for _, p := range m.Params.All() {
		if !m.StartAdapter.Has(m.Names(p)) {
			continue
		}
		size, offset := p.Shape(), make([]int, len(p.Shape()))
		for rows := range chunks(size[0], size[1:].Len()*tensor.Float32.Size()) {
			offset[0], size[0] = rows.Start, length(rows)
			part := tensor.New(tensor.Float32, size...)
			if err := w.Fill(p, offset, part); err != nil {
				return "", err
			}
			_, _ = sum.Write(part.Bytes()) // a hash takes all that it is given
		}
	}
	return "weights with " + checkpoint.Checksum(sum.Sum(nil)), nil
}

// Headers describes the stored tensors without reading them.
func (w *Initial) Headers() string {
	var tensors []safetensors.Info
	for _, files := range w.files {
		tensors = append(tensors, files.Tensors()...)
	}
	var lines []byte
	for _, t := range tensors {
		lines = fmt.Appendln(lines, t.Name, t.DType, t.Shape)
	}
	return fmt.Sprintf("%d tensors whose headers have %s", len(tensors), checkpoint.Checksum(lines))
}

// Origin tells a checkpoint where its frozen weights come from, so that they are found from any working folder.
func (w *Initial) Origin() checkpoint.Base {
	m, s := w.model, w.model.Spec
	base := checkpoint.Base{
		Model: s.BaseModel, Revision: m.Base.Commit, Random: w.Random(), Seed: s.Seed,
		NewRows: [2]int{m.Added.Start, m.Added.End},
	}
	if m.Base.Commit == "" {
		absolute, _ := filepath.Abs(m.Base.Dir)
		base.Model = cmp.Or(absolute, m.Base.Dir)
	}
	// They were read as JSON values, so they always encode.
	base.Overrides, _ = json.Marshal(s.Overrides, json.Deterministic(true), json.FormatNilMapAsNull(true))
	for _, p := range m.Params.All() {
		if assemble.HasFrozenRows(p) && m.StartAdapter.Has(m.Names(p)) {
			base.Adapter = s.LoRA.ModelDir
		}
	}
	return base
}

// describeContent sums every byte of the stored weights, however they are split into files. The processes and their
// threads share the tensors out.
func describeContent(ctx context.Context, at site.Site, reader *packed.View) (string, error) {
	const sumBytes = 4
	tensors, processes := reader.Tensors(), at.Processes
	var own []int
	for i := processes.ID(); i < len(tensors); i += processes.Size() {
		own = append(own, i)
	}
	sums, buffers := make([]byte, sumBytes*len(tensors)), sync.Pool{New: func() any { return new([]byte) }}
	err := inParallel(ctx, at.ProcessThreads(), own, func(i int) error {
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
	return "weights with " + checkpoint.Checksum(sums), err
}

// sumTensor returns the CRC-32C of a tensor that may be a weight, and 0 for any other.
func sumTensor(reader *packed.View, t safetensors.Info, buffer *[]byte) (sum uint32, err error) {
	if sum, quantized, err := reader.Checksum(t.Name); quantized {
		return sum, err
	}
	if !t.DType.IsFloat() || len(t.Shape) == 0 || t.Shape.Len() == 0 {
		return 0, nil
	}
	err = readChunks(reader, t, buffer, func(data []byte) error {
		sum = crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), data)
		return nil
	})
	return sum, err
}
