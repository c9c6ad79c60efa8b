package comm

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
)

// environment makes a Getenv of settings such as "A=1 B=2".
func environment(settings string) func(string) string {
	return func(name string) string {
		for setting := range strings.FieldsSeq(settings) {
			if value, ok := strings.CutPrefix(setting, name+"="); ok {
				return value
			}
		}
		return ""
	}
}

func TestDetectLauncher(t *testing.T) {
	const step = "SLURM_STEP_ID=0 SLURM_PROCID=2 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=4 "
	openMPI, mpich, _ := libraryNames(runtime.GOOS)
	for settings, want := range map[string]string{
		"":                              "none",
		"RANK=3":                        "none",
		"SLURM_NTASKS=8 SLURM_PROCID=0": "none",
		"SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_STEP_ID=4294967290": "none",

		"OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_RANK=1 PMIX_RANK=1": "Open MPI's mpirun 1/3 " + openMPI[0],
		step + "OMPI_COMM_WORLD_SIZE=16 OMPI_COMM_WORLD_RANK=9":     "Open MPI's mpirun 9/16 " + openMPI[0],
		"PMI_SIZE=3 PMI_RANK=1 RANK=0 WORLD_SIZE=3":                 "MPICH's mpirun 1/3 " + mpich[0],
		step + "PMI_SIZE=16 PMI_RANK=9 MPI_LOCALNRANKS=4":           "MPICH's mpirun 9/16 " + mpich[0],

		step + "PMI_SIZE=4 PMI_RANK=2": "srun 2/4 " + mpich[0],
		step + "PMIX_RANK=2":           "srun 2/4 " + openMPI[0],
		"PMIX_RANK=5":                  "a PMIx launcher 5/0 " + openMPI[0],
		"PMI_RANK=5":                   "a PMI launcher 5/0 " + mpich[0],

		"MV2_COMM_WORLD_SIZE=4 MV2_COMM_WORLD_RANK=3":           "MVAPICH's mpirun_rsh 3/4 " + mpich[0],
		step + "MVP_COMM_WORLD_SIZE=16 MVP_COMM_WORLD_RANK=9":   "MVAPICH's mpirun_rsh 9/16 " + mpich[0],
		"JSM_NAMESPACE_SIZE=6 JSM_NAMESPACE_RANK=5 PMIX_RANK=5": "jsrun 5/6 " + openMPI[0],
		step + "FLUX_JOB_SIZE=8 FLUX_TASK_RANK=7":               "Flux 7/8 " + mpich[0],
		"FLUX_JOB_SIZE=8 FLUX_TASK_RANK=7 PMIX_RANK=7":          "Flux 7/8 " + openMPI[0],
		"PALS_RANKID=5 PMIX_RANK=5":                             "Cray's PALS 5/0 " + mpich[0],
		"PALS_RANKID=5 PMI_RANK=5 PMI_SIZE=8":                   "Cray's PALS 5/8 " + mpich[0],
		"ALPS_APP_PE=3":                                         "Cray's aprun 3/0 " + mpich[0],
		step + "PMI_SIZE=16 PMI_RANK=9":                         "MPICH's mpirun 9/16 " + mpich[0],
		"HOROVOD_SIZE=2 HOROVOD_RANK=1":                         "horovodrun 1/2 ",
		"MP_PROCS=2 MP_CHILD=1":                                 "IBM's poe 1/2 ",

		"WORLD_SIZE=8 MP_PROCS=8 FLUX_URI=x PBS_NODEFILE=x LSB_DJOB_NUMPROC=8 MV2_USE_CUDA=0": "none",
		step + "RANK=2 LOCAL_RANK=0 WORLD_SIZE=4":                                             "srun 2/4 " + mpich[0],
		step + "RANK=0 WORLD_SIZE=32":                                                         "srun 2/4 " + mpich[0],
		step + "RANK=7 LOCAL_RANK=3 WORLD_SIZE=32":                                            "torchrun 7/32 ",
		"SLURM_STEP_ID=0 SLURM_NTASKS=1 RANK=1 LOCAL_RANK=1 WORLD_SIZE=2":                     "torchrun 1/2 ",

		"RANK=1 WORLD_SIZE=2":                               "torchrun 1/2 ",
		step + "TORCHELASTIC_RUN_ID=x RANK=7 WORLD_SIZE=32": "torchrun 7/32 ",
	} {
		l, err := detectLauncher(environment(settings))
		got := "none"
		if l != nil {
			got = fmt.Sprintf("%s %d/%d %s", l.name, l.rank, l.size, append(l.libraries, "")[0])
		}
		if err != nil || got != want {
			t.Errorf("%s: got %q, %v, want %q", settings, got, err, want)
		}
	}
}

func TestLaunchRefusesToRunCopiesAlone(t *testing.T) {
	for _, c := range []struct {
		settings string
		ranks    int
		want     string
	}{
		{"RANK=0 WORLD_SIZE=2", 0, "use mpirun or srun"},
		{"RANK=1 LOCAL_RANK=1 WORLD_SIZE=2", 0, ErrReportedElsewhere.Error()},
		{"PMI_RANK=0 PMI_SIZE=2", 2, "--ranks 2 cannot be used under MPICH's mpirun"},
		{"HOROVOD_RANK=0 HOROVOD_SIZE=2", 0, "if this is the only process, unset HOROVOD_RANK"},
		{"MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2 SHOAL_MPI_LIBRARY=none", 0, "MPI"},
		{"ALPS_APP_PE=1", 2, "--ranks 2 cannot be used under Cray's aprun"},
		{"PALS_RANKID=0 PALS_LOCAL_SIZE=2", 2, "--ranks 2 cannot be used under Cray's PALS"},
		{"PALS_RANKID=1 PALS_LOCAL_RANKID=1", 2, "--ranks 2 cannot be used under Cray's PALS"},
		{"PMI_RANK=0 PMI_SIZE=two", 0, `PMI_SIZE is "two"`},
		{"", -1, "cannot run -1 ranks"},
	} {
		err := Launch(t.Context(), Options{Ranks: c.ranks, Getenv: environment(c.settings)},
			func(context.Context, *Rank) error { return errors.New("it ran") })
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", c.settings, err, c.want)
		}
	}
}

func TestALauncherOfOneProcessNeedsNoLibrary(t *testing.T) {
	for _, settings := range []string{
		"PMI_RANK=0 PMI_SIZE=1", "RANK=0 LOCAL_RANK=-1 WORLD_SIZE=1", "SLURM_STEP_ID=0 SLURM_NTASKS=1",
		"MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=1", "FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1",
		"ALPS_APP_PE=0", "PALS_RANKID=0 PALS_LOCAL_SIZE=1 PMIX_RANK=0",
	} {
		err := Launch(t.Context(), Options{Ranks: 2, Getenv: environment(settings + " SHOAL_MPI_LIBRARY=none")},
			func(_ context.Context, r *Rank) error { return errors.New(place(r)) })
		if want := "0/2 local 0/2 in-process true"; fmt.Sprint(err) != want {
			t.Errorf("%s: got %v, want %s", settings, err, want)
		}
	}
}
