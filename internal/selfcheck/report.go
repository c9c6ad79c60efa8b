package selfcheck

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// mostFaults is how many of a case's faults are printed.
const mostFaults = 8

// A report prints a table, in which a case's name appears as the case starts. The details follow the table.
type report struct {
	out   io.Writer
	err   error // the first in writing
	width int   // of the names

	start, rowStart    time.Time
	row                string
	held, skipped      int
	failures, warnings []string
}

func newReport(out io.Writer, cases []Case) *report {
	r := &report{out: out, start: time.Now()}
	for _, c := range cases {
		for _, named := range append([]Case{c}, c.Parts...) {
			r.width = max(r.width, len(named.Name))
		}
	}
	return r
}

func (r *report) printf(format string, args ...any) {
	_, err := fmt.Fprintf(r.out, format, args...)
	r.err = cmp.Or(r.err, err)
}

func (r *report) begin(version string, description []string, device greeting) {
	r.printf("%s\n%s\n\n", version, strings.Join(description, "\n"))
	r.printf("Comparing %s (devices: %d) with cpu.\n\n", device.Device, device.Count)
	r.printf("%-*s  %-7s  %-20s  %7s\n", r.width, "case", "result", "worst error of limit", "seconds")
}

func (r *report) startRow(name string) {
	r.row, r.rowStart = name, time.Now()
	r.printf("%-*s  ", r.width, name)
}

func (r *report) abandonRow() { r.printf("stopped\n") }

// finishRow takes the output of the case too. If the case held, that is a warning.
func (r *report) finishRow(result Result, output []string) {
	warnings := slices.Compact(result.Warnings) // the runs on the device and on the CPU may give the same
	if !result.Failed() {
		warnings = append(warnings, output...)
	}
	if len(warnings) > 0 {
		r.warnings = append(r.warnings, section(r.row, warnings))
	}
	verdict := "held"
	switch {
	case result.Failed():
		verdict = "FAILED"
		r.failures = append(r.failures, section(r.row, details(result, output)))
	case result.Skipped != "":
		r.skipped++
		r.printf("skipped  %s\n", result.Skipped)
		return
	default:
		r.held++
	}
	r.printf("%-7s  %-20s  %7.1f\n", verdict, cmp.Or(result.Worst, "-"), time.Since(r.rowStart).Seconds())
}

func details(result Result, output []string) []string {
	lines := slices.Clone(result.Faults[:min(len(result.Faults), mostFaults)])
	if more := len(result.Faults) - mostFaults; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	if result.Error != "" {
		lines = append(lines, result.Error)
	}
	if len(output) > 0 {
		lines = append(lines, section("the process printed", output))
	}
	return lines
}

// section indents lines under a title.
func section(title string, lines []string) string {
	return title + ":\n  " + strings.ReplaceAll(strings.Join(lines, "\n"), "\n", "\n  ")
}

// end prints the details and the tally, and returns an error unless the device passed.
func (r *report) end() error {
	if len(r.failures) > 0 {
		r.printf("\n%s\n", section("Failures", r.failures))
	}
	if len(r.warnings) > 0 {
		r.printf("\n%s\n", section("Warnings", r.warnings))
	}
	r.printf("\n%d held, %d failed, %d skipped, in %.0f s\n", r.held, len(r.failures), r.skipped, time.Since(r.start).Seconds())
	switch {
	case len(r.failures) > 0:
		return errors.New("the check failed; to rerun a case, add --only and its name")
	case r.held == 0:
		return errors.New("every case was skipped, so nothing was checked")
	}
	return r.err
}
