package config

import (
	"encoding/binary"
	"encoding/json/jsontext"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"
)

// withJSON loads ds.json under a YAML whose own settings start at line 4. It sets no learning rate.
func withJSON(yaml, text string) (*Config, error) {
	const head = "base_model: org/model\ndeepspeed: ds.json\ndatasets: [{path: rows.jsonl}]\n"
	return files{"c.yml": head + yaml, "ds.json": text}.load(nil)
}

const rate = "learning_rate: 1e-4\n"

func TestDeepSpeedActsAsTheYAMLWould(t *testing.T) {
	for _, test := range []struct{ json, yaml string }{
		{`{"gradient_clipping": 0.5, "train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 3e0}`,
			"max_grad_norm: 0.5\nmicro_batch_size: 2\ngradient_accumulation_steps: 3"},
		{`{"gradient_clipping": 0}`, "max_grad_norm: -1"},
		{`{"gradient_clipping": "auto", "bf16": {"enabled": "auto"}, "fp16": {"enabled": "auto"}}`, ""},
		{`{"bf16": {"enabled": false}}`, "bf16: false"},
		{`{"bfloat16": {"enabled": true}, "amp": {"enabled": false, "opt_level": "O1"}}`, "bf16: true"},
		{`{"bf16": {"enabled": false}, "fp16": {"enabled": true}}`, "fp16: true"},
		{`{"optimizer": {"type": "Adam", "params": {"lr": 0.0001, "betas": [0.8, "auto"], "eps": 1e-6,
			"weight_decay": 0.1}}}`, "adam_beta1: 0.8\nadam_epsilon: 1e-6\nweight_decay: 0.1\noptimizer: adamw_hf"},
		{`{"optimizer": {"type": "Adam", "params": {"adam_w_mode": false, "betas": "auto"}}}`, ""},
		{`{"optimizer": {"type": "sgd", "params": {"momentum": 0.9, "nesterov": true}}}`,
			"optimizer: sgd\noptim_args: momentum=0.9,nesterov=true"},
	} {
		want := settings(mustParse(t, minimal+test.yaml, nil))
		want.Sharding.Persistence.Elements = 1e5
		for _, yaml := range []string{"", test.yaml} { // the JSON fills the keys, or agrees with them
			c, err := withJSON(rate+yaml, test.json)
			if err != nil {
				t.Errorf("%s: %v", test.json, err)
			} else if got := settings(c); !reflect.DeepEqual(got, want) {
				t.Errorf("%s:\ngot  %+v\nwant %+v", test.json, got, want)
			}
		}
	}
}

func TestBadDeepSpeed(t *testing.T) {
	scheduler := func(name, params string) string {
		return fmt.Sprintf(`{"scheduler": {"type": %q, "params": {%s}}}`, name, params)
	}
	for _, test := range [][3]string{
		{"lr_scheduler: constant", scheduler("WarmupDecayLR", ""),
			"1: scheduler.type: WarmupDecayLR conflicts with lr_scheduler (c.yml:5), which is constant"},
		{"", scheduler("WarmupLR", `"warmup_max_lr": 0.001`),
			"1: scheduler.params.warmup_max_lr: 0.001 conflicts with learning_rate (c.yml:4), which is 0.0001"},
		{"warmup_ratio: 0.1", scheduler("WarmupLR", `"warmup_num_steps": 5`),
			"1: scheduler.params.warmup_num_steps: 5 conflicts with warmup_ratio"},
		{"num_epochs: 2", scheduler("WarmupDecayLR", `"total_num_steps": 5`),
			"1: scheduler.params.total_num_steps: 5 conflicts with num_epochs"},
		{"", scheduler("WarmupLR", `"cos_min_ratio": 0`), "1: scheduler.params.cos_min_ratio: the scheduler in"},
		{"", scheduler("WarmupLR", `"warmup_min_lr": 1`), "1: scheduler.params.warmup_min_lr: 1 is above learning_rate"},
		{"", scheduler("OneCycle", ""), "1: scheduler.type: this version does not support OneCycle; use WarmupLR"},
		{"", `{"scheduler": {}}`, `1: scheduler: the block has no "type"`},
		{"max_grad_norm: 2", "{\n\"gradient_clipping\": 1}", "2: gradient_clipping: 1 conflicts with max_grad_norm"},
		{"bf16: false", `{"bf16": {"enabled": true}}`, "1: bf16.enabled: true conflicts with bf16 (c.yml:5)"},
		{"float32: true", `{"fp16": {"enabled": true}}`, "1: fp16.enabled: true conflicts with float32"},
		{"optimizer: sgd", `{"optimizer": {"type": "AdamW"}}`, "1: optimizer.type: AdamW conflicts with optimizer"},
		{"weight_decay: 0.1", `{"optimizer": {"type": "Adam", "params": {"adam_w_mode": false}}}`,
			"1: optimizer.params.adam_w_mode: this version does not support false, which adds weight_decay (c.yml:5)"},
		{"", `{"optimizer": {"type": "Adam", "params": {"momentum": 1}}}`, "1: optimizer.params.momentum: AdamW has no"},
		{"", `{"optimizer": {"type": "Adam", "params": {"betas": [1]}}}`, "1: optimizer.params.betas: expected a list"},
		{"micro_batch_size: 3", `{"train_batch_size": 8}`, "1: train_batch_size: 8 is not a multiple of 3 from micro"},
		{"", "{\"zero_optimization\": {\n\"offload_param\": {\n\"device\": \"nvme\"}}}",
			"3: zero_optimization.offload_param.device: this version does not support nvme"},
		{"", `{"zero_optimization": {"stage": 4}}`, "1: zero_optimization.stage: expected at most 3"},
		{"", `{"zero_optimization": 3}`, "1: zero_optimization: expected a map"},
		{"", `{"zero_optimisation": {}}`, "1: zero_optimisation: unknown key; did you mean zero_optimization?"},
		{"", `{"fp16": {"gradient_clipping": 1}}`, "1: fp16.gradient_clipping: unknown key here; it belongs at the top"},
		{"", `{"seed": 1}`, "1: seed: unknown key here; it belongs at the top level of the YAML"},
		{"", "{\"train_batch_size\": 1,\n\"train_batch_size\": 2}", "2: train_batch_size: already set at ds.json:1"},
		{"", " \n", "1: the file is empty"},
		{"", "[]", "1: expected a JSON object"},
		{"", "{\n\"a\": 1,\n}", "3: JSON allows no comma before }"},
		{"", "{\n// note\n}", "2: JSON has no comments"},
		{"", "{\n\"a\": 1\n\"b\": 2}", "3: invalid JSON"},
		{"", "{}\n{}", "2: invalid JSON"},
		{"", strings.Repeat("[", 99) + strings.Repeat("]", 99), "1: more than 10000 values or 32 levels"},
		{"", "[" + strings.Repeat("1,", maxValues) + "1]", "1: more than 10000 values"},
	} {
		_, err := withJSON(rate+test[0], test[1])
		wantProblem(t, err, "ds.json:"+test[2])
	}
}

