package family

import (
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/shoal/shoal/tensor"
)

func TestWrappersAreSavedAsTheyCame(t *testing.T) {
	for _, c := range []struct{ wrapper, text, prefix, head, other, inMemory string }{
		{"qwen3_5_moe", "qwen3_5_moe_text", "model.language_model.", "", "model.visual.merger.weight", "model."},
		{"qwen4", "qwen4_text", "model.language_model.", "", "mtp.fc.weight", "model."},
		{"gemma4", "gemma4_text", "model.language_model.", "", "model.audio_tower.input_max", "model.language_model."},
		{"mistral3", "ministral3", "language_model.model.", "language_model.", "vision_tower.weight", "model.language_model."},
		{"llama4", "llama4_text", "language_model.model.", "language_model.", "vision_model.class_embedding", "model."},
	} {
		t.Run(c.wrapper, func(t *testing.T) {
			text, err := os.ReadFile(filepath.Join("testdata", c.text, ConfigFile))
			check(t, err)
			m := mustParse(t, configOf(c.wrapper, `"text_config": `+string(text)), "")
			stored := checkpoint{c.other: tensor.FromFloat32s([]float32{7})}
			for name, x := range readCheckpoint(t, filepath.Join("testdata", c.text)) {
				if rest, ok := strings.CutPrefix(name, "model."); ok {
					stored[c.prefix+rest] = x
				} else {
					stored[c.head+name] = x
				}
			}
			source, _ := wantSavedAsItCame(t, m, stored)
			wantTensors(t, saved(t, m, source, m.NewLayout().Slabs), stored)
			if name := m.tokens.Weight.Name(); name != c.inMemory+"embed_tokens.weight" {
				t.Errorf("adapters would go by %s", name)
			}
		})
	}
}

func TestEachChangeToAWrappersConfigGoesWhereItsFieldIs(t *testing.T) {
	const config = `{"model_type": "mistral3", "eos_token_id": %d, %s "vision_config": {"patch_size": %d},
		"text_config": {"num_hidden_layers": %d %s}}`
	m := mustParse(t, fmt.Sprintf(config, 2, `"torch_dtype": "float32", "novelty": 1,`, 14, 3, `, "spare": 1`),
		`{"vocab_size": 200, "tie_word_embeddings": true, "novelty": null, "eos_token_id": 5,
		"vision_config": {"patch_size": 7}, "text_config": {"num_hidden_layers": 2, "spare": null}}`)
	var got, want object
	check(t, json.Unmarshal(m.Wrap(m.Config(tensor.BFloat16)), &got))
	check(t, json.Unmarshal(fmt.Appendf(nil, config, 5, `"torch_dtype": "bfloat16", "tie_word_embeddings": true,`, 7,
		2, `, "vocab_size": 200, "tie_word_embeddings": true`), &want))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("saved %v, want %v", got, want)
	}
}

func TestOverridesReachTheTextPart(t *testing.T) {
	m := mustParse(t, configOf("gemma3", gemma3With4B+`, "novelty": 1`),
		`{"vocab_size": 200, "tie_word_embeddings": false, "novelty": null, "text_config": {"num_hidden_layers": 2}}`)
	text := m.Config(tensor.Float32)
	for _, m := range []*Model{m, mustParse(t, string(text), ""), mustParse(t, string(m.Wrap(text)), "")} {
		got := []any{m.Vocabulary, len(m.decoder.layers), m.head.Weight.Name(), m.EOS}
		if want := []any{200, 2, headName, []int{1, 106}}; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, want %v", m.family.modelType, got, want)
		}
	}
}
