package train

import (
	"cmp"
	"encoding/json/v2"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/text/tokenizer"
	"github.com/shoal/shoal/tensor"
)

// baseWith returns a small Llama with the changes to its config, and with more files.
func baseWith(t *testing.T, config settings, files map[string]string) string {
	dir := newBase(t, tokenizerCase(t, "llama3"), settings{"model_type": "llama", "num_hidden_layers": 1}.with(config))
	for name, text := range files {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o777))
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
	}
	return dir
}

// endingWith returns a template whose turns end with the text.
func endingWith(ending string) string {
	return "{% for m in messages %}{{ m.role }}: {{ m.content }}" + ending + "\n{% endfor %}" +
		"{% if add_generation_prompt %}assistant:{% endif %}"
}

// chatData returns a data set of one conversation, which uses the model's template if none is given.
func chatData(t *testing.T, template string) settings {
	messages := asJSON([]Message{{"user", "High water?"}, {"assistant", "At noon."}})
	data := settings{"path": writeJSON(t, "rows.jsonl", settings{"messages": messages}), "type": "chat_template"}
	if template != "" {
		data["chat_template_jinja"] = template
	}
	return data
}

// savedStops returns the tokens of the eos_token_id in a folder's generation_config.json.
func savedStops(t *testing.T, dir string) (tokens []string) {
	t.Helper()
	tok := must(tokenizer.Load(dir))
	for _, id := range readJSON[struct {
		Ends []int32 `json:"eos_token_id"`
	}](t, dir, assemble.GenerationFile).Ends {
		tokens = append(tokens, tok.Token(id))
	}
	return tokens
}

func wantStops(t *testing.T, dir string, want ...string) {
	t.Helper()
	if got := savedStops(t, dir); !slices.Equal(got, want) {
		t.Errorf("%s stops at %q, want %q", filepath.Base(dir), got, want)
	}
}

func TestASavedModelStopsWhereItsAnswersEnd(t *testing.T) {
	own := must(tokenizer.Load(baseWith(t, nil, nil))).Token(7)
	const defaults = `{"eos_token_id": 7, "top_k": 3, "_from_model_config": true}`
	for name, base := range map[string]string{
		"own defaults":    baseWith(t, nil, map[string]string{assemble.GenerationFile: defaults}),
		"no defaults":     baseWith(t, settings{"eos_token_id": 7, "top_k": 3}, nil),
		"broken defaults": baseWith(t, settings{"eos_token_id": 7, "top_k": 3}, map[string]string{assemble.GenerationFile: "{,"}),
	} {
		t.Run(name, func(t *testing.T) {
			o := succeed(t, settings{
				"base_model": base, "max_steps": 1, "save_steps": 1,
				"tokens": []string{"<one>", "<two>", "<three>"}, "eot_tokens": []string{"<three>"},
				"datasets": []settings{chatData(t, endingWith("<one>")), chatData(t, endingWith("[done]<two>"))},
			})
			for _, dir := range []string{o.dir, filepath.Join(o.dir, "checkpoint-1")} {
				wantStops(t, dir, "<three>", "<one>", "<two>", "</s>", own)
			}
			if got := readJSON[settings](t, o.dir, assemble.GenerationFile); got["top_k"] != 3.0 || got["_from_model_config"] != nil {
				t.Errorf("the other defaults are %v", got)
			}
		})
	}
}

func TestPlainRowsStopAtTheTokenizersEOS(t *testing.T) {
	base := baseWith(t, settings{"eos_token_id": 7}, nil)
	rows := writeJSON(t, "rows.jsonl", settings{"text": "The tide turns."})
	o := succeed(t, settings{"base_model": base, "max_steps": 1, "datasets": []settings{{"path": rows, "type": "completion"}}})
	wantStops(t, o.dir, "</s>", must(tokenizer.Load(base)).Token(7))
}

func TestFormattedRowsShowTheirEndings(t *testing.T) {
	segments := func(answer string) settings {
		return settings{"segments": []settings{{"label": false, "text": "Tide?"}, {"label": true, "text": answer}}}
	}
	for want, rows := range map[string][]settings{
		"<over> </s>": {segments("High.<over>\n"), segments("Low.<over>"), segments("Cut sho")},
		"</s>":        {segments("It is <over>"), segments("It is <under>")},
	} {
		p := planned(t, 1, settings{
			"base_model": baseWith(t, nil, nil), "tokens": []string{"<over>", "<under>"},
			"datasets": []settings{{"path": writeJSON(t, "rows.jsonl", rows...), "type": "input_output"}},
		})
		m := must(assemble.Open(t.Context(), site.Alone(1), p.Model.Spec))
		m.ObserveRows(p.Data.Train.Len(), p.Data.Train.Row)
		if got := must(m.Vocab.Tokenizer()).Decode(must(m.Stops()).Tokens, false); got != strings.ReplaceAll(want, " ", "") {
			t.Errorf("the model stops at %s, want %s", got, want)
		}
	}
}

