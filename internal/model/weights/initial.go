// Package weights moves a model's values: from files or a random seed into a runner, and from there into a saved model.
package weights

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/nn"
)

// maxReaders is enough goroutines to keep a fast disk busy. It also bounds the memory of their buffers.
const maxReaders = 8

// Initial is the weights that a model starts with. It is safe for concurrent use.
type Initial struct {
	family.Source
	model *assemble.Model
	at    site.Site
	base  baseWeights
	files []tensorFiles
	// carriers are open only for the names and the carried tensors of a saved model, so they are no part of Headers.
	carriers []tensorFiles
}

// baseWeights is the weights of a model as it was published.
type baseWeights struct {
	family.Source
	random bool
	layout *family.Layout
	// content describes their every byte, which may mean reading them. All processes call it together.
	content func(context.Context) (string, error)
}

// tensorFiles is open files of tensors.
type tensorFiles interface {
	io.Closer
	Tensors() []safetensors.Info
}

// Open lays a model's sources over one another: the base model, then what the run adds to it, then the adapter that it
// starts from. It downloads weights if need be, and checks their names and shapes. Every process must call it.
func Open(ctx context.Context, at site.Site, m *assemble.Model) (*Initial, error) {
	w := &Initial{model: m, at: at}
	if err := w.open(ctx); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

func (w *Initial) open(ctx context.Context) (err error) {
	m := w.model
	if m.IsWrapped() {
		if err := w.at.Fetch(func() error { return m.Base.FetchProcessor(ctx) }); err != nil {
			return err
		}
	}
	if m.Spec.Reinit {
		w.at.Notice("reinit_weights is set, so training starts from random weights")
		w.base = w.random(m.Published, m.Spec.Seed)
	} else {
		w.base, err = w.openBase(ctx, m.Base, m.Published)
		if err != nil {
			return err
		}
	}
	if m.IsWrapped() && w.base.random {
		w.at.Notice("only the text model gets weights, so transformers will draw the rest whenever it loads the saved model")
	}
	w.Source = m.Inherit(m.Published, w.base, m.Random(uint64(m.Spec.Seed), 1), m.Added)
	if m.StartAdapter == nil {
		return nil
	}
	reader, err := m.StartAdapter.Open()
	if err != nil {
		return err
	}
	w.files = append(w.files, reader)
	w.Source = m.StartAdapter.Over(m.Model, reader, w.Source)
	return nil
}

// openBase opens the weights in a model's folder, which may be a checkpoint.
func (w *Initial) openBase(ctx context.Context, from *hub.Model, m *family.Model) (baseWeights, error) {
	if checkpoint.Is(from.Dir) {
		return w.openCheckpoint(ctx, from.Dir, m)
	}
	if err := w.at.Fetch(func() error { return from.FetchWeights(ctx) }); err != nil {
		return baseWeights{}, err
	}
	reader, err := safetensors.Open(from.Dir)
	if errors.Is(err, safetensors.ErrNoWeights) && w.model.Spec.Teaches {
		return baseWeights{}, w.model.Spec.Keys.Errorf("base_model", "%s has no weights, so it has nothing to teach", from.Dir)
	}
	if errors.Is(err, safetensors.ErrNoWeights) && from == w.model.Base {
		w.at.Notice(w.model.Spec.BaseModel + " has no weights, so training starts from random weights")
		return w.random(m, w.model.Spec.Seed), nil
	}
	if err != nil {
		return baseWeights{}, err
	}
	w.files = append(w.files, reader)
	source, notices, err := m.Open(reader)
	if err != nil {
		return baseWeights{}, err
	}
	for _, message := range notices {
		w.at.Notice(message)
	}
	content := func(ctx context.Context) (string, error) { return describeContent(ctx, w.at, source.View) }
	return baseWeights{Source: source, layout: source.Layout(), content: content}, nil
}

func (w *Initial) random(m *family.Model, seed int) baseWeights {
	content := func(context.Context) (string, error) { return "random weights", nil }
	return baseWeights{m.Random(uint64(seed), w.at.Threads), true, m.NewLayout(), content}
}

// Close closes the files.
func (w *Initial) Close() (err error) {
	for _, files := range slices.Concat(w.files, w.carriers) {
		err = errors.Join(err, files.Close())
	}
	return err
}

// Random reports whether the base model's weights are drawn from the seed, and not read.
func (w *Initial) Random() bool { return w.base.random }

// Merged returns the weights with the model's adapter, if it has one, added to them.
func (w *Initial) Merged() family.Source {
	if w.model.Adapter == nil {
		return w.Source
	}
	return w.model.Adapter.Merged(w.Source)
}

// Load fills a rank's part of every parameter in place.
func (w *Initial) Load(ctx context.Context, runner nn.Storage) error {
	return inParallel(ctx, w.at.Threads, w.model.Params.All(), w.loader(runner))
}

// Restore replaces a rank's part of the variables with that in a checkpoint.
func (w *Initial) Restore(
	ctx context.Context, runner nn.Storage, from *checkpoint.Checkpoint, variables []checkpoint.Variable,
) error {
	return inParallel(ctx, w.at.Threads, variables, func(v checkpoint.Variable) error { return from.Restore(runner, v) })
}

// inParallel reads several items at a time, until one fails.
func inParallel[T any](ctx context.Context, threads int, items []T, read func(T) error) error {
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(min(threads, maxReaders))
	for _, item := range items {
		if failed.Err() == nil {
			group.Go(func() error { return read(item) })
		}
	}
	err := group.Wait()
	return cmp.Or(ctx.Err(), err)
}
