package train

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// maxLoaders is enough goroutines to keep a fast disk busy. It also bounds the memory of their buffers.
const maxLoaders = 8

// firstWeights is where a run's weights come from.
type firstWeights struct {
	family.Source
	base    baseWeights
	files   []io.Closer
	tensors []safetensors.Info
}

// baseWeights is the weights of a model as it was published.
type baseWeights struct {
	family.Source
	random bool
	// content describes their every byte, which may mean reading them. All processes call it together.
	content func(context.Context) (string, error)
}

// tensorFiles is open files of tensors.
type tensorFiles interface {
	io.Closer
	Tensors() []safetensors.Info
}

func (f *firstWeights) keep(files tensorFiles) {
	f.files, f.tensors = append(f.files, files), append(f.tensors, files.Tensors()...)
}

func (f firstWeights) close() (err error) {
	for _, files := range f.files {
		err = errors.Join(err, files.Close())
	}
	return err
}

// openWeights lays the model's sources over one another: the base model, then what the run adds to it, then the
// adapter that it starts from.
func (j *job) openWeights(ctx context.Context) (f firstWeights, err error) {
	if j.config.ReinitWeights {
		j.options.Notice("reinit_weights is set, so training starts from random weights")
		f.base = j.randomWeights(j.published, j.config.Seed)
	} else {
		f.base, err = j.openBase(ctx, &f, j.base, j.published)
	}
	if err != nil {
		return firstWeights{}, errors.Join(err, f.close())
	}
	f.Source = j.model.Inherit(j.published, f.base, j.model.Random(uint64(j.config.Seed), 1), j.added)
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

// openBase downloads a model's weights if need be, and checks their names and shapes. f keeps their files.
func (j *job) openBase(ctx context.Context, f *firstWeights, from *hub.Model, m *family.Model) (baseWeights, error) {
	if checkpoint.Is(from.Dir) {
		return j.openCheckpoint(ctx, f, from.Dir, m)
	}
	if err := j.site.download(func() error { return from.FetchWeights(ctx) }); err != nil {
		return baseWeights{}, err
	}
	reader, err := safetensors.Open(from.Dir)
	if errors.Is(err, safetensors.ErrNoWeights) && from == j.base {
		j.options.Notice(j.config.BaseModel + " has no weights, so training starts from random weights")
		return j.randomWeights(m, j.config.Seed), nil
	}
	if err != nil {
		return baseWeights{}, err
	}
	f.keep(reader)
	source, notices, err := m.Bind(reader)
	for _, message := range notices {
		j.options.Notice(message)
	}
	content := func(ctx context.Context) (string, error) { return j.describeContent(ctx, reader) }
	return baseWeights{Source: source, content: content}, err
}

func (j *job) randomWeights(m *family.Model, seed int) baseWeights {
	content := func(context.Context) (string, error) { return "random weights", nil }
	return baseWeights{m.Random(uint64(seed), j.options.Threads), true, content}
}

// load fills the rank's part of every parameter in place.
func (w *worker) load(ctx context.Context, source family.Source) error {
	return w.loadInto(ctx, w.runner, source)
}

func (j *job) loadInto(ctx context.Context, runner nn.Storage, source family.Source) error {
	return inParallel(ctx, j.options.Threads, j.model.Params.All(), func(p *nn.Param) error {
		return p.Load(runner, func(offset []int, part *tensor.Tensor) error { return source.Fill(p, offset, part) })
	})
}

// inParallel reads several items at a time, until one fails.
func inParallel[T any](ctx context.Context, threads int, items []T, read func(T) error) error {
	failure, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var reading sync.WaitGroup
	slots := make(chan struct{}, min(threads, maxLoaders))
	for _, item := range items {
		slots <- struct{}{}
		if failure.Err() != nil {
			break
		}
		reading.Go(func() {
			defer func() { <-slots }()
			if err := read(item); err != nil {
				fail(err)
			}
		})
	}
	reading.Wait()
	return cmp.Or(ctx.Err(), context.Cause(failure))
}
