package train

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
)

// launchFacts describes what a process was started with. The binary comes first, since it decides the other facts.
func launchFacts(c *config.Config) []site.Fact {
	facts := []site.Fact{{Name: "the binary", Value: describeBinary()}}
	settings := *c
	settings.Notices, settings.Warnings, settings.OffloadNotices = nil, nil, nil // they name the file, which may lie anywhere
	if own := c.Objective.Own; own != nil {                                      // its address differs between processes
		facts, settings.Objective.Own = append(facts, site.Fact{Name: "the objective", Value: own.Name}), nil
	}
	for field, value := range reflect.ValueOf(settings).Fields() {
		if field.IsExported() {
			facts = append(facts, site.Fact{Name: "the config's " + snakeCase(field.Name), Value: fmt.Sprintf("%+v", value)})
		}
	}
	return facts
}

// snakeCase spells the name of a Config's field as its key is spelt.
func snakeCase(name string) string {
	for _, boundary := range []string{`([a-z0-9])([A-Z])`, `([A-Z])([A-Z][a-z])`} {
		name = regexp.MustCompile(boundary).ReplaceAllString(name, "${1}_$2")
	}
	return strings.ToLower(name)
}

func describeBinary() string {
	const unknown = "one that cannot be read"
	path, err := os.Executable()
	if err != nil {
		return unknown
	}
	file, err := os.Open(path)
	if err != nil {
		return unknown
	}
	defer func() { _ = file.Close() }() // it was only read
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return unknown
	}
	return fmt.Sprintf("checksum %.8x", hash.Sum(nil))
}

// A kernelReport tells the other processes which kernels one has chosen.
type kernelReport struct {
	Level    kernel.Level
	Warnings []string
}

// agreeOnKernels passes on what the self-test of each process found, and refuses a job whose processes differ.
func agreeOnKernels(at site.Site) error {
	choice, err := kernel.Chosen()
	if err != nil {
		return err
	}
	reports, err := site.Gather(at.Processes, kernelReport{choice.Level(), choice.Warnings})
	if err != nil {
		return err
	}
	return compareKernels(reports, at.Warning)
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
