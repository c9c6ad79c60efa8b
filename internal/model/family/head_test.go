package family

import (
	"encoding/json/v2"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// cosines is the head that reference/scores_golden.py gives each classifier.
type cosines struct{ Source }

func (cosines) Fill(_ *nn.Param, _ []int, part *tensor.Tensor) error {
	for i := range part.Float32s() {
		part.Float32s()[i] = float32(math.Cos(float64(i)))
	}
	return nil
}

// lastScores returns what a classifier makes of that script's text.
func lastScores(t *testing.T, m *Model, source Source) []float32 {
	g := graph.New("scores")
	constant := func(values ...int32) graph.Value { return g.Constant(tensor.FromInt32s(values, len(values))) }
	states := m.Hidden(constant(21, 36, 5, 2, 33, 27, 25), constant(0, 1, 2, 3, 4, 5, 6))
	g.Output("scores", m.Scores(states, constant(6)))
	program, err := engine.Compile(engine.Options{Threads: 1}, g)
	check(t, err)
	runner, err := program.Start()
	check(t, err)
	defer func() { check(t, runner.Close()) }()
	for _, p := range m.Params.All() {
		check(t, p.Load(runner, func(offset []int, part *tensor.Tensor) error { return source.Fill(p, offset, part) }))
	}
	outputs, err := runner.Run(g, nil)
	check(t, err)
	return slices.Clone(outputs["scores"].Float32s())
}

func TestEveryFamilyTakesAClassifier(t *testing.T) {
	var golden map[string]struct {
		Class  string    `json:"class"`
		Head   []string  `json:"head"`
		Scores []float32 `json:"scores"`
	}
	readJSON(t, "testdata/heads.json", &golden)
	eachGolden(t, func(t *testing.T, folder string) {
		base, err := Load(folder, nil, tensor.Float32)
		check(t, err)
		stored, _, err := base.Bind(openWeights(t, folder))
		check(t, err)
		for _, head := range []Head{{SequenceClassifier, 2}, {TokenClassifier, 2}} {
			m, err := LoadAs(folder, nil, tensor.Float32, &head)
			check(t, err)
			saved, err := parse(ConfigFile, m.Wrap(m.Config(tensor.Float32)), nil, tensor.Float32, nil)
			check(t, err)
			if saved.Head != head || m.ByName()[headName] != nil {
				t.Errorf("%v is saved as %v, with %s %v", head, saved.Head, headName, m.ByName()[headName])
			}
			got := lastScores(t, m, m.Inherit(base, stored, cosines{}, graph.Range{Start: m.Vocabulary, End: m.Vocabulary}))
			want, exists := golden[filepath.Base(folder)+"/"+head.Kind.Task()]
			if m.HasClass() != exists || !(math.Hypot(float64(got[0]), float64(got[1])) > 0) {
				t.Errorf("%v: HasClass is %v, and the scores are %v", head, m.HasClass(), got)
			}
			if !exists {
				continue
			}
			compare(t, results{"scores": got}, results{"scores": want.Scores}, 1e-4)
			var names []string
			for _, p := range m.Classifier() {
				names = append(names, stored.Layout().Slabs(p)[0].Name)
			}
			if m.class() != want.Class || !slices.Equal(names, want.Head) {
				t.Errorf("%s has %v, want %s with %v", m.class(), names, want.Class, want.Head)
			}
		}
	})
}

func TestAStoredHeadIsRead(t *testing.T) {
	const sequence, token = `"architectures": ["LlamaForSequenceClassification"]`, `"architectures": ["LlamaForTokenClassification"]`
	for fields, want := range map[string]Head{
		`"architectures": ["LlamaForCausalLM"], "num_labels": 3`: {},
		sequence + `, "id2label": {"0": "reward"}`:               {SequenceClassifier, 1},
		sequence + `, "num_labels": 3`:                           {SequenceClassifier, 3},
		token:                                                    {TokenClassifier, 2},
	} {
		if got := mustParse(t, llamaWith(fields), "").Head; got != want {
			t.Errorf("%s: got %v, want %v", fields, got, want)
		}
	}
	if !mustParse(t, llamaWith(token), "").HasDropout {
		t.Error("a token classifier lacks transformers' default dropout")
	}
	plain := mustParse(t, llamaWith(token+`, "classifier_dropout": 0, "token_classification_bias": false`), "")
	if plain.HasDropout || len(plain.Classifier()) != 1 {
		t.Errorf("HasDropout is %v, and the head has %d parameters", plain.HasDropout, len(plain.Classifier()))
	}
}

func TestAWrapperHasItsLabelsOutsideAndItsPaddingInside(t *testing.T) {
	const config = `{"model_type": "gemma3", "pad_token_id": 1, "text_config": {"num_hidden_layers": 1}}`
	m, err := parse(ConfigFile, []byte(config), nil, tensor.Float32, &Head{SequenceClassifier, 1})
	check(t, err)
	text, err := decodeObject(m.Config(tensor.Float32))
	check(t, err)
	text[PadField] = 7
	var saved struct {
		Labels map[string]string `json:"id2label"`
		Text   map[string]any    `json:"text_config"`
	}
	check(t, json.Unmarshal(m.Wrap(formatConfig(text)), &saved))
	if len(saved.Labels) != 1 || saved.Text[PadField] != 7.0 {
		t.Errorf("saved as %+v", saved)
	}
}
