package family

import (
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// eachGolden runs a subtest for each model that reference/models_golden.py saved.
func eachGolden(t *testing.T, test func(t *testing.T, folder string)) {
	configs, err := filepath.Glob(filepath.Join("testdata", "*", ConfigFile))
	if err != nil || len(configs) == 0 {
		t.Fatalf("found no models: %v", err)
	}
	for _, config := range configs {
		folder := filepath.Dir(config)
		t.Run(filepath.Base(folder), func(t *testing.T) { test(t, folder) })
	}
}

func openWeights(t *testing.T, path string) *safetensors.Reader {
	t.Helper()
	r, err := safetensors.Open(path)
	check(t, err)
	t.Cleanup(func() { check(t, r.Close()) })
	return r
}

type checkpoint map[string]*tensor.Tensor

func readCheckpoint(t *testing.T, folder string) checkpoint {
	r, c := openWeights(t, folder), checkpoint{}
	for _, info := range r.Tensors() {
		c[info.Name] = tensor.New(info.DType, info.Shape...)
		check(t, r.Read(c[info.Name].Bytes(), info.Name, info.DType, safetensors.Box{}))
	}
	return c
}

func (c checkpoint) open(t *testing.T) *safetensors.Reader {
	var infos []safetensors.Info
	for name, x := range c {
		infos = append(infos, safetensors.Info{Name: name, DType: x.DType(), Shape: x.Shape()})
	}
	folder := t.TempDir()
	w, err := safetensors.CreateModel(durable.OS{}, folder, infos, 0)
	check(t, err)
	for name, x := range c {
		check(t, w.Write(name, x.DType(), x.Bytes()))
	}
	check(t, w.Commit())
	return openWeights(t, folder)
}

func whole(source Source, p *nn.Param) ([]float32, error) {
	all := tensor.New(tensor.Float32, p.Shape()...)
	err := source.Fill(p, make([]int, len(p.Shape())), all)
	return all.Float32s(), err
}

func TestBind(t *testing.T) {
	const embedding, norm = "model.embed_tokens.weight", "model.norm.weight"
	zeros := func(shape ...int) *tensor.Tensor { return tensor.New(tensor.Float32, shape...) }
	keep := func(checkpoint) {}
	for name, c := range map[string]struct {
		model           string
		edit            func(checkpoint)
		overrides       object
		notice, refusal string
	}{
		"as GPT-2 is published": {model: "gpt2", edit: func(c checkpoint) {
			for name, x := range c {
				delete(c, name)
				c[strings.TrimPrefix(name, "transformer.")] = x
			}
			c["h.0.attn.bias"], c["h.1.attn.masked_bias"] = zeros(1, 1, 40, 40), zeros()
		}},
		"stored frequencies": {model: "llama",
			edit: func(c checkpoint) { c["model.layers.0.self_attn.rotary_emb.inv_freq"] = zeros(2) }},
		"tied, stored twice": {model: "llama-tied", edit: func(c checkpoint) { c[headName] = c[embedding] }},
		"tied, stored as the head": {model: "llama-tied", edit: func(c checkpoint) {
			c[headName] = c[embedding]
			delete(c, embedding)
		}},
		"fewer layers": {model: "gpt2", edit: keep, overrides: object{"n_layer": 1},
			notice: "overrides_of_model_config sets n_layer, so only the first 1 of the 2 stored layers are used"},

		"tied, but with a head of its own": {model: "llama", edit: keep, overrides: object{"tie_word_embeddings": true},
			refusal: "ties lm_head.weight to model.embed_tokens.weight, but they differ"},
		"untied, with no head": {model: "llama-tied", edit: keep, overrides: object{"tie_word_embeddings": false},
			refusal: "the weights lack lm_head.weight"},
		"more layers": {model: "gpt2", edit: keep, overrides: object{"n_layer": 3},
			refusal: "the weights lack transformer.h.2.ln_1.weight"},
		"a layer that the file does not count": {model: "gpt2",
			edit:    func(c checkpoint) { c["h.2.ln_1.weight"] = zeros(16) },
			refusal: "no place for the stored tensor h.2.ln_1.weight"},
		"unexpected bias": {model: "llama-biases", edit: keep, overrides: object{"mlp_bias": false, "num_hidden_layers": 1},
			refusal: "no place for the stored tensor model.layers.0.mlp.down_proj.bias"},
		"wrong shape": {model: "llama", edit: func(c checkpoint) { c[norm] = zeros(4, 4) },
			refusal: "model.norm.weight has shape [4 4], but the model needs [16]"},
		"integers": {model: "llama", edit: func(c checkpoint) { c[norm] = tensor.New(tensor.Int32, 16) },
			refusal: "model.norm.weight is not float32"},
		"an expert short": {model: "mixtral",
			edit:    func(c checkpoint) { delete(c, "model.layers.0.block_sparse_moe.experts.1.w3.weight") },
			refusal: "the weights lack model.layers.0.block_sparse_moe.experts.1.w3.weight"},
		"experts both split and stacked": {model: "olmoe",
			edit:    func(c checkpoint) { c["model.layers.0.mlp.experts.down_proj"] = zeros(1, 1, 1) },
			refusal: "model.layers.0.mlp.experts.down_proj has shape [1 1 1]"},
		"a vision tower in a text model": {model: "llama", edit: func(c checkpoint) { c["vision_tower.weight"] = zeros(1) },
			refusal: "no place for the stored tensor vision_tower.weight"},
		"with and without the prefix": {model: "llama", edit: func(c checkpoint) { c["norm.weight"] = c[norm] },
			refusal: "both model.norm.weight and norm.weight"},
	} {
		t.Run(name, func(t *testing.T) {
			folder := filepath.Join("testdata", c.model)
			m, err := Load(folder, c.overrides, tensor.Float32)
			check(t, err)
			original, edited := readCheckpoint(t, folder), readCheckpoint(t, folder)
			c.edit(edited)
			source, notices, err := m.Bind(edited.open(t))
			for _, p := range m.Params.All() {
				if err != nil {
					break
				}
				var got []float32
				got, err = whole(source, p)
				if err == nil && !slices.Equal(got, original[p.Name()].Float32s()) {
					t.Errorf("%s has other values than were stored", p.Name())
				}
			}
			if c.refusal != "" {
				wantError(t, err, c.refusal)
			} else if err != nil || strings.Join(notices, "\n") != c.notice {
				t.Errorf("got notices %q and error %v, want %q", notices, err, c.notice)
			}
		})
	}
}

func TestBindTellsEachStoredType(t *testing.T) {
	m, err := Load("testdata/llama", nil, tensor.Float32)
	check(t, err)
	c, types := readCheckpoint(t, "testdata/llama"), []tensor.DType{tensor.BFloat16, tensor.Float16, tensor.Float32}
	for i, p := range m.Params.All() {
		c[p.Name()] = c[p.Name()].To(types[i%3])
	}
	source, _, err := m.Bind(c.open(t))
	check(t, err)
	for i, p := range m.Params.All() {
		got, err := whole(source, p)
		if err != nil || source.DType(p) != types[i%3] || !slices.Equal(got, c[p.Name()].Float32s()) {
			t.Errorf("%s: stored as %v, but read as %v with error %v", p.Name(), types[i%3], source.DType(p), err)
		}
	}
}

func TestTiedCopiesAreComparedToTheLastRow(t *testing.T) {
	m := mustParse(t, gpt2With(`"vocab_size": 150, "n_embd": 4, "n_head": 1, "n_layer": 1`), "")
	c := checkpoint{headName: tensor.New(tensor.Float32, 150, 4)}
	for _, p := range m.Params.All() {
		c[p.Name()] = tensor.New(tensor.Float32, p.Shape()...)
	}
	c[headName].Float32s()[150*4-1] = 1
	source, _, err := m.Bind(c.open(t))
	check(t, err)
	check(t, source.Fill(m.head.Weight, []int{10, 1}, tensor.New(tensor.Float32, 139, 3)))
	wantError(t, source.Fill(m.head.Weight, []int{10, 1}, tensor.New(tensor.Float32, 140, 3)), "they differ")
}

func TestRandomFollowsTransformers(t *testing.T) {
	for _, config := range []string{
		gpt2With(`"vocab_size": 99, "n_embd": 48, "n_layer": 8, "n_positions": 64, "initializer_range": 0.4`),
		llamaWith(`"vocab_size": 99, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1,
			"mlp_bias": true, "initializer_range": 0.4`),
	} {
		m := mustParse(t, config, "")
		for _, p := range m.Params.All() {
			want := nn.Init{Std: 0.4}
			switch {
			case strings.HasSuffix(p.Name(), ".bias"):
				want = nn.Init{}
			case len(p.Shape()) == 1:
				want = nn.Init{Mean: 1}
			case strings.Contains(p.Name(), "c_proj"):
				want.Std /= math.Sqrt(2 * 8)
			}
			values, err := whole(m.Random(1, 2), p)
			check(t, err)
			var variance float64
			for _, x := range values {
				variance += math.Pow(float64(x)-want.Mean, 2) / float64(len(values))
			}
			if std := math.Sqrt(variance); !(math.Abs(std-want.Std) <= 0.06*want.Std) {
				t.Errorf("%s deviates from %v by %v, want %v", p.Name(), want.Mean, std, want.Std)
			}
		}
	}
}

func TestRandomZeroesOnlyThePaddingRow(t *testing.T) {
	m, err := Load("testdata/llama-tied", nil, tensor.Float32)
	check(t, err)
	values, err := whole(m.Random(1, 1), m.tokens.Weight)
	check(t, err)
	for i, x := range values {
		if row := i / 16; (x == 0) != (row == 5) {
			t.Fatalf("row %d holds %v", row, x)
		}
	}
	if other, _ := whole(m.Random(2, 1), m.tokens.Weight); slices.Equal(values, other) {
		t.Error("another seed gives the same weights")
	}
}

func TestABoxIsPartOfTheWhole(t *testing.T) {
	m, err := Load("testdata/llama-tied", nil, tensor.Float32)
	check(t, err)
	bound, _, err := m.Bind(openWeights(t, "testdata/llama-tied"))
	check(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	for _, sources := range [][2]Source{{bound, bound}, {m.Random(7, 1), m.Random(7, 3)}} {
		for _, p := range m.Params.All() {
			all, err := whole(sources[0], p)
			check(t, err)
			for _, dtype := range []tensor.DType{tensor.Float32, tensor.BFloat16} {
				var offset, size []int
				for _, length := range p.Shape() {
					start := random.IntN(length)
					offset, size = append(offset, start), append(size, random.IntN(length-start+1))
				}
				part := tensor.New(dtype, size...)
				check(t, sources[1].Fill(p, offset, part))
				want := cut(all, p.Shape(), offset, size)
				if !slices.Equal(part.Bytes(), tensor.FromFloat32s(want, size...).To(dtype).Bytes()) {
					t.Errorf("%T, %s: the %v at %v differs from the whole", sources[1], p.Name(), part, offset)
				}
			}
		}
	}
}

// cut returns a box of row-major values.
func cut(values []float32, shape tensor.Shape, offset, size []int) []float32 {
	if len(shape) == 0 {
		return values[:1]
	}
	var box []float32
	for i := range size[0] {
		box = append(box, cut(values[(offset[0]+i)*shape[1:].Len():], shape[1:], offset[1:], size[1:])...)
	}
	return box
}
