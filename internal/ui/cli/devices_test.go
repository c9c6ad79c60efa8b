package cli

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/tooltest"
)

func TestDeviceCheckReportsAndSetsTheExitStatus(t *testing.T) {
	check := func(flags ...string) (string, error) {
		args := append([]string{"devices", "--check", "--device", tooltest.Device(), "--only", "bad-indices"}, flags...)
		output, err := exec.CommandContext(t.Context(), "shoal", args...).CombinedOutput()
		return string(output), err
	}
	output, err := check()
	if err != nil && strings.Contains(output, "cannot be used") {
		tooltest.Missing(t, output)
	}
	report := regexp.MustCompile(`(?ms)\Ashoal .*^cpu +cores.*^auto +means.*^bad-indices +held.*^1 held, 0 failed, 0 skipped`)
	if err != nil || !report.MatchString(output) {
		t.Errorf("got %v:\n%s", err, output)
	}
	output, err = check("--time-limit", "1ns")
	if err == nil || !strings.Contains(output, "time limit of 1ns") {
		t.Errorf("with no time, got %v:\n%s", err, output)
	}
}
