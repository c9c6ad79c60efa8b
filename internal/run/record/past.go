package record

import (
	"encoding/json/v2"
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/store/checkpoint"
)

func readState(from *checkpoint.Checkpoint) (state trainerState, err error) {
	text, err := from.ReadFile(StateFile)
	if err == nil {
		err = json.Unmarshal(text, &state)
	}
	if err != nil {
		return state, fmt.Errorf("reading the log of %s: %w", from.Dir, err)
	}
	return state, nil
}

// A Past is what a checkpoint's log says of its run's schedule.
type Past struct {
	Steps int // that the run was to make
	// Rate is the last learning rate in the log, and RateStep is its step, or 0 if the log has none.
	Rate     float64
	RateStep int
}

// PastOf reads the log of a checkpoint.
func PastOf(from *checkpoint.Checkpoint) (Past, error) {
	state, err := readState(from)
	for _, line := range slices.Backward(state.LogHistory) {
		var entry struct {
			Step int      `json:"step"`
			Rate *float64 `json:"learning_rate"`
		}
		if json.Unmarshal(line, &entry) == nil && entry.Rate != nil {
			return Past{state.MaxSteps, *entry.Rate, entry.Step}, err
		}
	}
	return Past{Steps: state.MaxSteps}, err
}
