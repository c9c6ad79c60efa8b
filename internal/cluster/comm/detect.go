package comm

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// A launcherKind lists the variables that a kind of launcher sets in each process. A field may name several, of which
// the first that is set counts.
type launcherKind struct {
	name                             string
	started                          bool // this process is in one of its jobs
	rank, size, localRank, localSize string
	libraries                        []string
}

// launcherKinds returns the launchers that shoal knows. They nest, as when mpirun starts its helpers with srun, so the
// innermost come first.
func launcherKinds(env *variables) []launcherKind {
	openMPI, mpich, standard := libraryNames(runtime.GOOS)
	openMPIs, mpichs := slices.Concat(openMPI, standard), slices.Concat(mpich, standard)
	either := slices.Concat(mpichs, openMPI)
	if env.has("PMIX_RANK") {
		either = slices.Concat(openMPIs, mpich)
	}
	const pmiRank, slurmSize = "PMI_RANK PMI_ID PMIX_RANK", "SLURM_STEP_NUM_TASKS SLURM_NTASKS"
	hydra := func(started bool) launcherKind {
		return launcherKind{"MPICH's mpirun", started,
			pmiRank, "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", mpichs}
	}
	world := func(name, prefix string, libraries []string) launcherKind {
		return launcherKind{name, env.has(prefix+"SIZE") || env.has(prefix+"RANK"),
			prefix + "RANK", prefix + "SIZE", prefix + "LOCAL_RANK", prefix + "LOCAL_SIZE", libraries}
	}
	return []launcherKind{
		torchrun(env.has("TORCHELASTIC_RUN_ID") && env.number("WORLD_SIZE") > 1),
		world("Open MPI's mpirun", "OMPI_COMM_WORLD_", openMPIs),
		hydra(env.has("MPI_LOCALNRANKS")),
		world("MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_", mpichs),
		world("MVAPICH's mpirun_rsh", "MVP_COMM_WORLD_", mpichs),
		world("horovodrun", "HOROVOD_", nil),
		world("jsrun", "JSM_NAMESPACE_", openMPIs),
		{"Flux", env.has("FLUX_TASK_RANK"), "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID", "", either},
		{"Cray's PALS", env.has("PALS_RANKID"),
			"PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", slices.Concat(mpichs, openMPI)},
		{"Cray's aprun", env.has("ALPS_APP_PE"), "ALPS_APP_PE", "PMI_SIZE", "", "", mpichs},
		hydra(env.has("PMI_SIZE") && (!inSlurmStep(env) || env.number("PMI_SIZE") != env.number(slurmSize))),
		{srun, inSlurmStep(env), "SLURM_PROCID", slurmSize, "SLURM_LOCALID", "", either},
		{"IBM's poe", env.has("MP_CHILD"), "MP_CHILD", "MP_PROCS", "", "", nil},
		{"a PMIx launcher", env.has("PMIX_RANK"), "PMIX_RANK", "", "", "", either},
		{"a PMI launcher", env.has("PMI_RANK"), pmiRank, "", "", "", mpichs},
		torchrun(env.has("RANK") && env.has("WORLD_SIZE")),
	}
}

// torchrun stands for accelerate, deepspeed and all others that set PyTorch's variables.
func torchrun(started bool) launcherKind {
	return launcherKind{"torchrun", started, "RANK", "WORLD_SIZE", "LOCAL_RANK", "", nil}
}

// detectLauncher returns nil if no launcher started this process.
func detectLauncher(getenv func(string) string) (*launcher, error) {
	env := &variables{getenv: getenv}
	kinds := launcherKinds(env)
	i := slices.IndexFunc(kinds, func(k launcherKind) bool { return k.started })
	if i < 0 {
		return nil, env.malformed
	}
	l := kinds[i].read(env)
	if l.name == srun && inSlurmTerminal(env) {
		l.size = 1
	}
	// Scripts often copy a launcher's numbers into PyTorch's variables. A larger job than that has a launcher of its own.
	if l.size > 0 && env.has("RANK") && env.has("LOCAL_RANK") && env.number("WORLD_SIZE") > l.size {
		l = torchrun(true).read(env)
	}
	if l.size == 1 { // the other variables do not matter, and some scripts set them to -1
		return l, nil
	}
	return l, env.malformed
}

func (k launcherKind) read(env *variables) *launcher {
	return &launcher{
		name: k.name, libraries: k.libraries, rankVariable: env.first(k.rank),
		rank: env.number(k.rank), size: env.number(k.size),
		localRank: env.number(k.localRank), localSize: env.number(k.localSize),
	}
}

// inSlurmStep tells srun's tasks from the shells of sbatch and salloc, which see the job's task count too. Those
// shells have no step number, or one of the reserved ones just below 2^32.
func inSlurmStep(env *variables) bool {
	_, err := strconv.ParseUint(cmp.Or(env.getenv("SLURM_STEP_ID"), env.getenv("SLURM_STEPID")), 10, 31)
	return err == nil
}

// inSlurmTerminal reports whether the task is the shell of `srun --pty bash`. That step may have many tasks, but a
// command that is typed there runs once. Such a shell has no arguments other than flags.
func inSlurmTerminal(env *variables) bool {
	if !env.has("SLURM_PTY_PORT") {
		return false
	}
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", env.number("SLURM_TASK_PID")))
	words := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
	isOperand := func(word string) bool { return !strings.HasPrefix(word, "-") }
	return err == nil && strings.HasSuffix(words[0], "sh") && !slices.ContainsFunc(words[1:], isOperand)
}

// variables reads the environment, and remembers a number that was malformed.
type variables struct {
	getenv    func(string) string
	malformed error
}

func (v *variables) has(name string) bool { return v.getenv(name) != "" }

// first returns the first of some names, separated by spaces, that is set.
func (v *variables) first(names string) string {
	for name := range strings.FieldsSeq(names) {
		if v.has(name) {
			return name
		}
	}
	return ""
}

// number returns the value of the first of names that is set, or zero.
func (v *variables) number(names string) int {
	name := v.first(names)
	if name == "" {
		return 0
	}
	n, err := strconv.ParseUint(v.getenv(name), 10, 31)
	if err != nil {
		v.malformed = fmt.Errorf("%s is %q, which is not a rank or a count; correct it or unset it", name, v.getenv(name))
	}
	return int(n)
}
