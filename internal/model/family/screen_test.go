package family

import (
	"encoding/json/v2"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/tensor"
)

// editedCopy returns a copy of a golden model with other fields. Those of text_config are added to the ones it has.
func editedCopy(t *testing.T, name string, fields object) string {
	folder := t.TempDir()
	check(t, os.CopyFS(folder, os.DirFS(filepath.Join("testdata", name))))
	var config object
	readJSON(t, filepath.Join(folder, ConfigFile), &config)
	text, _ := config["text_config"].(object)
	maps.Copy(config, fields)
	if changes, ok := fields["text_config"].(object); ok {
		config["text_config"] = merge(text, changes)
	}
	check(t, os.WriteFile(filepath.Join(folder, ConfigFile), formatConfig(config), 0o600))
	return folder
}

func savedFields(t *testing.T, m *Model) (fields object) {
	check(t, json.Unmarshal(m.Config(tensor.Float32), &fields))
	return fields
}

// The cases come from reference/models_golden.py, which also checks that the refused ones matter to transformers.
func TestExtraFieldsMeanWhatTheyDoInTransformers(t *testing.T) {
	var cases []struct {
		Model  string
		Fields object
		Loss   *float64 // nil if it is refused
	}
	readJSON(t, "testdata/fields.json", &cases)
	for _, c := range cases {
		names := slices.Sorted(maps.Keys(c.Fields))
		t.Run(c.Model+"/"+names[0], func(t *testing.T) {
			folder := editedCopy(t, c.Model, c.Fields)
			if c.Loss == nil {
				_, err := Load(folder, nil, tensor.Float32)
				wantError(t, err, ConfigFile+": "+names[0])
				return
			}
			h := newHarness(t, folder, nil, tensor.Float32, engine.Options{})
			losses, mean := h.run(h.evaluate, readBatch(t))["losses"], 0.0
			for _, loss := range losses {
				mean += float64(loss) / float64(len(losses))
			}
			if math.Abs(mean-*c.Loss) > 2e-6 {
				t.Errorf("with %v the loss is %v, but in transformers %v", c.Fields, mean, *c.Loss)
			}
			saved := mustParse(t, string(h.model.Config(tensor.Float32)), "")
			if !reflect.DeepEqual(saved.Architecture(), h.model.Architecture()) {
				t.Errorf("saved as %+v, but trained as %+v", saved.Architecture(), h.model.Architecture())
			}
		})
	}
}

func TestUnreadFieldsAreKeptAndChangeNothing(t *testing.T) {
	values := []any{true, false, 2.5, "text", []any{1.0}, object{"a": nil}}
	rapid.Check(t, func(r *rapid.T) {
		modelType := rapid.SampledFrom(families()).Draw(r, "family").modelType
		config := object{"model_type": modelType, "num_hidden_layers": 1}
		plain := mustParse(t, string(encode(config)), "")
		extra := rapid.MapOf(rapid.StringMatching(`x_.*`), rapid.SampledFrom(values)).Draw(r, "extra")
		maps.Copy(config, extra)
		m := mustParse(t, string(encode(config)), "")
		want := savedFields(t, plain)
		maps.Copy(want, extra)
		if got := savedFields(t, m); !reflect.DeepEqual(got, want) || !reflect.DeepEqual(m.architecture, plain.architecture) {
			r.Fatalf("saved %v, want %v", got, want)
		}
	})
}

func TestAllProblemsAreReportedAtOnce(t *testing.T) {
	_, err := parseText(t, llamaWith(`"is_causal": false, "quantization_config": {"bits": 4}, "hidden_act": "mish",
		"rope_scaling": {"type": "dynamic"}, "model_name": "x", "num_attention_heads": "9", "num_key_value_heads": 3`),
		`{"use_cach": true, "hiden_size": 9}`)
	var got []string
	for line := range strings.Lines(fmt.Sprint(err)) {
		got = append(got, strings.Fields(line)[1])
	}
	want := strings.Fields("num_attention_heads hidden_act rope_scaling.type quantization_config is_causal " +
		"hiden_size use_cach")
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%v\nwant a line for each of %q", err, want)
	}
}

func TestSavedConfigDescribesTheSavedModel(t *testing.T) {
	const listed = `"num_hidden_layers": 2, "layer_types": ["full_attention", "full_attention"]`
	for _, c := range []struct {
		config, overrides, field string
		want                     any
	}{
		{llamaWith(`"architectures": ["LlamaModel"]`), ``, "architectures", []any{"LlamaForCausalLM"}},
		{llamaWith(`"auto_map": {"AutoConfig": "x.Y"}`), ``, "auto_map", nil},
		{llamaWith(`"transformers_weights": "model.safetensors"`), ``, "transformers_weights", nil},
		{llamaWith(listed), `{"num_hidden_layers": 1}`, "layer_types", []any{fullAttention}},
		{llamaWith(`"model_name": "a"`), `{"model_name": "b"}`, "model_name", "b"},
		{gpt2With(`"num_hidden_layers": 3`), `{"n_layer": 1}`, "num_hidden_layers", 1.0},
		{gpt2With(`"n_layer": 3`), `{"num_hidden_layers": 1}`, "n_layer", 1.0},
	} {
		if got := savedFields(t, mustParse(t, c.config, c.overrides))[c.field]; !reflect.DeepEqual(got, c.want) {
			t.Errorf("%+v: saved %v", c, got)
		}
	}
}

func TestSettingsThatAreSetAsideDrawANotice(t *testing.T) {
	for want, fields := range map[string]object{
		`auto_map names the model's own code, "x.Y"`: {"auto_map": object{"AutoModelForCausalLM": "x.Y"}},
		"so rope_theta is 10000":                     {"rope_scaling": object{"rope_type": "linear", "factor": 2}},
	} {
		folder := editedCopy(t, "llama3", fields)
		m, err := Load(folder, nil, tensor.Float32)
		check(t, err)
		_, notices, err := m.Bind(openWeights(t, folder))
		if err != nil || len(notices) != 1 || !strings.Contains(notices[0], want) {
			t.Errorf("got %q and %v, want %q", notices, err, want)
		}
	}
}

func TestAFieldMayBeANumberThatOnlyPythonWrites(t *testing.T) {
	m, err := parse(ConfigFile, []byte(`{"model_type": "gpt2", "limits": [0, Infinity], "best": NaN}`), nil, tensor.Float32, nil)
	check(t, err)
	saved := strings.Join(strings.Fields(string(m.Config(tensor.Float32))), "")
	if !strings.Contains(saved, `"limits":[0,1e999]`) || !strings.Contains(saved, `"best":{"__float__":"NaN"}`) {
		t.Errorf("the saved config is %s", saved)
	}
	_, err = parse(ConfigFile, []byte(`{"model_type": "gpt2", "layer_norm_epsilon": NaN}`), nil, tensor.Float32, nil)
	wantError(t, err, "layer_norm_epsilon must be a number")
}