func TestDeepSpeedRemarks(t *testing.T) {
	c, err := withJSON(rate+"sdp_attention: true", `{
		"fp16": {"enabled": true, "loss_scale": 0}, "compile": {"backend": "inductor"}, "wandb": {"enabled": false},
		"zero_optimization": {"reduce_bucket_size": 2e8, "offload_optimizer": {"device": "cpu"}}}`)
	if err != nil {
		t.Fatal(err)
	}
	const want = `c.yml:2: deepspeed: ` + noEffect + `fp16.loss_scale, compile, zero_optimization.reduce_bucket_size
ds.json:2: fp16.enabled: shoal uses bf16 instead of float16, so the loss needs no scaling
c.yml: ` + noEffect + `sdp_attention`
	if got := strings.Join(c.Notices, "\n"); got != want || c.Warnings != nil {
		t.Errorf("warnings %q, notices:\n%s", c.Warnings, got)
	}
	wantOffloadNotice(t, c, "ds.json:3: zero_optimization.offload_optimizer.device")
}

func wantOffloadNotice(t *testing.T, c *Config, key string) {
	t.Helper()
	want := key + ": nothing is offloaded: all state stays on the device that trains"
	if len(c.OffloadNotices) != 1 || c.OffloadNotices[0] != want {
		t.Errorf("got %q, want %q", c.OffloadNotices, want)
	}
}

func TestDeepSpeedSchedules(t *testing.T) {
	const linear = `"warmup_type": "linear", `
	for _, test := range []struct {
		yaml, name, params string
		want               []float64 // the rate of each update, in units of 1e-5
	}{
		{"", "WarmupLR", `"warmup_num_steps": 4`, []float64{0, 0, 0.5, math.Log2(3) / 2, 1, 1, 1}},
		{"", "WarmupLR", linear + `"warmup_min_lr": "auto"`, []float64{0, 0, 0.001, 0.002}},
		{"warmup_steps: 0", "WarmupLR", linear + `"warmup_max_lr": "auto"`, []float64{0, 0, 0.5, 1}},
		{"max_steps: -1", "WarmupDecayLR", linear + `"warmup_num_steps": 2, "total_num_steps": 6, "warmup_min_lr": 2e-6`,
			[]float64{0.2, 0.2, 0.6, 1, 0.8, 0.6, 0.4, 0.2, 0.2}},
		{"lr_scheduler: linear\nmax_steps: 4\nwarmup_ratio: 0.5", "WarmupDecayLR",
			`"warmup_num_steps": "auto", "total_num_steps": "auto"`, []float64{0, 0, 1, 1, 0.5, 0}},
		{"max_steps: 5", "WarmupCosineLR", linear + `"warmup_num_steps": 2, "warmup_min_ratio": 0.5, "cos_min_ratio": 0.2`,
			[]float64{0, 0.5, 0.75, 0.8, 0.4, 0.2, 0.2}},
		{"max_steps: 3\nwarmup_steps: 2", "WarmupCosineLR", "", []float64{0, 0, 1, 1e-4}},
	} {
		c, err := withJSON(test.yaml, fmt.Sprintf(`{"optimizer": {"type": "AdamW", "params": {"lr": 1e-5}},
			"scheduler": {"type": %q, "params": {%s}}}`, test.name, test.params))
		if err != nil {
			t.Fatal(err)
		}
		share := c.DeepSpeedSchedule(c.Steps(100, 1))
		for update, want := range test.want {
			if got := c.LearningRate * share(update) / 1e-5; !(math.Abs(got-want) < 1e-12) {
				t.Errorf("%s {%s}: update %d has %v, want %v", test.name, test.params, update, got, want)
			}
		}
	}
	if mustParse(t, minimal, nil).DeepSpeedSchedule(Steps{}) != nil {
		t.Error("a schedule without a scheduler block")
	}
}

