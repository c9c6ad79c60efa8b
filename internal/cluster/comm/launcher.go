package comm

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/shoal/shoal/internal/cluster/mpi"
)

const (
	libraryVariable = "SHOAL_MPI_LIBRARY"
	srun            = "srun"
)

var errNoLibrary = errors.New("no MPI library loads")

// launcher is what the environment tells of the program that started this process.
type launcher struct {
	name         string
	libraries    []string // those that can join its jobs, best first; none if MPI cannot
	rankVariable string
	rank         int
	size         int // zero if only MPI can tell
	localRank    int // zero if unknown
	localSize    int // zero if unknown
}

// leastSize is the number of processes that the job is known to have. It is 1 in the first process of a launcher that
// gives no size, although there may be others.
func (l *launcher) leastSize() int { return cmp.Or(l.size, max(l.rank+1, l.localSize)) }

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
		return nil, "", fmt.Errorf("started by %s, but %w (%w); use --ranks without a launcher",
			l.name, errNoLibrary, first)
	case chosen != "":
		return nil, "", fmt.Errorf("cannot use %s: %w; set it to the path of the launcher's libmpi",
			libraryVariable, first)
	}
	return nil, "", fmt.Errorf("started by %s, but %w (%w); install the launcher's, or set %s to its path",
		l.name, errNoLibrary, first, libraryVariable)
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
	if world.Size == l.size || l.size == 0 && world.Size >= l.leastSize() {
		return nil
	}
	remedy := "set " + libraryVariable + " to the library that came with the launcher"
	if l.name == srun {
		remedy = "pass srun --mpi=pmix (Open MPI) or --mpi=pmi2 (MPICH), or set " + libraryVariable
	}
	started := strconv.Itoa(l.leastSize())
	if l.size == 0 {
		started += " or more"
	}
	return fmt.Errorf("%s does not fit %s: the launcher started %s processes, but the library finds %d in the job; %s",
		library, l.name, started, world.Size, remedy)
}

// refuse reports an error met before the ranks can talk. It may hold for this host only, so each host reports it once.
func (l *launcher) refuse(err error) error {
	if l.localRank == 0 || l.size == 0 && l.localSize == 0 { // the host's first process may believe that it is alone
		return err
	}
	return reportedElsewhere(printTime)
}