func TestAnAdapterHandsOnItsStopsAndItsLength(t *testing.T) {
	base := succeed(t, settings{"base_model": baseWith(t, nil, nil), "max_steps": 1}).dir // so that it has weights
	run := settings{
		"base_model": base, "max_steps": 1, "adapter": "lora", "tokens": []string{"<one>", "<two>"},
		"lora_modules_to_save": []string{"embed_tokens", "lm_head"},
	}
	first := succeed(t, run.with(settings{"datasets": []settings{chatData(t, endingWith("<one>"))}, "sequence_len": 700}))
	wantStops(t, first.dir, "<one>", "</s>")
	wantWords(t, first.remarks, `answers end with "<one>", but transformers and PEFT stop an adapter only where base_model stops`)

	later := run.with(settings{"datasets": []settings{chatData(t, endingWith("<two>"))}, "lora_model_dir": first.dir})
	second := succeed(t, later)
	merged := must(MergeLoRA(t.Context(), configure(t, later.with(settings{"output_dir": second.dir})), Options{}))
	wantStops(t, merged, "<two>", "</s>", "<one>")
	if got := readJSON[settings](t, merged, family.ConfigFile)["max_position_embeddings"]; got != 700.0 {
		t.Errorf("the merged model's context is %v", got)
	}
}

func TestTransformersIsStoppedAfterAnEndingOfSeveralTokens(t *testing.T) {
	run := settings{"base_model": baseWith(t, nil, nil), "max_steps": 1, "datasets": []settings{chatData(t, endingWith("[end]"))}}
	o := succeed(t, run)
	biases := func(dir string) [][2]any {
		return readJSON[struct {
			Biases [][2]any `json:"sequence_bias"`
		}](t, dir, assemble.GenerationFile).Biases
	}
	tok := must(tokenizer.Load(o.dir))
	eos, _ := tok.EOS()
	forced := func(text string) bool {
		ids := append(must(tok.Append(nil, text)), eos)
		return slices.ContainsFunc(biases(o.dir), func(entry [2]any) bool {
			var run []int32
			check(t, json.Unmarshal(must(json.Marshal(entry[0])), &run))
			return len(run) <= len(ids) && slices.Equal(run, ids[len(ids)-len(run):]) && entry[1].(float64) > 1000
		})
	}
	for text, want := range map[string]bool{
		"At noon[end]": true, "At noon.[end]": true, "At 12 [end]": true, "At noon[end": false, "the end]": false,
	} {
		if forced(text) != want {
			t.Errorf("whether EOS must follow %q is not %v", text, want)
		}
	}
	if again := succeed(t, run.with(settings{"base_model": o.dir})); len(biases(again.dir)) != len(biases(o.dir)) {
		t.Errorf("a second run has %d biases, not %d", len(biases(again.dir)), len(biases(o.dir)))
	}

	// Here a prompt ends as an answer does, so the bias would leave every answer empty.
	const noHeader = "{% for m in messages %}{{ m.role }}: {{ m.content }}[end]{% endfor %}"
	o = succeed(t, run.with(settings{"datasets": []settings{chatData(t, noHeader)}}))
	wantWords(t, o.remarks, `answers end with "[end]", which is not one token`, "stop_strings")
	if len(biases(o.dir)) > 0 {
		t.Errorf("the model has the biases %v", biases(o.dir))
	}
}

