package config

import (
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"
)

// minimal has three lines, so a test's own settings start at line 4.
const minimal = `base_model: org/model
learning_rate: 1e-4
datasets: [{path: rows.jsonl}]
`

// files maps paths to their text.
type files map[string]string

func (f files) read(path string) ([]byte, error) {
	text, ok := f[path]
	if !ok {
		return nil, fs.ErrNotExist
	}
	return []byte(text), nil
}

// load reads c.yml from f.
func (f files) load(overrides map[string]string) (*Config, error) {
	return decode("c.yml", []byte(f["c.yml"]), overrides, f.read)
}

func parse(text string, overrides map[string]string) (*Config, error) {
	return files{"c.yml": text}.load(overrides)
}

func mustParse(t *testing.T, text string, overrides map[string]string) *Config {
	t.Helper()
	c, err := parse(text, overrides)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// settings strips c of what depends on how it was written.
func settings(c *Config) Config {
	s := *c
	s.file, s.folder, s.places, s.given, s.flags = "", "", nil, nil, nil
	s.Notices, s.Warnings, s.OffloadNotices = nil, nil, nil
	return s
}

func defaults() Config {
	return Config{
		BaseModel: "org/model", OutputDir: "./model-out", Datasets: []Dataset{{Path: "rows.jsonl"}},
		ExcessLengthStrategy: Drop, SequenceLen: 512, ShuffleMergedDatasets: true, Seed: 42,
		MicroBatchSize: 1, GradientAccumulationSteps: 1, BatchSize: 1, EvalBatchSize: 1, NumEpochs: 1,
		Optimizer: AdamW, LearningRate: 1e-4, AdamBeta1: 0.9, AdamBeta2: 0.999, AdamEpsilon: 1e-8, MaxGradNorm: 1,
		LRScheduler: Cosine, Device: AutoDevice, GPUMemoryFraction: 0.9,
		BF16: true, BF16IsAuto: true, MasterWeights: true, LoRA: LoRAOptions{Rank: 8, Alpha: 8},
		SaveTotalLimit: 4, LossWatchdogPatience: 3, Compile: true, DDPTimeout: 1800,
		Answering: Answering{Rows: 100}, RewardTimeout: 600,
		Objective: Objective{
			Beta: 0.1, ORPOAlpha: 0.1, SimPOGamma: 0.5, CPOAlpha: 1, DesirableWeight: 1, UndesirableWeight: 1,
			Distillation: Distillation{Alpha: 1, Temperature: 1},
		},
	}
}

func TestValues(t *testing.T) {
	unchanged := func(*Config) {}
	batch := func(c *Config) {
		c.MicroBatchSize, c.GradientAccumulationSteps, c.BatchSize, c.EvalBatchSize = 2, 3, 6, 2
	}
	sgd := func(c *Config) { c.Optimizer, c.OptimArgs = SGD, OptimArgs{Momentum: 0.9, Nesterov: true} }
	for text, change := range map[string]func(*Config){
		"":                                   unchanged,
		"seed:\nbf16: ~\nsequence_len: null": unchanged,
		"max_steps: -1":                      unchanged,
		"optimizer: paged_adamw_32bit":       unchanged,
		"bf16: false\nfp16: true":            func(c *Config) { c.BF16IsAuto = false },
		"bf16: false\nbfloat16: true":        func(c *Config) { c.BF16IsAuto = false },
		"base_model_config: org/model":       unchanged,
		"weight_decay: 1e-5":                 func(c *Config) { c.WeightDecay = 1e-5 },
		"weight_decay: 1.0e-05":              func(c *Config) { c.WeightDecay = 1e-5 },
		"weight_decay: '1e-5' # quoted":      func(c *Config) { c.WeightDecay = 1e-5 },
		"weight_decay: !!float 1e-5":         func(c *Config) { c.WeightDecay = 1e-5 },
		"max_steps: 2e8":                     func(c *Config) { c.MaxSteps = 2e8 },
		"max_steps: 10_000":                  func(c *Config) { c.MaxSteps = 10000 },
		"num_epochs: .5":                     func(c *Config) { c.NumEpochs = 0.5 },
		"output_dir: 007":                    func(c *Config) { c.OutputDir = "007" },
		"output_dir: >\n  out\n":             func(c *Config) { c.OutputDir = "out" },
		"model_revision: 1234e56":            func(c *Config) { c.Revision = "1234e56" },
		"compile: Off\nreinit_weights: yes":  func(c *Config) { c.Compile, c.ReinitWeights = false, true },
		"eval_strategy: no":                  func(c *Config) { c.EvalStrategy = Never },
		"max_grad_norm: -1":                  func(c *Config) { c.MaxGradNorm = 0 },
		"bf16: false":                        func(c *Config) { c.BF16, c.BF16IsAuto = false, false },
		"float32: true":                      func(c *Config) { c.BF16, c.BF16IsAuto = false, false },
		"gradient_checkpointing: offload":    func(c *Config) { c.GradientCheckpointing = true },
		"excess_length_strategy: truncate":   func(c *Config) { c.ExcessLengthStrategy = Truncate },

		"micro_batch_size: 2\ngradient_accumulation_steps: 3":                batch,
		"micro_batch_size: 2\nbatch_size: 6":                                 batch,
		"batch_size: 6\ngradient_accumulation_steps: 3":                      batch,
		"batch_size: 6\nmicro_batch_size: 2\ngradient_accumulation_steps: 3": batch,
		"optimizer: sgd\noptim_args: {momentum: 0.9, nesterov: true}":        sgd,
		"optimizer: SGD\noptim_args: momentum=0.9, nesterov=True":            sgd,

		"seed: &n 7\nsequence_len: *n": func(c *Config) { c.Seed, c.SequenceLen = 7, 7 },
		"a: &a {seed: 1, max_steps: 2}\nb: &b {max_steps: 3, sequence_len: 4}\n<<: [*a, *b]\nseed: 5": func(c *Config) {
			c.Seed, c.MaxSteps, c.SequenceLen = 5, 2, 4
		},
	} {
		t.Run(text, func(t *testing.T) {
			want := defaults()
			change(&want)
			if got := settings(mustParse(t, minimal+text, nil)); !reflect.DeepEqual(got, want) {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}
		})
	}
}

func TestModelOverridesAreJSON(t *testing.T) {
	c := mustParse(t, minimal+`model_config:
  {a: 2e8, b: 1e-5, c: 10.0, d: "7", e: no, f: null, g: {h: [1, silu]}, i: !!str 8}`, nil)
	got, err := json.Marshal(c.ModelOverrides, json.Deterministic(true))
	const want = `{"a":200000000,"b":1e-05,"c":10.0,"d":"7","e":false,"f":null,"g":{"h":[1,"silu"]},"i":"8"}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestNoticesAndWarnings(t *testing.T) {
	c := mustParse(t, minimal+`sdp_attention: true
wandb_project: p
wandb_name: n
hub_model_id: m
hub_strategy: end
fp16: true
plugins: [axolotl.integrations.liger.LigerPlugin]
special_tokens: {pad_token: <pad>, eos_token: }
optimizer: sgd
adam_epsilon: 1e-6
`, nil)
	notices := []string{
		"c.yml:9: fp16: shoal uses bf16 instead of float16, so the loss needs no scaling",
		"c.yml: ignoring settings that have no effect on this run: sdp_attention, LigerPlugin, adam_epsilon",
	}
	warnings := []string{
		"c.yml:5: wandb_project, wandb_name: shoal does not support this logger; the metrics go to metrics.jsonl in output_dir",
		"c.yml:7: hub_model_id, hub_strategy: shoal uploads nothing to the Hub; the results stay in output_dir",
	}
	if !reflect.DeepEqual(c.Notices, notices) || !reflect.DeepEqual(c.Warnings, warnings) {
		t.Errorf("notices %q\nwarnings %q", c.Notices, c.Warnings)
	}
}

func TestSwitchedOffFeaturesPassQuietly(t *testing.T) {
	c := mustParse(t, minimal+`adapter: None
load_in_4bit: false
deepspeed: ""
dataset_prepared_path: ""
fsdp: []
fsdp_config: {}
neftune_noise_alpha: 0.0
tensor_parallel_size: 1
chat_template: tokenizer_default
master_weights: true
save_strategy: "no"
wandb_project:
`, nil)
	if len(c.Notices)+len(c.Warnings) > 0 {
		t.Errorf("notices %q, warnings %q", c.Notices, c.Warnings)
	}
}

func TestOverrides(t *testing.T) {
	c := mustParse(t, minimal+"warmup_ratio: 0.1\nadapter: lora\nmodel_revision: a\nseed: oops", map[string]string{
		"learning-rate": "1e-5", "warmup_steps": "3", "adapter": "", "revision-of-model": "b", "seed": "null",
		"output-dir": "runs: #1", "datasets": "[{path: d.json, type: alpaca}]",
	})
	want := defaults()
	want.LearningRate, want.WarmupSteps, want.Revision, want.OutputDir = 1e-5, 3, "b", "runs: #1"
	want.Datasets = []Dataset{{Path: "d.json", Type: Alpaca}}
	if got := settings(c); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestErrorfNamesTheSource(t *testing.T) {
	c := mustParse(t, minimal+"sequence_len: 8\nseed:", map[string]string{"max-steps": "3"})
	for key, want := range map[string]string{
		"sequence_len":     "c.yml:4: sequence_len: ",
		"datasets[0].type": "c.yml:3: datasets[0].type: ",
		"seed":             "c.yml: seed: ",
		"max_steps":        "--max-steps: ",
	} {
		err := c.Errorf(key, "%w", fs.ErrNotExist)
		if err.Error() != want+fs.ErrNotExist.Error() || !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: got %q", key, err)
		}
	}
	if !c.IsSet("sequence_len") || !c.IsSet("max_steps") || c.IsSet("seed") || c.IsSet("output_dir") {
		t.Errorf("the keys that are set: %v", c.places)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "# é\n\n" + minimal + "# comment\n\nseed: 7  \noutput_dir: sortie-é\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	wide := func(order binary.AppendByteOrder) (data []byte) {
		for _, unit := range utf16.Encode([]rune("\ufeff" + crlf)) {
			data = order.AppendUint16(data, unit)
		}
		return data
	}
	want := settings(mustParse(t, clean, nil))
	for name, data := range map[string][]byte{
		"bom": []byte("\ufeff" + clean), "crlf": []byte(crlf), "cr": []byte(strings.ReplaceAll(clean, "\n", "\r")),
		"utf16le": wide(binary.LittleEndian), "utf16be": wide(binary.BigEndian),
		"nbsp":    []byte(strings.ReplaceAll(clean, " ", "\u00a0")),
		"markers": []byte("%YAML 1.2\n---" + clean[len("# é\n"):] + "...\n"),
	} {
		file := filepath.Join(t.TempDir(), name+".yml")
		if err := os.WriteFile(file, data, 0o644); err != nil {
			t.Fatal(err)
		}
		c, err := Load(file, nil)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if !reflect.DeepEqual(settings(c), want) || c.placeOf("seed").line != 8 {
			t.Errorf("%s: got %+v", name, c)
		}
	}
}

func TestUnreadableFiles(t *testing.T) {
	dir := t.TempDir()
	huge := filepath.Join(dir, "huge.yml")
	if err := os.WriteFile(huge, []byte(minimal+strings.Repeat("\n", maxFileBytes)), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, file := range []string{huge, dir, filepath.Join(dir, "absent.yml")} {
		if _, err := Load(file, nil); err == nil || !strings.Contains(err.Error(), file) {
			t.Errorf("%s: got %v", file, err)
		}
	}
}

func TestTablesAreSound(t *testing.T) {
	d := new(decoder)
	for _, keys := range []table{
		Keys(), datasetKeys(new(Dataset)), optimArgKeys(new(OptimArgs)), specialTokenKeys(new(SpecialTokens)),
		customFormatKeys(new(CustomFormat)), pluginKeys(), d.fsdpKeys(), flatten("", d.deepSpeedKeys()),
	} {
		seen := map[string]bool{}
		for _, k := range keys {
			for _, name := range append([]string{k.Name}, k.Aliases...) {
				if seen[name] {
					t.Errorf("%s is listed twice", name)
				}
				seen[name] = true
			}
			if rival, _ := keys.find(k.rival); k.rival != "" && rival.rival != k.Name {
				t.Errorf("%s excludes %s, but not the other way round", k.Name, k.rival)
			}
		}
	}
}

// TestEveryKeyActsAsItsClassSays switches on each key that is not honoured, and then sets it to its neutral value.
func TestEveryKeyActsAsItsClassSays(t *testing.T) {
	for _, k := range Keys() {
		if k.Class == Honoured {
			continue
		}
		c, err := parse(minimal, map[string]string{flagName(k.Name): "something"})
		var said any = err
		if k.Class != Unsupported && err == nil {
			said = map[Class][]string{NoEffect: c.Notices, Skipped: c.Warnings}[k.Class]
		}
		if (err != nil) != (k.Class == Unsupported) || !strings.Contains(flagName(fmt.Sprint(said)), flagName(k.Name)) {
			t.Errorf("%s of class %d: got %v", k.Name, k.Class, said)
		}
		if c := mustParse(t, minimal, map[string]string{flagName(k.Name): k.Default}); len(c.Warnings) > 0 {
			t.Errorf("%s at its neutral value: %q", k.Name, c.Warnings)
		}
	}
}
