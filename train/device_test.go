package train

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/backend/xla"
	"github.com/shoal/shoal/internal/comm/mpitest"
	"github.com/shoal/shoal/internal/tooltest"
)

// onDevice returns the setting for the device under test. A machine with too few GPUs skips the test.
func onDevice(t *testing.T, ranks int) settings {
	t.Helper()
	d, err := xla.Open(tooltest.Device(), ranks)
	if err != nil {
		tooltest.Missing(t, err.Error())
	}
	if len(d.Units()) < ranks {
		t.Skipf("it takes %d GPUs", ranks)
	}
	return settings{"device": d.Name}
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
			o := succeed(t, golden.Settings.with(way).with(onDevice(t, 1)).with(settings{"base_model": filepath.Join(dir, "base")}))
			compareLog(t, entries(t, o.dir), golden.Log)
			compareUpdates(t, o.dir, dir)
		})
	}
}

func TestDeviceTrainsAsTheCPU(t *testing.T) {
	lora := settings{"adapter": "lora", "lora_target_linear": true, "lora_dropout": 0.1}
	rows := settings{
		"unfrozen_parameters": []string{"^model.embed_tokens.weight$[3:20]", "^lm_head.weight$[:9]", "model.layers.1.mlp"},
	}
	dropout := settings{"gradient_accumulation_steps": 2, "overrides_of_model_config": settings{"attention_dropout": 0.2}}
	for name, c := range map[string]struct {
		ranks   int
		changes settings
	}{
		"qlora":             {1, lora.with(settings{"adapter": "qlora", "load_in_4bit": true})},
		"lora, zero 1":      {2, lora.with(zero(1))},
		"zero 2, dropout":   {2, zero(2).with(dropout)},
		"some rows, zero 3": {3, rows.with(zero(3))},
		"fsdp by tp":        {4, fsdpByTP()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run := steady(c.changes.with(settings{"max_steps": 3}))
			got := succeedOn(t, c.ranks, run.with(onDevice(t, c.ranks)))
			wantSameTraining(t, got.dir, succeedOn(t, c.ranks, run.with(settings{"device": "cpu"})).dir)
		})
	}
}

// Rounding is coarse here, and some of it falls the other way, so only the losses are compared.
func TestDeviceRunsTheLeanOptimizers(t *testing.T) {
	t.Parallel()
	run := eightBitAdamW().with(pureBF16()).with(settings{"max_steps": 4, "micro_batch_size": 4})
	got, want := succeed(t, run.with(onDevice(t, 1))).logs, succeed(t, run).logs
	for i := range want {
		wantNear(t, "the loss", got[i].Loss, want[i].Loss, 1e-2)
	}
}

func TestDeviceAndCPUResumeEachOther(t *testing.T) {
	t.Parallel()
	device, cpu := onDevice(t, 1), settings{"device": "cpu"}
	for _, order := range [][2]settings{{device, cpu}, {cpu, device}} {
		run := resumable(t, settings{"max_steps": 4, "optimizer": "adamw_torch", "learning_rate": 1e-3})
		want := succeed(t, elsewhere(t, run).with(cpu)).dir
		stopAfter(t, 2, 1, run.with(order[0]))
		wantSameTraining(t, succeed(t, run.with(order[1])).dir, want)
	}
}

func TestDeviceEvaluatesAndGenerates(t *testing.T) {
	t.Parallel()
	device := onDevice(t, 1)["device"].(string)
	cfg := teach(t, settings{"bf16": true, "device": "cpu"})
	cfg.settings.Device = device
	g := generator(t, cfg, GeneratorOptions{ContextLength: 32})
	for question, want := range lessons {
		if got := must(g.Generate(t.Context(), Request{Messages: ask(question)})); got.Text != want {
			t.Errorf("%s got %q, want %q", question, got.Text, want)
		}
	}
	if c := must(Evaluate(t.Context(), cfg, Options{}, EvaluateOptions{}))[0]; c.Tuned.Accuracy != 1 || c.Base.Accuracy > 0.5 {
		t.Errorf("the scores are %+v and %+v", c.Base, c.Tuned)
	}
}

func TestDeviceDecidesPrecisionAndRoom(t *testing.T) {
	run := onDevice(t, 1).with(settings{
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
