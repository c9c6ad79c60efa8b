package comm

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"github.com/shoal/shoal/internal/cluster/mpi"
)

const (
	libraryVariable = "SHOAL_MPI_LIBRARY"
	srun            = "srun"
)

// launcher is what the environment tells of the program that started this process.
type launcher struct {
	name      string
	rank      int
	size      int      // zero if only MPI can tell
	localRank int      // zero if unknown
	libraries []string // those that can join its jobs, best first; none if MPI cannot
}

// detectLauncher returns nil if no launcher started this process. Launchers nest, as when mpirun starts its helpers
// with srun, so the innermost kinds come first.
func detectLauncher(getenv func(string) string) (*launcher, error) {
	var malformed error
	number := func(names ...string) int {
		for _, name := range names {
			if text := getenv(name); text != "" {
				n, err := strconv.ParseUint(text, 10, 31)
				if err != nil {
					malformed = fmt.Errorf("%s is %q, which is not a rank or a count; correct it or unset it", name, text)
				}
				return int(n)
			}
		}
		return 0
	}
	has := func(name string) bool { return getenv(name) != "" }
	torchrun := func() *launcher {
		return &launcher{name: "torchrun", rank: number("RANK"), size: number("WORLD_SIZE"),
			localRank: number("LOCAL_RANK")}
	}
	openMPI, mpich, standard := libraryNames(runtime.GOOS)

	var l *launcher
	switch {
	case has("TORCHELASTIC_RUN_ID") && number("WORLD_SIZE") > 1:
		l = torchrun()
	case has("OMPI_COMM_WORLD_SIZE"):
		l = &launcher{name: "Open MPI's mpirun", rank: number("OMPI_COMM_WORLD_RANK"),
			size: number("OMPI_COMM_WORLD_SIZE"), localRank: number("OMPI_COMM_WORLD_LOCAL_RANK"),
			libraries: slices.Concat(openMPI, standard)}
	case has("MPI_LOCALNRANKS") || has("PMI_SIZE") && !inSlurmStep(getenv):
		l = &launcher{name: "MPICH's mpirun", rank: number("PMI_RANK", "PMI_ID", "PMIX_RANK"), size: number("PMI_SIZE"),
			localRank: number("MPI_LOCALRANKID"), libraries: slices.Concat(mpich, standard)}
	case inSlurmStep(getenv):
		l = &launcher{name: srun, rank: number("SLURM_PROCID"), size: number("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"),
			localRank: number("SLURM_LOCALID"), libraries: slices.Concat(mpich, standard, openMPI)}
		if has("PMIX_RANK") {
			l.libraries = slices.Concat(openMPI, standard, mpich)
		}
	case has("PMIX_RANK"):
		l = &launcher{name: "a PMIx launcher", rank: number("PMIX_RANK"),
			libraries: slices.Concat(openMPI, standard, mpich)}
	case has("PMI_RANK"):
		l = &launcher{name: "a PMI launcher", rank: number("PMI_RANK"), libraries: slices.Concat(mpich, standard)}
	case has("RANK") && has("WORLD_SIZE"):
		l = torchrun()
	}
	return l, malformed
}

// inSlurmStep tells srun's tasks from the shells of sbatch and salloc, which see the job's task count too. Those
// shells have no step number, or one of the reserved ones just below 2^32.
func inSlurmStep(getenv func(string) string) bool {
	_, err := strconv.ParseUint(cmp.Or(getenv("SLURM_STEP_ID"), getenv("SLURM_STEPID")), 10, 31)
	return err == nil
}

func libraryNames(goos string) (openMPI, mpich, standard []string) {
	if goos == "darwin" {
		return []string{"libmpi.40.dylib", "/opt/homebrew/lib/libmpi.40.dylib"},
			[]string{"libmpi.12.dylib", "/opt/homebrew/lib/libmpi.12.dylib"},
			[]string{"libmpi_abi.1.dylib"}
	}
	return []string{"libmpi.so.40"},
		[]string{"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"},
		[]string{"libmpi_abi.so.1"}
}

// open loads the library that the user chose, or else the first that fits the launcher, and returns its name.
func (l *launcher) open(chosen string) (*mpi.Library, string, error) {
	candidates := []string{chosen}
	if chosen == "" {
		candidates = append(besideLauncher(l.libraries), l.libraries...)
	}
	var first error
	for _, name := range candidates {
		library, err := mpi.Open(name)
		if err == nil {
			return library, name, nil
		}
		first = cmp.Or(first, err)
	}
	switch {
	case errors.Is(first, mpi.ErrUnsupported):
		return nil, "", fmt.Errorf("started by %s, but %w; use --ranks without a launcher", l.name, first)
	case chosen != "":
		return nil, "", fmt.Errorf("cannot use %s: %w; set it to the path of the launcher's libmpi",
			libraryVariable, first)
	}
	return nil, "", fmt.Errorf("started by %s, but no MPI library loads (%w); "+
		"install the launcher's, or set %s to its path", l.name, first, libraryVariable)
}

// besideLauncher returns the libraries installed with the parent process, which is the launcher or its helper. That
// finds an MPI under conda or /opt, and keeps it from being paired with the system's library.
func besideLauncher(names []string) []string {
	parent, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", os.Getppid()))
	if err != nil {
		return nil
	}
	var paths []string
	for _, name := range names {
		path := filepath.Join(filepath.Dir(parent), "..", "lib", name)
		if _, err := os.Stat(path); err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}

// check makes sure that MPI joined the launcher's job. Another MPI's library would start a job of one in each process.
func (l *launcher) check(world mpi.World, library string) error {
	if world.Size == l.size || l.size == 0 && world.Rank == l.rank {
		return nil
	}
	remedy := "set " + libraryVariable + " to the library that came with the launcher"
	if l.name == srun {
		remedy = "pass srun --mpi=pmix (Open MPI) or --mpi=pmi2 (MPICH), or set " + libraryVariable
	}
	return fmt.Errorf("%s does not fit %s: the library finds %d processes in the job, instead of those that were started; %s",
		library, l.name, world.Size, remedy)
}

// refuse reports an error met before the ranks can talk. It may hold for this host only, so each host reports it once.
func (l *launcher) refuse(err error) error {
	if l.localRank == 0 {
		return err
	}
	return reportedElsewhere(printTime)
}
