package config

import (
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/objective"
)

func withEntry(top, entry string) string {
	return withoutData + top + "\ndatasets: [{path: a, " + entry + "}]\n"
}

func TestEntriesForOtherObjectives(t *testing.T) {
	for _, c := range []struct {
		top, entry string
		want       Dataset
		idle       string
	}{
		{"rl: dpo\nchat_template: gemma", "type: chat_template.default, field_chosen: up, field_messages: talk, train_on_eos: all", Dataset{
			Type: ChatTemplate, Chat: chat.Options{ChatTemplate: "gemma", FieldMessages: "talk"},
			Answers: AnswerFormat{Variant: "chat_template.default", FieldChosen: "up"},
		}, "train_on_eos"},
		{"rl: kto\nchat_template: gemma", "type: Llama3.intel", Dataset{
			Type: ChatTemplate, Chat: chat.Options{ChatTemplate: "llama3"}, Answers: AnswerFormat{Variant: "llama3.intel", UsualPrompt: "question"},
		}, ""},
		{"rl: orpo\nchat_template: gemma", "type: passthrough.default, skip_unusable_rows: true",
			Dataset{Chat: chat.Options{ChatTemplate: "gemma"}, SkipUnusable: true}, ""},
		{"rl: kto", `type: {field_label: ok, prompt_format: "{prompt} "}, step_separator: ";"`, Dataset{
			Type: Custom, Answers: AnswerFormat{Variant: "custom", FieldLabel: "ok", PromptFormat: "{prompt} "},
		}, "step_separator"},
		{"process_reward_model: true", "type: stepwise_supervised, max_completion_length: 9",
			Dataset{Type: Stepwise, Steps: StepFormat{Separator: "\n", MaxTokens: 9}}, ""},
		{"process_reward_model: true", `step_separator: "", train_on_last_step_only: true`, Dataset{Steps: StepFormat{LastOnly: true}}, ""},
		{"kd_trainer: true", "logprobs_field: p, type: " + topType + ".load_legacy, temperature: 2",
			Dataset{Type: ChatTemplate, Top: TopFormat{"p", 2}}, ""},
		{"kd_trainer: true\nkd_teacher_model: big", "type: " + topType + ", logprobs_field: p", Dataset{Type: ChatTemplate}, "logprobs_field"},
	} {
		got := mustParse(t, withEntry(c.top, c.entry), nil)
		c.want.Path = "a"
		wantDatasets(t, got.Datasets, c.want)
		if notices := strings.Join(got.Notices, ""); !strings.HasSuffix(notices, c.idle) || (notices == "") != (c.idle == "") {
			t.Errorf("%s: the notices are %q, want one about %q", c.entry, notices, c.idle)
		}
		if saved, _ := got.ChatTemplate(); saved.ChatTemplate != c.want.Chat.ChatTemplate {
			t.Errorf("%s: the model is saved with the template %q", c.entry, saved.ChatTemplate)
		}
	}
}

func TestEntriesThatContradictThemselves(t *testing.T) {
	for text, want := range map[string]string{
		withEntry("rl: dpo", "type: chatml.ultra, chat_template: gemma"): "it always uses the template chatml",
		withEntry("rl: dpo", "type: chatml.ultr"):                        "did you mean chatml.ultra?",
		withEntry("", "type: "+topType):                                  "set kd_trainer: true",
	} {
		if _, err := parse(text, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAProgramsOwnPairsGetTheChatTemplate(t *testing.T) {
	before := mustParse(t, withEntry("chat_template: gemma", ""), nil)
	own := objective.Objective{Name: "own", Rows: objective.Pairs, Means: func(objective.Batch) objective.Means { return nil }}
	after, err := before.WithObjective(own)
	if err != nil {
		t.Fatal(err)
	}
	wantDatasets(t, before.Datasets, Dataset{Path: "a"})
	wantDatasets(t, after.Datasets, Dataset{Path: "a", Chat: chat.Options{ChatTemplate: "gemma"}})
}
