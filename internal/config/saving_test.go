package config

import (
	"strings"
	"testing"
)

func TestSaveInterval(t *testing.T) {
	for text, want := range map[string]int{
		"": 15, "save_strategy: epoch": 15, "save_strategy: no": 0, "save_strategy: steps": 500,
		"save_steps: 4": 4, "save_steps: 0.5": 8, "saves_per_epoch: 1": 15, "saves_per_epoch: 4\nnum_epochs: 2": 4,
	} {
		if got := mustParse(t, minimal+text, nil).Steps(15, 1).Save; got != want {
			t.Errorf("%q saves every %d steps, want %d", text, got, want)
		}
	}
	_, err := parse(minimal+"save_steps: 2\nsave_strategy: epoch", nil)
	if err == nil || !strings.Contains(err.Error(), "save_strategy: epoch contradicts save_steps") {
		t.Errorf("got %v", err)
	}
}

func TestResumeFromCheckpointIsAPathOrABool(t *testing.T) {
	for value, want := range map[string]string{"true": "out", "false": "", "": "", "a/checkpoint-2": "a/checkpoint-2"} {
		c := mustParse(t, minimal+"output_dir: out\nresume_from_checkpoint: "+value, nil)
		if c.ResumeFromCheckpoint != want {
			t.Errorf("%q gave %q, want %q", value, c.ResumeFromCheckpoint, want)
		}
	}
}
