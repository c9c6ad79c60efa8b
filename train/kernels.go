package train

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
)

// A kernelReport tells the other processes which kernels one has chosen.
type kernelReport struct {
	Level    kernel.Level
	Warnings []string
}

// agreeOnKernels passes on what the self-test of each process found, and refuses a job whose processes differ.
func (s site) agreeOnKernels(warn func(message string)) error {
	choice, err := kernel.Chosen()
	if err != nil {
		return err
	}
	blob, _ := json.Marshal(kernelReport{choice.Level(), choice.Warnings}) // numbers and strings always encode
	blobs, err := s.processes.Share(blob)
	if err != nil {
		return err
	}
	reports := make([]kernelReport, len(blobs))
	for rank, blob := range blobs {
		if err := json.Unmarshal(blob, &reports[rank]); err != nil {
			return fmt.Errorf("the kernels of rank %d: %w", rank, err)
		}
	}
	return compareKernels(reports, warn)
}

// compareKernels refuses a mix of levels. They round differently, so what every rank computes for itself, such as
// a replicated weight's update, would drift apart without a sign.
func compareKernels(reports []kernelReport, warn func(message string)) error {
	lowest := reports[0].Level
	for rank, report := range reports {
		lowest = min(lowest, report.Level)
		for _, message := range report.Warnings {
			if len(reports) > 1 {
				message = fmt.Sprintf("on rank %d, %s", rank, message)
			}
			warn(message)
		}
	}
	if rank := slices.IndexFunc(reports, func(r kernelReport) bool { return r.Level != reports[0].Level }); rank >= 0 {
		return fmt.Errorf("the ranks differ in their kernels: rank 0 has %v, but rank %d has %v; set %s=%v on every rank",
			reports[0].Level, rank, reports[rank].Level, kernel.LevelVariable, lowest)
	}
	return nil
}
