//go:build linux

package comm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoal/shoal/internal/cluster/mpitest"
)

const asRank = "-as-rank"

// TestMain lets the test binary be the program that mpirun starts.
func TestMain(m *testing.M) {
	if len(os.Args) < 3 || os.Args[1] != asRank {
		os.Exit(m.Run())
	}
	err := Launch(context.Background(), Options{}, program(os.Args[2], os.Args[3:]))
	if err == nil {
		return
	}
	if !errors.Is(err, ErrReportedElsewhere) {
		fmt.Fprintln(os.Stderr, "shoal:", err)
	}
	os.Exit(1)
}

func program(name string, arguments []string) func(context.Context, *Rank) error {
	if f, ok := failures()[name]; ok {
		return f.function
	}
	return func(ctx context.Context, r *Rank) error {
		switch name {
		case "conform":
			fmt.Println("place:", place(r))
			return conform(arguments[0])(ctx, r)
		case "huge":
			return moveHugeSegment(ctx, r)
		case "measure":
			return measureAsRank(r, arguments)
		}
		return misbehave(r, name, arguments[0] == fmt.Sprint(r.ID()))
	}
}

// misbehave has the culprit go wrong while the others send it large messages or, if they are "deaf", ignore the job.
func misbehave(r *Rank, how string, culprit bool) error {
	const timeout = 2 * time.Second
	defer r.Drain()
	if how != "deaf" {
		p := r.transport.(*process) // in Options, so short a time-out would also bound the start of MPI
		p.send(func() { p.timeout = timeout })
	}
	if err := r.Barrier(); err != nil {
		return err
	}
	var err error
	switch {
	case (how == "deaf" || how == "fail") && culprit:
		return errors.New("the disk is full")
	case how == "deaf":
		time.Sleep(time.Hour)
	case !culprit:
	case how == "slow":
		time.Sleep(timeout + timeout/2)
	case how == "stop":
		err = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	case how == "kill":
		err = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	case how == "crash":
		go panic("a bug")
		time.Sleep(time.Hour)
	}
	if err != nil {
		return err
	}
	parts := make([][]byte, r.Size())
	for id := range parts {
		parts[id] = make([]byte, 1<<20)
	}
	return r.allGather(parts)
}

// moveHugeSegment sends more bytes than a C int can count, between memory outside the Go heap.
func moveHugeSegment(_ context.Context, r *Rank) error {
	const size = 1<<31 + 4097
	memory, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err != nil {
		return err
	}
	probes := []int{0, maxPiece - 1, maxPiece, 1<<31 - 1, 1 << 31, size - 1}
	message := []Message{{1 - r.ID(), [][]byte{memory}}}
	if r.ID() == 0 {
		for i, at := range probes {
			memory[at] = byte(i + 1)
		}
		return errors.Join(r.Post(message, nil).Wait(), syscall.Munmap(memory))
	}
	err = r.Post(nil, message).Wait()
	for i, at := range probes {
		if err == nil && memory[at] != byte(i+1) {
			err = fmt.Errorf("byte %d is %d", at, memory[at])
		}
	}
	return errors.Join(err, syscall.Munmap(memory))
}

func self(t testing.TB, arguments ...string) []string {
	path, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return append([]string{path, asRank}, arguments...)
}

// execute returns a command's output and whether it succeeded.
func execute(t testing.TB, line []string) (string, bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	command := exec.CommandContext(ctx, line[0], line[1:]...)
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) } // mpirun then ends its ranks
	command.WaitDelay = 10 * time.Second
	// The race detector would otherwise sleep for a second in every rank.
	command.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	output, err := command.CombinedOutput()
	if ctx.Err() != nil || strings.Contains(string(output), "DATA RACE") {
		t.Fatalf("the job hung or raced:\n%s", output)
	}
	return string(output), err == nil
}

func linesAfter(prefix, output string) []string {
	var lines []string
	for line := range strings.Lines(output) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			lines = append(lines, strings.TrimSpace(rest))
		}
	}
	slices.Sort(lines)
	return lines
}

func expectPlaces(t *testing.T, line []string, want ...string) {
	t.Helper()
	if output, ok := execute(t, line); !ok || !slices.Equal(linesAfter("place:", output), want) {
		t.Errorf("want success with places %q, got success %t:\n%s", want, ok, output)
	}
}

func expectOneMessage(t *testing.T, line []string, want string) {
	t.Helper()
	output, ok := execute(t, line)
	if messages := linesAfter("shoal:", output); ok || len(messages) != 1 || !strings.HasPrefix(messages[0], want) {
		t.Errorf("want failure with the one message %q, got success %t:\n%s", want, ok, output)
	}
}

