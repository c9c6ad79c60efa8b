package dataset

import (
	"cmp"
	"errors"
	"fmt"
)

// checkSuits fails unless the source's type can make rows of a kind.
func (s Source) checkSuits(k Kind) error {
	hasAnswers := s.Answers != AnswerFormat{}
	name := "type " + cmp.Or(s.Answers.Variant, s.Type)
	if s.Type == Custom || s.Type == "" || s.Type == ChatTemplate && hasAnswers && s.Answers.Variant == "" {
		name = "its entry"
	}
	exchange := s.Custom // the keys for an instruction and its output
	exchange.FieldSystem, exchange.SystemPrompt = "", ""
	switch {
	case hasAnswers && !judgesAnswers(k):
		return fmt.Errorf("%s is for answers that are compared or judged; set rl: dpo, rl: kto or reward_model: true, "+
			"or use another type, such as chat_template", name)
	case s.Type == Stepwise && k != Steps:
		return errors.New("type stepwise_supervised is for steps with labels; set process_reward_model: true, or use another type")
	case k == Steps && s.Type != Stepwise && s.Type != "":
		return fmt.Errorf("%s has no steps for process_reward_model; set type: stepwise_supervised", name)
	case k == Prompts && s.Type == Pretrain:
		return errors.New("type pretrain has no prompts to answer; give each row a column named prompt, and list it in datasets with no type")
	case k == TopTokens && s.Type != ChatTemplate:
		return errors.New("kd_trainer needs a teacher; set kd_teacher_model, or for conversations that hold the teacher's " +
			"log-probabilities, set type: axolotl.integrations.kd.chat_template")
	case judgesAnswers(k) && s.Type == Custom && exchange != CustomFormat{}:
		return errors.New("its type has keys for an instruction and its output, but the objective judges answers; " +
			"use field_prompt and prompt_format, with field_chosen and field_rejected or field_completion and field_label")
	case judgesAnswers(k) && s.Type != "" && s.Type != ChatTemplate && s.Type != Custom:
		return fmt.Errorf("%s has no answers to compare or judge; remove type, or set type: chat_template.default", name)
	}
	return nil
}
