package config

import (
	"encoding/json/v2"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/shoal/shoal/internal/text/chat"
)

const withoutData = "base_model: ~model\nlearning_rate: 0\n"

func wantDatasets(t *testing.T, got []Dataset, want ...Dataset) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestDatasets(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	c := mustParse(t, withoutData+`datasets:
- &first
  path: ~/a.json
  ds_type: jsonl
  type: alpaca
- <<: *first
  type: completion
  field: body
- {path: org/set, name: en, split: "train[:2%]", data_files: a/*.csv, revision: v1, skip: 3, type: , roles_to_train: a}
test_datasets:
- path: sums.jsonl
  type: {field_instruction: question, system_prompt: "", format: "Q: {instruction}\n"}
`, nil)
	a := filepath.Join(home, "a.json")
	wantDatasets(t, c.Datasets,
		Dataset{Path: a, DSType: "json", Type: Alpaca}, Dataset{Path: a, DSType: "json", Type: Completion, Field: "body"},
		Dataset{Path: "org/set", Name: "en", Split: "train[:2%]", DataFiles: []string{"a/*.csv"}, Revision: "v1", Skip: 3})
	wantDatasets(t, c.TestDatasets, Dataset{
		Path: "sums.jsonl", Type: Custom, Custom: CustomFormat{FieldInstruction: "question", Format: "Q: {instruction}\n"},
	})
	notices := []string{
		"c.yml:14: test_datasets[0].type.format: as in axolotl, this format applies only to rows that have an input; " +
			"set no_input_format for the others",
		"c.yml: ignoring settings that have no effect on this run: datasets[2].roles_to_train",
	}
	if c.BaseModel != "~model" || !slices.Equal(c.Notices, notices) || c.Steps(10, 1).Eval != 10 {
		t.Errorf("got %q, %q and %+v", c.BaseModel, c.Notices, c.Steps(10, 1))
	}
}

func TestPretrainingDataset(t *testing.T) {
	for _, value := range []string{"c4", "{path: c4}", "[{path: c4, type: pretrain, text_column: text}]"} {
		c := mustParse(t, withoutData+"max_steps: 2\nstreaming: true\npretraining_dataset: "+value, nil)
		wantDatasets(t, c.Datasets, Dataset{Path: "c4", Type: Pretrain, Field: "text"})
		if !c.Pretraining {
			t.Errorf("%s is not pretraining", value)
		}
	}
	_, err := parse(withoutData+"pretraining_dataset: c4", nil)
	wantProblem(t, err, "c.yml:3: pretraining_dataset: set max_steps too")
}

func TestConversationsInheritFromTheTopLevel(t *testing.T) {
	c := mustParse(t, withoutData+`datasets:
- {path: a, type: chat_template, chat_template_jinja: " {{ x }}\n", roles_to_train: []}
- path: b
  type: chat_template
  message_field_role: from
  message_property_mappings: {content: value}
  roles: {user: [human, me], assistant: gpt}
  train_on_eos: last
chat_template: chatml
chat_template_kwargs: {enable_thinking: false}
eot_tokens: [<end>]
`, nil)
	own := chat.Options{Kwargs: map[string]any{"enable_thinking": false}, EOTTokens: []string{"<end>"}}
	inherited := own
	own.Jinja, own.RolesToTrain = " {{ x }}\n", []string{}
	inherited.ChatTemplate, inherited.TrainOnEOS = "chatml", "last"
	inherited.PropertyMappings = map[string]string{"role": "from", "content": "value"}
	inherited.Roles = map[string][]string{"user": {"human", "me"}, "assistant": {"gpt"}}
	wantDatasets(t, c.Datasets,
		Dataset{Path: "a", Type: ChatTemplate, Chat: own}, Dataset{Path: "b", Type: ChatTemplate, Chat: inherited})
	if saved, _ := c.ChatTemplate(); !reflect.DeepEqual(saved, own) {
		t.Errorf("the model would be saved with %+v", saved)
	}

	c = mustParse(t, minimal+"chat_template: chatml\neot_tokens: <end>", nil)
	const idle = "c.yml: ignoring settings that have no effect on this run: eot_tokens"
	saved, changed := c.ChatTemplate()
	if !changed || saved.ChatTemplate != "chatml" || !slices.Equal(c.Notices, []string{idle}) {
		t.Errorf("without conversations: %+v, %q", saved, c.Notices)
	}
}

func TestColumnsCanBeNamedAndLeftOut(t *testing.T) {
	c := mustParse(t, withoutData+"datasets: [{path: a, type: {field_history: past}, ignore_columns: [images, context]}]", nil)
	wantDatasets(t, c.Datasets,
		Dataset{Path: "a", Type: Custom, Custom: CustomFormat{FieldHistory: "past"}, IgnoreColumns: []string{"images", "context"}})
}

func TestTruncatingLeavesTheOriginalUnset(t *testing.T) {
	c := mustParse(t, withoutData+"datasets: [{path: a}]", nil)
	short := c.Truncating(9)
	if c.IsSet("sequence_len") || c.SequenceLen != 512 || !short.IsSet("sequence_len") || !short.IsSet("excess_length_strategy") {
		t.Errorf("the lengths are %d and %d, set at %v and %v", c.SequenceLen, short.SequenceLen, c.places, short.places)
	}
}

func TestEvaluationIsPackedAsTrainingIs(t *testing.T) {
	for text, want := range map[string]bool{
		"": false, "sample_packing: true": true, "sample_packing: true\neval_sample_packing: false": false,
	} {
		if got := mustParse(t, minimal+text, nil).EvalSamplePacking; got != want {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

// The template gets its variables as JSON, and the token cache's key has them as %#v prints them.
func TestTemplateVariablesKeepTheirTypes(t *testing.T) {
	keys := map[string]bool{}
	for _, value := range []string{`1`, `"1"`, `1.0`, `"1.0"`, `0.5`, `"0.5"`, `[1]`, `["1"]`} {
		c := mustParse(t, minimal, map[string]string{
			"datasets": "[{path: a, type: chat_template}]", "chat_template_kwargs": "{n: " + value + "}",
		})
		options := c.Datasets[0].Chat
		if got, err := json.Marshal(options.Kwargs); err != nil || string(got) != `{"n":`+value+"}" {
			t.Errorf("%s becomes %s, %v", value, got, err)
		}
		key := fmt.Sprintf("%#v", options)
		if keys[key] {
			t.Errorf("%s shares a key with another value: %s", value, key)
		}
		keys[key] = true
	}
}
