// Package tooltest finds the outside programs that tests use.
//
// A test that lacks one is skipped, or fails if SHOAL_TEST_REQUIRE_TOOLS is 1.
package tooltest

import (
	"cmp"
	"os"
	"os/exec"
	"testing"
)

// Need returns the path of a program, which the command install would provide.
func Need(t testing.TB, program, install string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, program+" is missing: "+install)
	}
	return path
}

// Missing ends a test for want of a tool.
func Missing(t testing.TB, remedy string) {
	t.Helper()
	if os.Getenv("SHOAL_TEST_REQUIRE_TOOLS") == "1" {
		t.Fatal(remedy)
	}
	t.Skip(remedy)
}

// Device returns the name of the device on which the XLA back end is tested: SHOAL_TEST_DEVICE, or else xla:cpu.
func Device() string { return cmp.Or(os.Getenv("SHOAL_TEST_DEVICE"), "xla:cpu") }
