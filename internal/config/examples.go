package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/objective"
)

// AnswerFormat says where a row has its prompt and the answers that are judged. An empty field takes the usual columns.
type AnswerFormat struct {
	Variant     string // the type as it was written, if that is only for such rows
	UsualPrompt string // the column that the variant looks in first

	FieldPrompt, FieldChosen, FieldRejected, FieldCompletion, FieldLabel string
	PromptFormat, ChosenFormat, RejectedFormat, CompletionFormat         string
}

// StepFormat holds the keys of type stepwise_supervised.
type StepFormat struct {
	Separator string
	MaxTokens int // 0 for no limit
	LastOnly  bool
}

// TopFormat says where a row has a teacher's likeliest tokens. An empty field has axolotl's default.
type TopFormat struct {
	Field       string
	Temperature float64
}

// topType is axolotl's type for conversations that hold a teacher's likeliest tokens.
const topType = "axolotl.integrations.kd.chat_template"

// A variant is one of axolotl's types for judged answers. Each is a conversation, so they differ only in a built-in template and
// in the column where the prompt is sought first.
type variant struct{ template, prompt string }

var variants = func() map[string]variant {
	all := map[string]variant{
		"chat_template.default": {}, "chat_template.argilla": {}, "chat_template.argilla_chat": {}, "orpo.chat_template": {},
		"bradley_terry.chat_template": {prompt: "input"},
		"bradley_terry.llama3":        {"llama3", "input"},
		"bradley_terry.llama3.icr":    {"llama3", "input"},
	}
	prompts := map[string]string{
		"": "prompt", ".default": "prompt", ".prompt_pairs": "prompt", ".ultra": "prompt",
		".argilla": "instruction", ".argilla_chat": "", ".icr": "input", ".intel": "question",
	}
	for _, template := range []string{"chatml", "llama3"} {
		for suffix, prompt := range prompts {
			all[template+suffix] = variant{template, prompt}
		}
	}
	return all
}()

// variantNames returns the other names of type chat_template.
func variantNames() []string {
	return append(slices.Sorted(maps.Keys(variants)), topType, topType+".load", topType+".load_legacy")
}

// useVariant notes what the name of a type says besides that its rows are conversations.
func (ds *Dataset) useVariant(name string) {
	if v, ok := variants[name]; ok {
		ds.Answers.Variant, ds.Answers.UsualPrompt = name, v.prompt
	}
	if strings.HasPrefix(name, topType) {
		ds.Top.Field = cmp.Or(ds.Top.Field, "logprobs")
	}
}

// exampleKeys returns the keys of an entry for objectives that need more than a text.
func exampleKeys(ds *Dataset) table {
	return append(pairKeys(&ds.Answers),
		honour("skip_unusable_rows", &ds.SkipUnusable, boolean, "false",
			"Drop rows such as a pair of equal answers, and count them. Without this they are an error. axolotl has no such key."),
		honour("step_separator", &ds.Steps.Separator, verbatim, "",
			"The text after each step, for process_reward_model. The default is a line break."),
		honour("max_completion_length", &ds.Steps.MaxTokens, integer(0, maxSize), "", "The most tokens to keep of a row's steps."),
		honour("train_on_last_step_only", &ds.Steps.LastOnly, boolean, "false", "Train on the label of a row's last step alone."),
		honour("logprobs_field", &ds.Top.Field, text, "",
			"The column with the teacher's log-probabilities, for kd_trainer. The default is logprobs."),
		honour("temperature", &ds.Top.Temperature, positiveUpTo(maxSize), "",
			"The temperature at which the teacher gave those log-probabilities. The default is 1."))
}

func pairKeys(f *AnswerFormat) table {
	return table{
		honour("field_chosen", &f.FieldChosen, text, "", "The column with the better answer of a pair. The default is chosen."),
		honour("field_rejected", &f.FieldRejected, text, "", "The column with the worse answer. The default is rejected."),
	}
}

// customAnswerKeys returns those keys of a type that is a map which are for judged answers.
func customAnswerKeys(f *AnswerFormat) table {
	return append(pairKeys(f),
		honour("field_prompt", &f.FieldPrompt, text, "", "The column that fills {prompt}."),
		honour("field_completion", &f.FieldCompletion, text, "", "The column that fills {completion}, for KTO."),
		honour("field_label", &f.FieldLabel, text, "", "The column that says whether the completion is good, for KTO."),
		honour("prompt_format", &f.PromptFormat, verbatim, "", "The text before the answers, with {prompt} and optionally {system}."),
		honour("chosen_format", &f.ChosenFormat, verbatim, "", "The text of the better answer, with {chosen}."),
		honour("rejected_format", &f.RejectedFormat, verbatim, "", "The text of the worse answer, with {rejected}."),
		honour("completion_format", &f.CompletionFormat, verbatim, "", "The text of KTO's answer, with {completion}."))
}

// judgesAnswers reports whether the objective's rows are a prompt with one or two answers.
func (c *Config) judgesAnswers() bool {
	return slices.Contains([]objective.Rows{objective.Pairs, objective.RatedPairs, objective.Verdicts}, c.Objective.Rows())
}

// validateExamples settles an entry's keys for the objective. Whether its type suits that is for package dataset to say.
func (d *decoder) validateExamples(key string, ds *Dataset) {
	if ds.Transform != "" && d.Objective.Method != GRPO && !d.problems.concern(methodKeys...) {
		_, unknown := datasetTypes().parse(literal(ds.Transform))
		d.fail(nested(key, "type"), fmt.Errorf("only rl: grpo and gdpo take a Python transform: %w", unknown))
	}
	if template := variants[ds.Answers.Variant].template; template != "" {
		if replacesTemplate(ds.Chat) && ds.Chat.ChatTemplate != template {
			d.fail(nested(key, "type"), fmt.Errorf("it always uses the template %s, but the entry names another; "+
				"set type: chat_template.default to use that", template))
		}
		ds.Chat.ChatTemplate = template
	}
	if d.judgesAnswers() && d.MayConverse(*ds) { // Exactly the answer is trained.
		d.idleWithin(key, "roles_to_train", "train_on_eos", "train_on_eot")
		ds.Chat.RolesToTrain, ds.Chat.TrainOnEOS, ds.Chat.TrainOnEOT = nil, "", ""
	}
	if d.judgesAnswers() && ds.Type == Custom {
		ds.Answers.Variant = string(Custom) // so that a map of nothing but defaults is prompted as one for answers
	}
	rows := d.Objective.Rows()
	if rows != objective.Steps {
		ds.Steps = StepFormat{}
		d.idleWithin(key, "step_separator", "max_completion_length", "train_on_last_step_only")
	} else if !d.IsSet(nested(key, "step_separator")) {
		ds.Steps.Separator = "\n"
	}
	if ds.Top != (TopFormat{}) && d.Objective.Method != Distil && !d.problems.concern(methodKeys...) {
		d.fail(key, errors.New("it is for rows with a teacher's log-probabilities; set kd_trainer: true, "+
			"or use type: chat_template without logprobs_field and temperature"))
	}
	if rows != objective.TopTokens {
		ds.Top = TopFormat{}
		d.idleWithin(key, "logprobs_field", "temperature")
	}
}

// idleWithin notes that some keys of the map at a key have no effect.
func (d *decoder) idleWithin(key string, names ...string) {
	for _, name := range names {
		d.idleIfSet(nested(key, name))
	}
}