func TestStockConfigs(t *testing.T) {
	for _, stock := range stockConfigs {
		c := mustParse(t, minimal, map[string]string{"deepspeed": "./deepspeed_configs/" + stock.Name})
		stage, notices := int(stock.Name[len("zero")]-'0'), strings.Join(c.Notices, "\n")
		if c.Sharding.Stage != stage || c.IsSet("bf16") != strings.Contains(stock.Name, "bf16") ||
			!strings.Contains(notices, "built-in equivalent") ||
			(len(c.OffloadNotices) > 0) != (stage == 2 || strings.Contains(stock.Name, "offload")) {
			t.Errorf("%s: got %+v, notices:\n%s", stock.Name, c.Sharding, notices)
		}
	}
	const own = "deepspeed_configs/zero3.json"
	c, err := files{"c.yml": minimal + "deepspeed: " + own, own: "{}"}.load(nil)
	if err != nil || c.Sharding.Stage != 0 {
		t.Errorf("a file that exists must win: got %+v, %v", c, err)
	}
	for file, want := range map[string]string{
		"deepspeed_configs/zero_3.json": "did you mean zero3.json?", "mine/zero3.json": "paths are relative",
	} {
		_, err := parse(minimal+"deepspeed: "+file, nil)
		wantProblem(t, err, fmt.Sprintf("c.yml:4: deepspeed: %q does not exist; %s", file, want))
	}
}

func TestJSONAsPeopleSaveIt(t *testing.T) {
	const clean = "\n{\n\t\"zero_optimization\": {\n\t\t\"stage\": 2\n\t}\n}\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + crlf)) {
		wide = binary.LittleEndian.AppendUint16(wide, unit)
	}
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"nbsp": strings.ReplaceAll(clean, " ", "\u00a0"),
		"bom":  "\ufeff" + clean, "crlf": crlf, "cr": strings.ReplaceAll(clean, "\n", "\r"), "utf16": string(wide),
	} {
		for file, text := range (files{"c.yml": minimal + "deepspeed: ds.json", "ds.json": text}) {
			if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if c, err := Load("c.yml", nil); err != nil || c.Sharding.Stage != 2 || c.placeOf(zeroStageKey).line != 4 {
			t.Errorf("%s: got %+v, %v", name, c, err)
		}
	}
	if _, err := Load("c.yml", map[string]string{"deepspeed": filepath.Join(stockFolder, "zero1.json")}); err != nil {
		t.Errorf("a stock path that is not on disk: %v", err)
	}
}

func FuzzDeepSpeed(f *testing.F) {
	for _, text := range []string{
		`{"train_batch_size": 12, "gradient_accumulation_steps": 2, "bf16": {"enabled": "auto"}}`,
		`{"zero_optimization": {"stage": 3, "param_persistence_threshold": 2e8, "offload_param": {"device": "cpu"}}}`,
		`{"optimizer": {"type": "Adam", "params": {"betas": [0.9, null]}}, "tensor_parallel": {"autotp_size": 2}}`,
		`{"scheduler": {"type": "WarmupDecayLR", "params": {"warmup_min_lr": 1e-6, "warmup_num_steps": 3}}}`,
		"{\r\n\"\\u000a\": [true,],}",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := withJSON(rate, text)
		if err != nil {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				if !strings.HasPrefix(line, "ds.json:") && !strings.HasSuffix(line, " more problems") {
					t.Fatalf("a problem with no place in the JSON: %q", line)
				}
			}
			return
		}
		if !jsontext.Value(plainSpacing(text)).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) {
			t.Fatal("accepted text that is not JSON")
		}
		if l, err := c.Layout(6); err == nil && (l.DataRanks()*l.Tensor != 6 || l.MicroBatchSize*l.Accumulation < 1) {
			t.Fatalf("6 ranks resolve to %+v", l)
		}
		share := c.DeepSpeedSchedule(c.Steps(7, 1))
		if share == nil {
			return
		}
		for update := range 9 {
			if got := share(update); !(got >= 0 && got <= 1+1e-12) {
				t.Fatalf("update %d gets %v of the rate", update, got)
			}
		}
	})
}
