// Package mpitest gives tests the command lines that start a program under each supported MPI, on this machine only.
package mpitest

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/tooltest"
)

// MPI is an implementation to test with.
type MPI string

// There is one implementation for each ABI.
const (
	MPICH       MPI = "mpich"   // Debian's mpich
	OpenMPI     MPI = "openmpi" // Debian's openmpi-bin
	StandardABI MPI = "mpi-abi" // an MPICH with libmpi_abi, installed under SHOAL_TEST_MPI_ABI_PREFIX
)

const prefixVariable = "SHOAL_TEST_MPI_ABI_PREFIX"

// All lists the implementations.
func All() []MPI { return []MPI{MPICH, OpenMPI, StandardABI} }

// Command returns the command line that runs a program as that many ranks, over shared memory and loopback.
func (m MPI) Command(t testing.TB, ranks int, program ...string) []string {
	t.Helper()
	flags := "-launcher fork -hosts 127.0.0.1 -iface lo -genv UCX_TLS self,sm"
	if m == OpenMPI {
		flags = "--oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo"
	}
	return slices.Concat(m.launcher(t), strings.Fields(flags), []string{"-n", strconv.Itoa(ranks)}, program)
}

// Library returns a name by which the implementation's library loads.
func (m MPI) Library(t testing.TB) string {
	t.Helper()
	switch m {
	case MPICH:
		need(t, "mpirun.mpich", "mpich")
		return "libmpich.so.12"
	case OpenMPI:
		need(t, "mpirun.openmpi", "openmpi-bin")
		return "libmpi.so.40"
	}
	return standardFile(t, "lib/libmpi_abi.so")
}

// launcher returns mpirun with the flags that do not depend on where the ranks run.
func (m MPI) launcher(t testing.TB) []string {
	t.Helper()
	switch m {
	case MPICH:
		return []string{need(t, "mpirun.mpich", "mpich"), "-bind-to", "none"}
	case OpenMPI:
		return []string{
			need(t, "mpirun.openmpi", "openmpi-bin"), "--allow-run-as-root", "--bind-to", "none",
			"--mca", "orte_tmpdir_base", scratch(t), // jobs that start together race to make the usual folder
		}
	}
	return []string{standardFile(t, "bin/mpiexec"), "-bind-to", "none", "-genv", "SHOAL_MPI_LIBRARY", m.Library(t)}
}

// scratch is t.TempDir with a name that is short enough for the paths of sockets.
func scratch(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "mpi")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) }) // a killed job may still be leaving
	return dir
}

func standardFile(t testing.TB, name string) string {
	t.Helper()
	prefix := os.Getenv(prefixVariable)
	if prefix == "" {
		tooltest.Missing(t, "set "+prefixVariable+" to the folder of an MPICH with the standard ABI, such as conda-forge's")
	}
	path := filepath.Join(prefix, name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%s: %v", prefixVariable, err)
	}
	return path
}

// need returns the path of a program that a Debian package installs.
func need(t testing.TB, program, debianPackage string) string {
	t.Helper()
	return tooltest.Need(t, program, "apt-get install "+debianPackage)
}
