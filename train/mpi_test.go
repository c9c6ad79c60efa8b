package train

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/cluster/mpitest"
	"github.com/shoal/shoal/tensor"
)

const asRank = "-as-rank"

// TestMain lets the test binary be the program that mpirun starts.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != asRank {
		os.Exit(runWithOwnCache(m))
	}
	_, err := Run(context.Background(), must(LoadConfig(os.Args[2], nil)), Options{Callbacks: Callbacks{
		Finish: func(Summary) { fmt.Println("finished") },
	}})
	if err == nil {
		return
	}
	if !errors.Is(err, ErrReportedElsewhere) {
		fmt.Println("error:", err)
	}
	os.Exit(1)
}

// rankProgram returns the command line of a rank that trains with these settings.
func rankProgram(t *testing.T, changes settings) []string {
	return []string{must(os.Executable()), asRank, writeConfig(t, changes)}
}

func execute(t *testing.T, line []string) (string, error) {
	output, err := exec.CommandContext(t.Context(), line[0], line[1:]...).CombinedOutput()
	return string(output), err
}

func TestMPITrainsAsOneRank(t *testing.T) {
	run := steady(settings{"val_set_size": 3, "micro_batch_size": 2})
	want := succeed(t, run.with(settings{"gradient_accumulation_steps": 2})).dir
	compare := func(t *testing.T, layout settings, launch func(program []string) []string) {
		t.Parallel()
		dir := t.TempDir()
		output, err := execute(t, launch(rankProgram(t, run.with(layout).with(settings{"output_dir": dir}))))
		if err != nil || strings.Count(output, "finished") != 1 {
			t.Fatalf("%v; want one rank to report:\n%s", err, output)
		}
		wantSameTraining(t, dir, want)
	}
	for _, mpi := range mpitest.All() {
		t.Run(string(mpi), func(t *testing.T) {
			compare(t, fsdpByTP(), func(program []string) []string { return mpi.Command(t, 4, program...) })
		})
		t.Run(string(mpi)+" on two hosts", func(t *testing.T) {
			compare(t, zero(3), func(program []string) []string { return mpi.TwoHosts(t, program...) })
		})
	}
}

// A replica is what one rank finds in its working folder.
type replica struct {
	changes  settings
	rows     []settings
	model    settings // merged into config.json
	dtype    tensor.DType
	appended string // to the binary
}

// command makes the folder, and returns the arguments by which MPICH's mpirun starts a rank there.
func (r replica) command(t *testing.T) []string {
	dir := alterModel(t, r.dtype, func(map[string]*tensor.Tensor) {})
	model := writeJSON(t, "config.json", readJSON[settings](t, dir, "config.json").with(r.model))
	check(t, copyFile(dir, filepath.Dir(model), "config.json"))
	check(t, copyFile(dir, filepath.Dir(writeJSON(t, "rows.jsonl", r.rows...)), "rows.jsonl"))
	program := rankProgram(t, settings{"save_strategy": "no"}.with(r.changes).with(settings{
		"base_model": ".", "datasets": []settings{{"path": "rows.jsonl"}}, "output_dir": "out",
	}))
	if r.appended != "" {
		binary := append(must(os.ReadFile(program[0])), r.appended...)
		program[0] = filepath.Join(dir, "binary")
		check(t, os.WriteFile(program[0], binary, 0o700))
	}
	return append([]string{"-wdir", dir}, program...)
}

func TestRanksThatDifferAreRefused(t *testing.T) {
	for difference, alter := range map[string]func(*replica){
		"the config's learning_rate: rank 0 has 0.01, but rank 1 has 0.02": func(r *replica) {
			r.changes = settings{"learning_rate": 0.02}
		},
		"the binary":              func(r *replica) { r.appended = "another build" },
		"the training data":       func(r *replica) { r.rows = []settings{row(5, 2), row(7, 4)} },
		"the model's config.json": func(r *replica) { r.model = settings{"rms_norm_eps": 0.1} },
		"the model's weights":     func(r *replica) { r.dtype = tensor.BFloat16 },
	} {
		// Not in parallel: a process that another test forks would hold the new binary open for writing.
		t.Run(difference, func(t *testing.T) {
			first := replica{changes: settings{}, rows: []settings{row(5, 2), row(7, 3)}, dtype: tensor.Float32}
			second := first
			alter(&second)
			program := slices.Concat(first.command(t), []string{":", "-n", "1"}, second.command(t))
			output, err := execute(t, mpitest.MPICH.Command(t, 1, program...))
			if err == nil || strings.Count(output, "error:") != 1 {
				t.Fatalf("%v; want one error:\n%s", err, output)
			}
			wantWords(t, output, "the ranks differ in "+difference, "rank 1")
		})
	}
}
