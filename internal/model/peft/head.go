package peft

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/model/family"
)

// taskOf returns the task_type of an adapter for that kind of head.
func taskOf(kind family.HeadKind) string {
	return [...]string{"CAUSAL_LM", "SEQ_CLS", "TOKEN_CLS"}[kind]
}

// checkHead refuses the adapter of a classifier for a model with another head. That of a language model suits any.
func (s *Stored) checkHead(m *family.Model) error {
	for _, kind := range []family.HeadKind{family.SequenceClassifier, family.TokenClassifier} {
		if s.Task == taskOf(kind) && kind != m.Head.Kind {
			return fmt.Errorf("%s: task_type is %s; set %s: true, or use the adapter of a causal language model",
				s.path(ConfigFile), s.Task, kind.Key())
		}
	}
	for _, p := range m.Classifier() {
		if info, ok := s.find(m.Names(p)); ok && len(info.Shape) > 0 && info.Shape[0] != m.Head.Classes {
			return fmt.Errorf("%s: the head has %d labels, but num_labels is %d; make them agree",
				s.path(WeightsFile), info.Shape[0], m.Head.Classes)
		}
	}
	return nil
}

// withClassifier adds a classifier's head to the modules to save, as PEFT does. It takes lm_head out, which a config
// with new tokens lists by habit.
func withClassifier(m *family.Model, modulesToSave []string) []string {
	head := m.Classifier()
	if len(head) == 0 {
		return modulesToSave
	}
	names := slices.DeleteFunc(slices.Clone(modulesToSave), family.IsLanguageHead)
	if module := moduleOf(head[0].Name()); !slices.Contains(names, module) {
		names = append(names, module)
	}
	return names
}
