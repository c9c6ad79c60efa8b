package assemble

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/internal/format/pyjson"
	"github.com/shoal/shoal/tensor"
)

// GenerationFile holds a model's defaults for generating.
const GenerationFile = "generation_config.json"

const eosField = "eos_token_id"

// generation is what a model's files say about generating, before it is trained.
type generation struct {
	fields pyjson.Object
	// baseEnds are the tokens at which transformers stops the base model, even under an adapter.
	baseEnds []int32
	// context is the length to which training raised the model of lora_model_dir, or 0.
	context int
	// unread says why a file was passed over, as transformers passes over one that is not JSON.
	unread []error
}

// readGeneration reads the base model's defaults, and lays over them those that were saved with an earlier adapter.
func (f *Files) readGeneration(s Spec) (err error) {
	g := &f.generation
	g.fields, err = g.read(f.Base.Dir)
	if err != nil {
		return err
	}
	if g.fields == nil {
		g.fields = f.generationFromConfig()
	}
	g.baseEnds = endsIn(g.fields)
	if f.adapter == nil || !s.Adapted {
		return nil
	}
	saved, err := g.read(s.LoRA.ModelDir)
	g.context = pyjson.Get[int](saved, contextField)
	maps.Copy(g.fields, saved)
	delete(g.fields, contextField)
	return err
}

// read returns nil if dir has no file that transformers would use.
func (g *generation) read(dir string) (pyjson.Object, error) {
	fields, err := pyjson.Read(filepath.Join(dir, GenerationFile))
	if errors.Is(err, pyjson.ErrNotObject) {
		g.unread = append(g.unread, err)
		return nil, nil
	}
	return fields, err
}

// generationFromConfig returns the defaults that transformers takes from config.json if they have no file of their own.
func (f *Files) generationFromConfig() pyjson.Object {
	config, _ := pyjson.Parse(f.Published.Config(tensor.Float32)) // it has just been encoded
	fields := pyjson.Object{}
	for _, name := range []string{"pad_token_id", "do_sample", "temperature", "top_k", "top_p", "repetition_penalty"} {
		if config.Has(name) {
			fields[name] = config[name]
		}
	}
	if f.Published.BOS >= 0 {
		fields.Set("bos_token_id", f.Published.BOS)
	}
	if len(f.Published.EOS) > 0 {
		fields.Set(eosField, f.Published.EOS)
	}
	return fields
}

func endsIn(fields pyjson.Object) []int32 { return idsIn(fields, eosField) }

// idsIn returns a field that is an id or a list of them.
func idsIn(fields pyjson.Object, name string) []int32 {
	if id := pyjson.Get[*int32](fields, name); id != nil {
		return []int32{*id}
	}
	return pyjson.Get[[]int32](fields, name)
}

// Generation returns the generation_config.json to save with the model, or with its adapter. It makes transformers stop
// at the model's [Stops].
func (m *Model) Generation(forAdapter bool) ([]byte, error) {
	stops, err := m.Stops()
	if err != nil {
		return nil, err
	}
	fields := maps.Clone(m.generation.fields)
	m.Vocab.SetRoles(fields)
	if len(stops.Tokens) > 0 && !slices.Equal(sorted(stops.Tokens), sorted(endsIn(fields))) {
		fields.Set(eosField, stops.Tokens)
	}
	stops.forceEnds(fields)
	delete(fields, "_from_model_config") // it lets transformers 4 make the file afresh from config.json
	if forAdapter && m.raisesContext() {
		fields.Set(contextField, m.Context()) // an adapter has no config.json to keep it in
	}
	return fields.Text(), nil
}

func sorted(ids []int32) []int32 { return slices.Sorted(slices.Values(ids)) }

// Sampling returns the model's defaults for choosing tokens, by their names in generation_config.json. It has only
// those that transformers would apply, and a temperature of 0 if the file says not to sample.
func (f *Files) Sampling() map[string]float64 {
	defaults, names := map[string]float64{}, []string{"repetition_penalty"}
	switch samples := pyjson.Get[*bool](f.generation.fields, "do_sample"); {
	case samples == nil:
	case *samples:
		names = append(names, "temperature", "top_k", "top_p", "min_p")
	default:
		defaults["temperature"] = 0
	}
	for _, name := range names {
		if value := pyjson.Get[*float64](f.generation.fields, name); value != nil && *value >= 0 {
			defaults[name] = *value
		}
	}
	return defaults
}
