//go:build linux

package mpi

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"testing"

	"github.com/shoal/shoal/internal/cluster/mpitest"
)

const asRank = "-as-rank"

// TestMain lets the test binary be the program that mpirun starts.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != asRank {
		os.Exit(m.Run())
	}
	runtime.LockOSThread()
	fmt.Println(overflow(os.Args[2]))
}

// overflow has rank 0 send more than rank 1 has room for, and returns what came of it.
func overflow(name string) string {
	l, err := Open(name)
	if err != nil {
		return err.Error()
	}
	w, err := l.Init()
	if err != nil {
		return err.Error()
	}
	if w.Rank == 0 {
		l.Send(make([]byte, 8), 1, 0, func() {})
	} else {
		l.Receive(make([]byte, 4), 0, 0, func() {})
	}
	for err == nil && l.Pending() > 0 {
		_, err = l.Poll()
	}
	if err == nil {
		err = l.Finalize()
	}
	return fmt.Sprintf("%s: %v", l.abi.name, err)
}

func TestEachABIIsIdentifiedAndNamesThePeerOfAFailedTransfer(t *testing.T) {
	program, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	for m, abi := range map[mpitest.MPI]string{
		mpitest.MPICH: "MPICH", mpitest.OpenMPI: "Open MPI", mpitest.StandardABI: "MPI 5 standard",
	} {
		t.Run(string(m), func(t *testing.T) {
			t.Parallel()
			line := m.Command(t, 2, program, asRank, m.Library(t))
			output, _ := exec.Command(line[0], line[1:]...).CombinedOutput() // fails, since rank 1 cannot finalize
			// MPICH 5 on UCX files a truncation under "Other MPI error".
			want := regexp.MustCompile(abi + ": the MPI transfer with rank 0 failed: (.*truncated|Other MPI error)")
			if !want.Match(output) {
				t.Errorf("got:\n%s", output)
			}
		})
	}
}
