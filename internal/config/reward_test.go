package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestNumLabelsSuitsTheKindOfRewardModel(t *testing.T) {
	for text, want := range map[string]int{
		"reward_model: true": 1, "process_reward_model: true": 2, "process_reward_model: true\nnum_labels: 3": 3,
	} {
		if c, err := parse(minimal+text, nil); err != nil || c.Objective.Classes != want {
			t.Errorf("%s: got %v, want %d classes", text, err, want)
		}
	}
	for text, want := range map[string]string{
		"reward_model: true\nnum_labels: 2":         "num_labels: a reward model gives a text one score",
		"process_reward_model: true\nnum_labels: 1": "num_labels: a process reward model has a class for wrong steps",
	} {
		if _, err := parse(minimal+text, nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
