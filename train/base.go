package train

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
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

// describeBase says where the run's frozen weights come from, so that they are found from any working folder.
func (j *job) describeBase(weights baseWeights) checkpoint.Base {
	base := checkpoint.Base{
		Model: j.config.BaseModel, Revision: j.base.Commit, Random: weights.random, Seed: j.config.Seed,
		NewRows: [2]int{j.added.Start, j.added.End},
	}
	if j.base.Commit == "" {
		absolute, _ := filepath.Abs(j.base.Dir)
		base.Model = cmp.Or(absolute, j.base.Dir)
	}
	base.Overrides, _ = json.Marshal(j.config.ModelOverrides) // they were read as JSON values
	for _, p := range j.model.Params.All() {
		if trainingElements(p) < int64(p.Shape().Len()) && j.startAdapter.Has(j.model.Names(p)) {
			base.Adapter = j.config.LoRA.ModelDir
		}
	}
	return base
}

// checkpointSource is a models.Source that reads a checkpoint.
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
func (j *job) openCheckpoint(ctx context.Context, f *firstWeights, dir string, m *family.Model) (baseWeights, error) {
	c, err := checkpoint.Open(ctx, dir, j.site.processes)
	if err != nil {
		return baseWeights{}, err
	}
	f.keep(c)
	source, params := checkpointSource{from: c, dtypes: map[string]tensor.DType{}}, m.ByName()
	for _, t := range c.Tensors() {
		if p := params[t.Name]; p == nil || p.Name() != t.Name || !slices.Equal(p.Shape(), t.Shape) {
			return baseWeights{}, fmt.Errorf("%s: the model has no place for %.120q of shape %v; "+
				"remove overrides_of_model_config", dir, t.Name, t.Shape)
		}
		source.dtypes[t.Name] = t.DType
	}
	if slices.ContainsFunc(m.Params.All(), func(p *nn.Param) bool { return !c.Holds(p.Name()) }) {
		source.frozen, err = j.openFrozen(ctx, f, c, m)
		if err != nil {
			return baseWeights{}, fmt.Errorf("%s needs the frozen weights of %s: %w", dir, c.Base.Model, err)
		}
	}
	content := func(context.Context) (string, error) { return "a checkpoint with checksum " + c.Checksum(), nil }
	return baseWeights{Source: source, content: content}, nil
}

// openFrozen returns the weights that the run of a checkpoint started from, for m, the model that it trained.
func (j *job) openFrozen(
	ctx context.Context, f *firstWeights, c *checkpoint.Checkpoint, m *family.Model,
) (family.Source, error) {
	if len(f.files) > maxBases {
		return nil, fmt.Errorf("over %d checkpoints build on one another", maxBases)
	}
	folder, published, err := j.locateFrozen(ctx, c.Base)
	if err != nil {
		return nil, err
	}
	base := j.randomWeights(published, c.Base.Seed)
	if !c.Base.Random {
		base, err = j.openBase(ctx, f, folder, published)
		if err != nil {
			return nil, err
		}
	}
	content, err := base.content(ctx)
	if err != nil {
		return nil, err
	}
	added := graph.Range{Start: c.Base.NewRows[0], End: c.Base.NewRows[1]}
	if content != c.Identity[contentFact] || added.Start < 0 || added.Start > published.Vocabulary {
		return nil, errors.New("they have changed since; put the earlier ones back")
	}
	if err := checkGrown(m, published); err != nil {
		return nil, err
	}
	return m.Inherit(published, base, nil, added), nil
}

func (j *job) locateFrozen(ctx context.Context, base checkpoint.Base) (folder *hub.Model, m *family.Model, err error) {
	err = j.site.download(func() (err error) {
		folder, err = hub.Resolve(ctx, base.Model, base.Revision, j.hubOptions())
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	var overrides map[string]any
	decoder := json.NewDecoder(bytes.NewReader(base.Overrides))
	decoder.UseNumber()
	if err := decoder.Decode(&overrides); err != nil {
		return nil, nil, err
	}
	m, err = family.Load(folder.Dir, overrides, tensor.Float32)
	return folder, m, err
}

// checkGrown returns an error unless m is base, with perhaps more tokens.
func checkGrown(m, base *family.Model) error {
	origins := base.ByName()
	input, head := m.Embeddings()
	for _, p := range m.Params.All() {
		from := 0
		if p == input || p == head {
			from = 1
		}
		if origin := origins[p.Name()]; origin == nil || !slices.Equal(origin.Shape()[from:], p.Shape()[from:]) {
			return fmt.Errorf("they lack %s of shape %v; remove overrides_of_model_config", p.Name(), p.Shape())
		}
	}
	return nil
}
