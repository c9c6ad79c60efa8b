package weights

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/tensor"
)

// An Output is what is saved of a model, in a folder that transformers or PEFT loads.
type Output struct {
	model   *assemble.Model
	adapter *peft.Adapter // nil if the whole model is saved
	source  family.Source
	layout  *family.Layout
	disk    durable.Disk
	random  bool // the base model's weights are in no file
}

// Output is the model's adapter if it has one, and otherwise the model.
func (w *Initial) Output() Output {
	return Output{
		model: w.model, adapter: w.model.Adapter, source: w.Source, layout: w.base.layout, disk: w.at.Disk, random: w.Random(),
	}
}

// MergedOutput is the model with its adapter added to it.
func (w *Initial) MergedOutput() Output {
	return Output{model: w.model, source: w.Merged(), layout: w.base.layout, disk: w.at.Disk}
}

// dtype returns the narrowest type that holds both the source's large matrices and those that the model computes with.
// Vectors, routers and convolutions have no say, since a model in bfloat16 often keeps some of them in float32.
func (o Output) dtype() tensor.DType {
	input, head := o.model.Embeddings()
	dtype := tensor.Wider(o.model.Params.Working(), tensor.Wider(o.source.DType(input), o.source.DType(head)))
	for _, layer := range o.model.Params.Linears() {
		dtype = tensor.Wider(dtype, o.source.DType(layer.Weight))
	}
	return dtype
}

// slabs returns the saved tensors that hold parameters.
func (o Output) slabs() (slabs []family.Slab) {
	if o.adapter != nil {
		return o.adapter.Tensors(o.model.ExtendedTables())
	}
	for _, p := range o.model.Params.All() {
		if !p.IsAdapter() {
			slabs = append(slabs, o.layout.Slabs(p)...)
		}
	}
	return slabs
}

// carried returns the saved tensors that hold none.
func (o Output) carried() []safetensors.Info {
	if o.adapter != nil {
		return nil
	}
	return o.layout.Carried
}

func (o Output) headers() (headers []safetensors.Info) {
	dtype := o.dtype()
	for _, s := range o.slabs() {
		info := safetensors.Info{Name: s.Name, DType: tensor.Float32, Shape: s.Shape}
		if !s.Param.IsAdapter() {
			info.DType = tensor.Wider(dtype, o.source.DType(s.Param))
		}
		headers = append(headers, info)
	}
	return append(headers, o.carried()...)
}

// Bytes returns the size of the tensors.
func (o Output) Bytes() (total int64) {
	for _, info := range o.headers() {
		total += info.Bytes()
	}
	if o.HasBase() {
		total += o.base().Bytes()
	}
	return total
}

// Write fills an empty folder, which is to be moved to home. The rows that train come from the runner, unless that is
// nil. Its other ranks must call [Output.Send] meanwhile.
func (o Output) Write(ctx context.Context, dir, home string, runner *engine.Runner) error {
	files, err := o.Files(o.dtype())
	if err != nil {
		return err
	}
	if o.HasBase() {
		files[peft.ConfigFile], err = o.writeBase(ctx, dir, home)
		if err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := durable.WriteUnder(o.disk, dir, name, durable.Bytes(files[name])); err != nil {
			return err
		}
	}
	return o.writeTensors(ctx, dir, runner)
}

func (o Output) writeTensors(ctx context.Context, dir string, runner *engine.Runner) (err error) {
	var out *safetensors.Writer
	if o.adapter != nil {
		out, err = safetensors.Create(o.disk, filepath.Join(dir, peft.WeightsFile), o.headers())
	} else {
		out, err = safetensors.CreateModel(o.disk, dir, o.headers(), 0)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	write := func(name string, rows []byte) error { return cmp.Or(ctx.Err(), out.Write(name, tensor.Float32, rows)) }
	if err := o.stream(&rowReader{source: o.source, runner: runner}, write); err != nil {
		return err
	}
	var buffer []byte
	for _, t := range o.carried() {
		err := readChunks(o.layout.From, t, &buffer, func(data []byte) error {
			return cmp.Or(ctx.Err(), out.Write(t.Name, t.DType, data))
		})
		if err != nil {
			return err
		}
	}
	return out.Commit()
}

// Send gives a rank's parts to the one that saves.
func (o Output) Send(runner *engine.Runner) error {
	return o.stream(&rowReader{runner: runner}, nil)
}

// stream passes each tensor to write, a few rows at a time. A rank that only sends its parts writes nothing.
func (o Output) stream(r *rowReader, write func(name string, rows []byte) error) error {
	var arranged []byte
	for _, s := range o.slabs() {
		batch := s.Batch()
		for batches := range chunks(length(s.Rows)/batch, batch*rowBytes(s.Param.Shape())) {
			rows := graph.Range{Start: s.Rows.Start + batches.Start*batch, End: s.Rows.Start + batches.End*batch}
			data, err := r.read(s.Param, rows)
			if err != nil {
				return err
			}
			if r.source == nil {
				continue
			}
			if err := write(s.Name, s.Arrange(data, &arranged)); err != nil {
				return err
			}
		}
	}
	return nil
}
