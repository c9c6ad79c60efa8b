package weights

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/store/checkpoint"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// maxBases bounds a chain of checkpoints, each with its frozen weights in the next, which could be a loop.
const maxBases = 64

// checkpointSource is a family.Source that reads a checkpoint.
type checkpointSource struct {
	from   *checkpoint.Checkpoint
	dtypes map[string]tensor.DType
	frozen family.Source // nil if every weight trained
}

func (s checkpointSource) DType(p *nn.Param) tensor.DType {
	dtype, trained := s.dtypes[p.Name()]
	switch {
	case !trained:
		return s.frozen.DType(p)
	case !s.from.Holds(p.Name()):
		return tensor.Wider(dtype, s.frozen.DType(p))
	}
	return dtype
}

func (s checkpointSource) Fill(p *nn.Param, offset []int, part *tensor.Tensor) error {
	return s.from.Fill(p.Name(), offset, part, func(offset []int, part *tensor.Tensor) error {
		return s.frozen.Fill(p, offset, part)
	})
}

// openCheckpoint is openBase for a checkpoint.
func (w *Initial) openCheckpoint(ctx context.Context, dir string, m *family.Model) (baseWeights, error) {
	c, err := checkpoint.Open(ctx, dir, w.at.Processes)
	if err != nil {
		return baseWeights{}, err
	}
	w.files = append(w.files, c)
	source, params := checkpointSource{from: c, dtypes: map[string]tensor.DType{}}, m.ByName()
	for _, t := range c.Tensors() {
		if p := params[t.Name]; p == nil || p.Name() != t.Name || !slices.Equal(p.Shape(), t.Shape) {
			return baseWeights{}, fmt.Errorf("%s: the model has no place for %.120q of shape %v; "+
				"remove overrides_of_model_config", dir, t.Name, t.Shape)
		}
		source.dtypes[t.Name] = t.DType
	}
	layout := m.NewLayout()
	if slices.ContainsFunc(m.Params.All(), func(p *nn.Param) bool { return !c.Holds(p.Name()) }) {
		source.frozen, layout, err = w.openFrozen(ctx, c, m)
		if err != nil {
			return baseWeights{}, fmt.Errorf("%s needs the frozen weights of %s: %w", dir, c.Base.Model, err)
		}
	} else if !m.HasOneLayout() && !c.Base.Random {
		layout = w.openLayout(ctx, c, m)
	}
	content := func(context.Context) (string, error) { return "a checkpoint with checksum " + c.Checksum(), nil }
	return baseWeights{Source: source, layout: layout, content: content}, ctx.Err()
}

// openFrozen returns the weights that the run of a checkpoint started from, for m, the model that it trained.
func (w *Initial) openFrozen(
	ctx context.Context, c *checkpoint.Checkpoint, m *family.Model,
) (family.Source, *family.Layout, error) {
	published, base, err := w.openOrigin(ctx, c)
	if err == nil {
		err = checkUnchanged(ctx, c, published, base)
	}
	if err == nil {
		err = checkGrown(m, published)
	}
	if err != nil {
		return nil, nil, err
	}
	added := graph.Range{Start: c.Base.NewRows[0], End: c.Base.NewRows[1]}
	return m.Inherit(published, base, m.Random(uint64(c.Base.Seed), 1), added), base.layout, nil
}

// openLayout returns the layout of the files that the run of a checkpoint started from, with the tensors that they
// carry. The checkpoint has every weight that the model computes with, so it stays usable if they are gone.
func (w *Initial) openLayout(ctx context.Context, c *checkpoint.Checkpoint, m *family.Model) *family.Layout {
	listed := len(w.files)
	published, base, err := w.openOrigin(ctx, c)
	w.files, w.carriers = w.files[:listed], append(w.carriers, w.files[listed:]...)
	if err == nil && len(base.layout.Carried) > 0 {
		err = checkUnchanged(ctx, c, published, base)
	}
	if err != nil {
		w.at.Warning(fmt.Sprintf("a model saved from this checkpoint will have only the text model, with the names that "+
			"transformers gives it, since any other parts are in the weights of %s: %v", c.Base.Model, err))
		return m.NewLayout()
	}
	return base.layout
}

// openOrigin opens the model that the run of a checkpoint started from.
func (w *Initial) openOrigin(ctx context.Context, c *checkpoint.Checkpoint) (*family.Model, baseWeights, error) {
	if len(w.files) > maxBases {
		return nil, baseWeights{},
			fmt.Errorf("the chain of checkpoints, each the base of the next, is a loop or is longer than %d", maxBases)
	}
	folder, err := hub.ResolveAt(ctx, w.at, c.Base.Model, c.Base.Revision)
	if err != nil {
		return nil, baseWeights{}, err
	}
	published, err := loadPublished(folder.Dir, c.Base.Overrides)
	if err != nil {
		return nil, baseWeights{}, err
	}
	if c.Base.Random {
		return published, w.random(published, c.Base.Seed), nil
	}
	base, err := w.openBase(ctx, folder, published)
	return published, base, err
}

// checkUnchanged returns an error unless base is the weights that the run of a checkpoint started from.
func checkUnchanged(ctx context.Context, c *checkpoint.Checkpoint, published *family.Model, base baseWeights) error {
	content, err := base.content(ctx)
	if err != nil {
		return err
	}
	if firstNew := c.Base.NewRows[0]; content != c.Identity[ContentFact] || firstNew < 0 || firstNew > published.Vocabulary {
		return errors.New("they have changed since the checkpoint was saved; put the earlier ones back")
	}
	return nil
}

func loadPublished(dir string, text jsontext.Value) (*family.Model, error) {
	var fields map[string]jsontext.Value // so that numbers stay as they are spelt
	if err := json.Unmarshal(text, &fields); err != nil {
		return nil, err
	}
	overrides := map[string]any{}
	for name, value := range fields {
		overrides[name] = value
	}
	return family.Load(dir, overrides, tensor.Float32)
}

// checkGrown returns an error unless m is base, with perhaps more tokens or a new classifier.
func checkGrown(m, base *family.Model) error {
	origins := base.ByName()
	for _, p := range m.Params.All() {
		if !base.Head.IsClassifier() && slices.Contains(m.Classifier(), p) {
			continue
		}
		from := 0
		if slices.Contains(m.Tables(), p) {
			from = 1
		}
		if origin := origins[p.Name()]; origin == nil || !slices.Equal(origin.Shape()[from:], p.Shape()[from:]) {
			return fmt.Errorf("they lack %s of shape %v; remove overrides_of_model_config", p.Name(), p.Shape())
		}
	}
	return nil
}