// expectDeathOfRank1 wants the job to fail. Only the launcher can say who died, and MPICH's gives just a process id.
func expectDeathOfRank1(t *testing.T, m mpitest.MPI, line []string) {
	t.Helper()
	want := "BAD TERMINATION"
	if m == mpitest.OpenMPI {
		want = "rank 1 "
	}
	if output, ok := execute(t, line); ok || !strings.Contains(output, want) {
		t.Errorf("want a failure with %q, got success %t:\n%s", want, ok, output)
	}
}

// concurrently runs subtests all at once. These mostly sleep, so t.Parallel's limit of one a core would waste time.
func concurrently(t *testing.T, subtests map[string]func(*testing.T)) {
	done := make(chan bool)
	for name, subtest := range subtests {
		go func() { done <- t.Run(name, subtest) }()
	}
	for range subtests {
		<-done
	}
}

func eachMPI(t *testing.T, test func(*testing.T, mpitest.MPI)) {
	t.Parallel()
	for _, m := range mpitest.All() {
		t.Run(string(m), func(t *testing.T) {
			t.Parallel()
			test(t, m)
		})
	}
}

func TestRanksUnderMPIConform(t *testing.T) {
	eachMPI(t, func(t *testing.T, m mpitest.MPI) {
		expectPlaces(t, m.Command(t, 3, self(t, "conform", t.TempDir())...),
			"0/3 local 0/3 in-process false", "1/3 local 1/3 in-process false", "2/3 local 2/3 in-process false")
	})
}

func TestRanksOnTwoHostsConform(t *testing.T) {
	eachMPI(t, func(t *testing.T, m mpitest.MPI) {
		expectPlaces(t, m.TwoHosts(t, self(t, "conform", t.TempDir())...),
			"0/2 local 0/1 in-process false", "1/2 local 0/1 in-process false")
	})
}

func TestFailuresOnTwoHostsGiveOneMessage(t *testing.T) {
	eachMPI(t, func(t *testing.T, m mpitest.MPI) {
		concurrently(t, map[string]func(*testing.T){
			"error": func(t *testing.T) {
				expectOneMessage(t, m.TwoHosts(t, self(t, "fail", "1")...), "rank 1: the disk is full")
			},
			"kill": func(t *testing.T) { expectDeathOfRank1(t, m, m.TwoHosts(t, self(t, "kill", "1")...)) },
			"stop": func(t *testing.T) {
				expectOneMessage(t, m.TwoHosts(t, self(t, "stop", "1")...), "rank 1 has been silent")
			},
		})
	})
}

func TestFailuresUnderMPIGiveOneMessage(t *testing.T) {
	eachMPI(t, func(t *testing.T, m mpitest.MPI) {
		subtests := map[string]func(*testing.T){}
		for name, f := range failures() {
			subtests[name] = func(t *testing.T) { expectOneMessage(t, m.Command(t, 3, self(t, name)...), f.want) }
		}
		concurrently(t, subtests)
	})
}

func TestStuckRanksAreNamedAndSlowOnesAwaited(t *testing.T) {
	t.Parallel()
	subtests := map[string]func(*testing.T){}
	for _, m := range mpitest.All() {
		for arguments, want := range map[string]string{
			"stop 1": "rank 1 has been silent for 2s",
			"stop 0": "rank 0 has been silent for 2s",
			"deaf 2": "rank 2: the disk is full",
		} {
			subtests[string(m)+"/"+arguments] = func(t *testing.T) {
				expectOneMessage(t, m.Command(t, 3, self(t, strings.Fields(arguments)...)...), want)
			}
		}
		subtests[string(m)+"/slow"] = func(t *testing.T) { expectPlaces(t, m.Command(t, 2, self(t, "slow", "1")...)) }
		subtests[string(m)+"/kill"] = func(t *testing.T) {
			expectDeathOfRank1(t, m, m.Command(t, 3, self(t, "kill", "1")...))
		}
		subtests[string(m)+"/crash"] = func(t *testing.T) {
			if output, ok := execute(t, m.Command(t, 3, self(t, "crash", "1")...)); ok || !strings.Contains(output, "a bug") {
				t.Errorf("want a failure with Go's report of the crash, got success %t:\n%s", ok, output)
			}
		}
	}
	concurrently(t, subtests)
}

func TestAnUnusableLibraryIsRefused(t *testing.T) {
	eachMPI(t, func(t *testing.T, m mpitest.MPI) {
		with := func(t *testing.T, library string) []string {
			return m.Command(t, 2, append([]string{"env", libraryVariable + "=" + library}, self(t, "everywhere")...)...)
		}
		subtests := map[string]func(*testing.T){
			"missing": func(t *testing.T) {
				expectOneMessage(t, with(t, "/no/libmpi.so"), "cannot use SHOAL_MPI_LIBRARY")
			},
			"not MPI": func(t *testing.T) {
				expectOneMessage(t, with(t, "libm.so.6"), "cannot use SHOAL_MPI_LIBRARY: libm.so.6: it has none of")
			},
		}
		if m == mpitest.OpenMPI {
			subtests["another MPI"] = func(t *testing.T) {
				expectOneMessage(t, with(t, mpitest.MPICH.Library(t)), "libmpich.so.12 does not fit Open MPI's mpirun")
			}
		}
		concurrently(t, subtests)
	})
}

