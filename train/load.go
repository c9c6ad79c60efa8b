package train

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/shoal/shoal/internal/models"
	"github.com/shoal/shoal/internal/safetensors"
	"github.com/shoal/shoal/tensor"
)

// maxLoaders is enough goroutines to keep a fast disk busy. It also bounds the memory of their buffers.
const maxLoaders = 8

// firstWeights is where a run's weights come from.
type firstWeights struct {
	models.Source
	readers []*safetensors.Reader
	tensors []safetensors.Info
}

func (f *firstWeights) keep(reader *safetensors.Reader) {
	f.readers, f.tensors = append(f.readers, reader), append(f.tensors, reader.Tensors()...)
}

func (f firstWeights) close() (err error) {
	for _, reader := range f.readers {
		err = errors.Join(err, reader.Close())
	}
	return err
}

// openWeights lays the model's sources over one another: the base model, then what the run adds to it, then the
// adapter that it starts from.
func (j *job) openWeights(ctx context.Context) (firstWeights, error) {
	var f firstWeights
	base, err := j.openBase(ctx, &f)
	if err != nil {
		return firstWeights{}, errors.Join(err, f.close())
	}
	f.Source = j.model.Inherit(j.published, base, j.model.Random(uint64(j.config.Seed), 1), j.added)
	if j.startAdapter != nil {
		reader, err := j.startAdapter.Open()
		if err != nil {
			return firstWeights{}, errors.Join(err, f.close())
		}
		f.keep(reader)
		f.Source = j.startAdapter.Over(j.model.Model, reader, f.Source)
	}
	return f, nil
}

// openBase downloads the base model's weights if need be, and checks their names and shapes. f keeps their files.
func (j *job) openBase(ctx context.Context, f *firstWeights) (models.Source, error) {
	if j.config.ReinitWeights {
		return j.randomWeights("reinit_weights is set"), nil
	}
	if err := j.site.download(func() error { return j.base.FetchWeights(ctx) }); err != nil {
		return nil, err
	}
	reader, err := safetensors.Open(j.base.Dir)
	if errors.Is(err, safetensors.ErrNoWeights) {
		return j.randomWeights(j.config.BaseModel + " has no weights"), nil
	}
	if err != nil {
		return nil, err
	}
	f.keep(reader)
	source, notices, err := j.published.Bind(reader)
	for _, message := range notices {
		j.options.Notice(message)
	}
	return source, err
}

func (j *job) randomWeights(reason string) models.Source {
	j.options.Notice(reason + ", so training starts from random weights")
	return j.published.Random(uint64(j.config.Seed), j.options.Threads)
}

// load fills the rank's part of every parameter in place, several parameters at a time.
func (w *worker) load(ctx context.Context, source models.Source) error {
	failure, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var loading sync.WaitGroup
	slots := make(chan struct{}, min(w.options.Threads, maxLoaders))
	for _, p := range w.model.Params.All() {
		if slots <- struct{}{}; failure.Err() != nil {
			break
		}
		loading.Go(func() {
			defer func() { <-slots }()
			read := func(offset []int, part *tensor.Tensor) error { return source.Fill(p, offset, part) }
			if err := p.Load(w.runner, read); err != nil {
				fail(err)
			}
		})
	}
	loading.Wait()
	return cmp.Or(ctx.Err(), context.Cause(failure))
}
