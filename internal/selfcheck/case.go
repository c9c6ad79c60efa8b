// Package selfcheck compares a device with shoal's CPU back end. It needs nothing but the binary and the device's plugin.
//
// [Run] hands the cases one at a time to a child process, which calls [Serve]. So it outlives a plugin that crashes or hangs,
// and no two cases use the devices at once, which could deadlock NCCL.
package selfcheck

import (
	"context"
	"fmt"
	"regexp"
	"strings"
)

// A Case is a row of the report.
type Case struct {
	// Name is unique, and is what a pattern is matched with.
	Name  string
	Needs Needs
	// Run tells the trial of what it compares. Its error is for work that could not be done.
	Run func(*Trial) error
	// Parts do the same work piece by piece, which is slower. They run if the case fails, to find the piece at fault.
	Parts []Case
}

// Needs is what a machine must have for a case. The zero value is one device of any kind.
type Needs struct {
	Devices  int
	BFloat16 bool
}

// lackedBy returns why a device cannot run the case, or "".
func (n Needs) lackedBy(d Device) string {
	switch {
	case n.Devices > max(1, d.Count):
		return fmt.Sprintf("it takes %d devices, and the machine has %d", n.Devices, d.Count)
	case n.BFloat16 && !d.HasBFloat16():
		return "the device has no bfloat16"
	}
	return ""
}

// Choose returns the cases whose names a regular expression matches, and the matching parts of the others.
func Choose(cases []Case, pattern string) ([]Case, error) {
	expression, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	chosen := choose(cases, expression.MatchString)
	if len(chosen) == 0 {
		var names []string
		for _, c := range cases {
			names = append(names, c.Name)
		}
		return nil, fmt.Errorf("%q matches no case; the cases are %s", pattern, strings.Join(names, ", "))
	}
	return chosen, nil
}

func choose(cases []Case, matches func(name string) bool) (chosen []Case) {
	for _, c := range cases {
		if matches(c.Name) {
			chosen = append(chosen, c)
		} else {
			chosen = append(chosen, choose(c.Parts, matches)...)
		}
	}
	return chosen
}

// A Result is what became of a case.
type Result struct {
	// Skipped says why the case did not run, if it did not.
	Skipped string
	// Worst is the error that came nearest to its limit or went furthest beyond it, and that limit.
	Worst string
	// Faults describes each comparison that failed.
	Faults []string
	// Error says what ended the case early, if anything did.
	Error    string
	Warnings []string
}

// Failed reports whether the case neither held nor was skipped.
func (r Result) Failed() bool { return r.Error != "" || len(r.Faults) > 0 }

// Try runs the case in this process. It may write into dir.
func (c Case) Try(ctx context.Context, d Device, dir string) Result {
	if reason := c.Needs.lackedBy(d); reason != "" {
		return Result{Skipped: reason}
	}
	t := &Trial{ctx: ctx, device: d.Device, dir: dir}
	err := c.Run(t)
	switch {
	case err != nil:
		t.result.Error = err.Error()
	case t.comparisons == 0:
		t.result.Error = "the case compared nothing"
	}
	if d.warnings != nil {
		t.result.Faults, *d.warnings = append(t.result.Faults, *d.warnings...), nil
	}
	return t.result
}
