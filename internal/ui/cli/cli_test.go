package cli

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/shoal/shoal/internal/cluster/mpitest"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"shoal":      func() { os.Exit(Main(os.Args[1:], os.Stdout, os.Stderr)) },
		"slow-saver": saveSlowly,
	})
}

// saveSlowly takes signals as the verb in its argument does, but its save lasts until its input ends.
func saveSlowly() {
	ctx := untilSignal(os.Args[1] == trainVerb)
	fmt.Println("ready")
	<-ctx.Done()
	fmt.Println("saving after", signalOf(ctx))
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(exitInterrupted)
}

// Each script in testdata/script is a series of commands, with no way to the Hub.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 filepath.Join("testdata", "script"),
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("HF_HOME", filepath.Join(env.WorkDir, "hf"))
			env.Setenv("XDG_CACHE_HOME", filepath.Join(env.WorkDir, "cache"))
			env.Setenv("HF_HUB_OFFLINE", "1")
			env.Setenv("CUDA_VISIBLE_DEVICES", "") // so that device: auto means the CPU
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"await": await},
	})
}

func TestMistakesArePrintedOnceUnderMPI(t *testing.T) {
	config := filepath.Join(t.TempDir(), "typo.yml")
	if err := os.WriteFile(config, []byte("learning_rte: 1\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	for mistake, flags := range map[string][]string{"learning_rte": nil, "--no-such-flag": {"--no-such-flag"}} {
		line := mpitest.MPICH.Command(t, 3, append([]string{"shoal", "train", config}, flags...)...)
		output, err := exec.CommandContext(t.Context(), line[0], line[1:]...).CombinedOutput()
		if text := string(output); err == nil || strings.Count(text, "error:") != 1 || !strings.Contains(text, mistake) {
			t.Errorf("%v; want one error about %s:\n%s", err, mistake, output)
		}
	}
}

// await waits until a background command has written to the named file.
func await(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if info, err := os.Stat(ts.MkAbs(args[0])); err == nil && info.Size() > 0 {
			return
		}
	}
	ts.Fatalf("nothing was written to %s", args[0])
}

func TestCompleteSwitches(t *testing.T) {
	for line, want := range map[string]string{
		"train c.yml --bf16":                           "train c.yml --bf16=true",
		"train c.yml --bf16 false":                     "train c.yml --bf16 false",
		"train --gradient_checkpointing c.yml":         "train --gradient_checkpointing=true c.yml",
		"train c.yml --reinit-weights --max-steps 3":   "train c.yml --reinit-weights=true --max-steps 3",
		"train c.yml --max-grad-norm -1 --compile=off": "train c.yml --max-grad-norm -1 --compile=off",
		"train c.yml --max-steps":                      "train c.yml --max-steps",
	} {
		if got := completeSwitches(strings.Fields(line)); !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s became %q", line, got)
		}
	}
}