// MPICH's mpirun stands in for launchers whose libraries have its interface.
func TestOtherLaunchersAreJoinedOrRefused(t *testing.T) {
	t.Parallel()
	mvapich := func(t *testing.T, ranks, claimed int, arguments ...string) []string {
		script := `unset MPI_LOCALNRANKS; export MV2_COMM_WORLD_SIZE=%d MV2_COMM_WORLD_RANK=$PMI_RANK ` +
			`MV2_COMM_WORLD_LOCAL_RANK=$MPI_LOCALRANKID; exec "$@"`
		wrapper := []string{"sh", "-c", fmt.Sprintf(script, claimed), "sh"}
		return mpitest.MPICH.Command(t, ranks, append(wrapper, self(t, arguments...)...)...)
	}
	unlaunched := func(t *testing.T, settings string) []string {
		settings += " UCX_TLS=self,sm " + libraryVariable + "=" + mpitest.MPICH.Library(t)
		return slices.Concat([]string{"env"}, strings.Fields(settings), self(t, "everywhere"))
	}
	concurrently(t, map[string]func(*testing.T){
		"joined": func(t *testing.T) {
			expectPlaces(t, mvapich(t, 2, 2, "conform", t.TempDir()),
				"0/2 local 0/2 in-process false", "1/2 local 1/2 in-process false")
		},
		"another size": func(t *testing.T) {
			expectOneMessage(t, mvapich(t, 2, 3, "everywhere"),
				"libmpich.so.12 does not fit MVAPICH's mpirun_rsh: the launcher started 3 processes, but the library finds 2")
		},
		"a copy alone": func(t *testing.T) {
			expectOneMessage(t, unlaunched(t, "MV2_COMM_WORLD_SIZE=2 MV2_COMM_WORLD_RANK=0"),
				"libmpich.so.12 does not fit MVAPICH's mpirun_rsh")
		},
		"no size": func(t *testing.T) {
			expectOneMessage(t, unlaunched(t, "ALPS_APP_PE=1"),
				"libmpich.so.12 does not fit Cray's aprun: the launcher started 2 or more processes")
		},
		"one process": func(t *testing.T) {
			expectOneMessage(t, unlaunched(t, "ALPS_APP_PE=0"), failures()["everywhere"].want)
		},
	})
}

func TestACommandTypedUnderSrunRunsAlone(t *testing.T) {
	for line, want := range map[string]int{"sh": 1, "sh -s": 1, "sh /dev/stdin": 4, "cat": 4} {
		words := strings.Fields(line)
		task := exec.CommandContext(t.Context(), words[0], words[1:]...)
		input, err := task.StdinPipe() // on which it waits
		if err == nil {
			err = task.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		for commandLine := []byte(nil); len(commandLine) == 0; { // which the kernel fills in after Start has returned
			commandLine, _ = os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", task.Process.Pid))
		}
		const step = "SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 PMIX_RANK=0 SLURM_PTY_PORT=1 SLURM_TASK_PID="
		l, err := detectLauncher(environment(fmt.Sprint(step, task.Process.Pid)))
		if err := errors.Join(err, input.Close(), task.Wait()); err != nil || l.size != want {
			t.Errorf("srun --pty %s: got %+v, %v, want %d processes", line, l, err, want)
		}
	}
}

func TestTheLibraryBesideTheLauncherIsFound(t *testing.T) {
	t.Parallel()
	// With the override gone, the system's MPICH would be the wrong version for this launcher.
	report := append([]string{"env", "-u", libraryVariable, "LD_DEBUG=files"}, self(t, "slow", "none")...)
	output, ok := execute(t, mpitest.StandardABI.Command(t, 2, report...))
	if want := strings.Replace(mpitest.StandardABI.Library(t), "libmpi_abi.so", "libmpi.so.12", 1); !ok ||
		!strings.Contains(output, want) {
		t.Errorf("want success with %s, got success %t:\n%s", want, ok, output)
	}
}

func TestASegmentAboveTwoGiB(t *testing.T) {
	if os.Getenv("SHOAL_TEST_REQUIRE_TOOLS") != "1" {
		t.Skip("takes over 2 GiB of memory; set SHOAL_TEST_REQUIRE_TOOLS=1")
	}
	expectPlaces(t, mpitest.MPICH.Command(t, 2, self(t, "huge")...))
}
