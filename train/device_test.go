package train

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/internal/cluster/mpitest"
)

// Package selfcheck compares each way of training with the CPU's. These tests need PyTorch's results or this package's hooks.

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

func TestDeviceDecidesPrecisionAndRoom(t *testing.T) {
	run := onDevice(t).with(settings{
		"max_steps": 1, "overrides_of_model_config": settings{"num_hidden_layers": 1}, "reinit_weights": true,
	})
	volta := Options{alterDevice: func(d *device) { d.hasBFloat16 = false }}
	o := attemptWith(t, volta, run.with(settings{"bf16": "auto", "fsdp": []string{"full_shard", "offload"}}))
	if o.err != nil || o.forecast.Precision != "float32" || o.forecast.Device != run["device"] || o.forecast.Memory.Workspace == 0 {
		t.Errorf("got %+v, %v", o.forecast, o.err)
	}
	wantWords(t, o.remarks, "bf16: auto means float32", "state stays on the device")
	wantError(t, attemptWith(t, volta, run.with(settings{"bf16": true})).err, "bf16: the GPU has no bfloat16")
	wantError(t, attempt(t, 1, run.with(settings{"reproducible": true})).err, "reproducible: ", "device: cpu")

	lean := settings{"gradient_checkpointing": true, "optimizer": "sgd", "unfrozen_parameters": []string{"model.norm"}}
	small := Options{alterDevice: func(d *device) { d.memory, d.hasBFloat16 = 1<<10, false }} // so few remedies are compiled
	err := attemptWith(t, small, run.with(lean)).err
	if !errors.Is(err, ErrDoesNotFit) || !strings.Contains(err.Error(), "the GPUs' memory leaves it") {
		t.Errorf("on a small GPU: %v", err)
	}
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
