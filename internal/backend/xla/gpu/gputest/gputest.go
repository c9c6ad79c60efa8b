// Package gputest builds mocks of a GPU's driver, libraries and plugin, so that tests reach the code that starts those.
package gputest

import (
	"embed"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/shoal/shoal/internal/base/tooltest"
)

//go:embed c
var sources embed.FS

// A Mock is a source in the folder c, which says what it does.
type Mock string

// The mocks.
const (
	Driver  Mock = "driver"
	Library Mock = "library"
	Plugin  Mock = "plugin"
)

// Build compiles the mock into a shared library at a path, whose last part is the name that others load it by.
func (m Mock) Build(t testing.TB, path string) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has XLA")
	}
	compiler := tooltest.Need(t, "gcc", "install gcc")
	source, err := sources.Open("c/" + string(m) + ".c")
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o777)
	}
	if err != nil {
		t.Fatal(err)
	}
	name := "-Wl,-soname," + filepath.Base(path)
	cmd := exec.CommandContext(t.Context(), compiler, "-shared", "-fPIC", name, "-o", path, "-xc", "-")
	cmd.Stdin = source
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
