package train

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/internal/cluster/mpitest"
)

// Package selfcheck compares each way of training with the CPU's. These tests need PyTorch's results, or a plan.

// onDevice returns the setting for the device under test.
func onDevice(t *testing.T) settings {
	t.Helper()
	d, err := engine.OpenDevice(tooltest.Device(), 1)
	if err != nil {
		tooltest.Missing(t, err.Error())
	}
	return settings{"device": d.String()}
}

func TestDeviceFollowsPyTorch(t *testing.T) {
	for family, way := range map[string]settings{
		"llama": {"micro_batch_size": 2, "gradient_checkpointing": true}, "gpt2": {"micro_batch_size": 4},
	} {
		t.Run(family, func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join("testdata", family)
			golden := readJSON[struct {
				Settings settings
				Log      []map[string]float64
			}](t, dir, "golden.json")
			o := succeed(t, golden.Settings.with(way).with(onDevice(t)).with(settings{"base_model": filepath.Join(dir, "base")}))
			compareLog(t, entries(t, o.dir), golden.Log)
			compareUpdates(t, o.dir, dir)
		})
	}
}

func TestDeviceSaysWhatItCannotDo(t *testing.T) {
	run := onDevice(t).with(settings{"overrides_of_model_config": settings{"num_hidden_layers": 1}})
	var warnings string
	options := Options{Callbacks: Callbacks{Warning: func(message string) { warnings += message }}}
	f := must(Plan(t.Context(), configure(t, run.with(settings{"fsdp": []string{"full_shard", "offload"}})), options))
	if f.Device != run["device"] || f.Memory.Workspace == 0 {
		t.Errorf("got %+v", f)
	}
	wantWords(t, warnings, "state stays on the device")
	wantError(t, attempt(t, 1, run.with(settings{"reproducible": true})).err, "reproducible: ", "device: cpu")
}

func TestGPUsAreRefusedUnderMPI(t *testing.T) {
	output, err := execute(t, mpitest.MPICH.Command(t, 2, rankProgram(t, settings{"device": "cuda"})...))
	if err == nil || strings.Count(output, "not across hosts") != 1 {
		t.Errorf("got %v:\n%s", err, output)
	}
}

func TestATargetCannotBeTrainedOn(t *testing.T) {
	wantError(t, attemptWith(t, Options{Target: "h100"}, nil).err, "can only be planned for")
}

func TestDeviceIsGivenTF32(t *testing.T) {
	run := onDevice(t).with(settings{"overrides_of_model_config": settings{"num_hidden_layers": 1}})
	for setting, wantsAllBits := range map[any]bool{false: true, "auto": false} {
		folder := t.TempDir()
		t.Setenv("SHOAL_XLA_DUMP", folder)
		must(Plan(t.Context(), configure(t, run.with(settings{"tf32": setting})), Options{}))
		module := string(must(os.ReadFile(must(filepath.Glob(filepath.Join(folder, "*")))[0])))
		if strings.Contains(module, "HIGHEST") != wantsAllBits {
			t.Errorf("tf32: %v is not honoured", setting)
		}
	}
}