func TestNamedTemplatesAreSavedUnlessTheyWouldReplaceTheTrainedOne(t *testing.T) {
	const folder = "additional_chat_templates"
	usual, forTools := endingWith("</s>"), "Tools: {{ tools | tojson }}\n"+endingWith("</s>")+"\n"
	files := map[string]string{
		"chat_template.jinja": usual, folder + "/tool_use.jinja": forTools, folder + "/rag.jinja": "{{ documents }}",
	}
	inFiles := baseWith(t, nil, files)
	bos, _ := must(tokenizer.Load(inFiles)).BOS()
	files["tokenizer.json"] = string(must(json.Marshal(tokenizerCase(t, "llama3").with(settings{"post_processor": settings{
		"type":           "TemplateProcessing",
		"single":         []settings{{"SpecialToken": settings{"id": "<s>"}}, {"Sequence": settings{"id": "A"}}},
		"special_tokens": settings{"<s>": settings{"id": "<s>", "ids": []int32{bos}, "tokens": []string{"<s>"}}},
	}}))))
	addsBOS := baseWith(t, nil, files)
	inList := baseWith(t, nil, map[string]string{"tokenizer_config.json": string(must(json.Marshal(settings{
		"bos_token": "<s>", "eos_token": "</s>", "chat_template": []settings{
			{"name": "default", "template": usual}, {"name": "tool_use", "template": forTools},
			{"name": "rag", "template": "{{ documents }}"}, {"name": "../up", "template": "?"},
		},
	})))})
	plain := settings{"path": writeJSON(t, "rows.jsonl", settings{"text": "The tide turns."}), "type": "completion"}
	for name, c := range map[string]struct {
		base     string
		data     settings
		forTools string
	}{
		"no conversations": {inFiles, plain, forTools},
		"own":              {inFiles, chatData(t, ""), forTools},
		"own in a list":    {inList, chatData(t, ""), forTools},
		"own after a BOS":  {addsBOS, chatData(t, ""), "{{ bos_token }}" + forTools},
		"another":          {inFiles, chatData(t, endingWith("!</s>")), ""},
	} {
		t.Run(name, func(t *testing.T) {
			o := succeed(t, settings{"base_model": c.base, "max_steps": 1, "save_steps": 1, "datasets": []settings{c.data}})
			want := map[string]string{"rag.jinja": "{{ documents }}"}
			if c.forTools != "" {
				want["tool_use.jinja"] = c.forTools
			}
			for _, dir := range []string{filepath.Join(o.dir, folder), filepath.Join(o.dir, "checkpoint-1", folder)} {
				got := map[string]string{}
				for _, entry := range must(os.ReadDir(dir)) {
					got[entry.Name()] = string(must(os.ReadFile(filepath.Join(dir, entry.Name()))))
				}
				if !maps.Equal(got, want) {
					t.Errorf("%s has %q, want %q", dir, got, want)
				}
			}
		})
	}
}

func TestAModelsFilesMayHoldPythonsInfinity(t *testing.T) {
	base := baseWith(t, nil, map[string]string{"generation_config.json": `{"top_k": 7}`})
	for _, name := range []string{"config.json", "tokenizer_config.json", "generation_config.json"} {
		path := filepath.Join(base, name)
		text := strings.Replace(string(must(os.ReadFile(path))), "{", `{"longest": Infinity, `, 1)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	o := succeed(t, settings{"base_model": base, "max_steps": 1, "datasets": []settings{chatData(t, endingWith("</s>"))}})
	for _, name := range []string{"config.json", "generation_config.json"} {
		if text := string(must(os.ReadFile(filepath.Join(o.dir, name)))); !strings.Contains(text, `"longest": 1e999`) {
			t.Errorf("%s is saved as %s", name, text)
		}
	}
}

func TestSequenceLenRaisesTheContextButNoAngle(t *testing.T) {
	yarn := settings{"rope_type": "yarn", "factor": 2}
	for name, c := range map[string]struct {
		config settings
		length any
		want   int
	}{
		"unset":   {settings{}, nil, 256},
		"shorter": {settings{}, 100, 256},
		"longer":  {settings{}, 900, 900},
		"yarn":    {settings{"rope_scaling": yarn}, 90000, 90000},
		"yarn with no factor": {settings{
			"rope_parameters": yarn.with(settings{"factor": nil, "original_max_position_embeddings": 64}),
		}, 900, 900},
		"llama3": {settings{
			"rope_scaling": settings{"type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4},
		}, 900, 900},
		"a rope for each type of layer": {settings{
			"model_type": "gemma3_text", "head_dim": 16, "rope_parameters": settings{"full_attention": yarn},
		}, 90000, 90000},
		"an original length that Gemma 3 ignores": {settings{
			"model_type": "gemma3_text", "head_dim": 16, "rope_scaling": yarn, "original_max_position_embeddings": 32,
		}, 90000, 90000},
		"longrope": {settings{
			"model_type": "phi3", "original_max_position_embeddings": 128,
			"rope_scaling": settings{"type": "longrope", "short_factor": slices.Repeat([]int{1}, 8)},
		}, 900, 128},
		"learnt positions": {settings{"model_type": "gpt2"}, 900, 256},
	} {
		t.Run(name, func(t *testing.T) {
			base := newBase(t, tokenizerCase(t, "gpt2"), c.config.with(settings{"model_type": cmp.Or(c.config["model_type"], "llama")}))
			o := succeed(t, settings{"base_model": base, "max_steps": 1, "sequence_len": c.length})
			again := succeed(t, settings{"base_model": o.dir, "max_steps": 1})
			want := must(family.Load(base, nil, tensor.Float32)).Architecture()
			want.Context = c.want
			for _, dir := range []string{o.dir, again.dir} {
				if got := must(family.Load(dir, nil, tensor.Float32)).Architecture(); !reflect.DeepEqual(got, want) {
					t.Errorf("the saved model is %+v with %+v, want %+v with %+v", got, got.Rope, want, want.Rope)
				}
			}
		})
	}
}
