package train

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/shoal/shoal/internal/models"
	"github.com/shoal/shoal/internal/safetensors"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// maxLoaders is enough goroutines to keep a fast disk busy. It also bounds the memory of their buffers.
const maxLoaders = 8

// firstWeights is where a run's weights come from.
type firstWeights struct {
	models.Source
	reader  *safetensors.Reader // nil if the weights are random
	tensors []safetensors.Info
}

func (f firstWeights) close() error {
	if f.reader == nil {
		return nil
	}
	return f.reader.Close()
}

// openWeights downloads the weights if need be, and checks their names and shapes against the model.
func (j *job) openWeights(ctx context.Context) (firstWeights, error) {
	if j.config.ReinitWeights {
		return j.randomWeights("reinit_weights is set"), nil
	}
	if err := j.site.download(func() error { return j.base.FetchWeights(ctx) }); err != nil {
		return firstWeights{}, err
	}
	reader, err := safetensors.Open(j.base.Dir)
	if errors.Is(err, safetensors.ErrNoWeights) {
		return j.randomWeights(j.config.BaseModel + " has no weights"), nil
	}
	if err != nil {
		return firstWeights{}, err
	}
	source, notices, err := j.model.Bind(reader)
	if err != nil {
		return firstWeights{}, errors.Join(err, reader.Close())
	}
	for _, message := range notices {
		j.options.Notice(message)
	}
	return firstWeights{source, reader, reader.Tensors()}, nil
}

func (j *job) randomWeights(reason string) firstWeights {
	j.options.Notice(reason + ", so training starts from random weights")
	return firstWeights{Source: j.model.Random(uint64(j.config.Seed), j.options.Threads)}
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
			if err := w.loadParam(p, source); err != nil {
				fail(err)
			}
		})
	}
	loading.Wait()
	return cmp.Or(ctx.Err(), context.Cause(failure))
}

func (w *worker) loadParam(p *nn.Param, source models.Source) error {
	for _, piece := range p.Pieces() {
		err := w.runner.Fill(piece.Variable, func(inPiece []int, part *tensor.Tensor) error {
			offset := make([]int, len(inPiece))
			for d := range offset {
				offset[d] = piece.Offset[d] + inPiece[d]
			}
			return source.Fill(p, offset, part)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
