package train

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/tensor"
)

// multimodalModel returns a copy of the tiny multimodal Gemma 3 in bfloat16, but for a norm in float32. It also has a
// tensor of a type that shoal cannot compute with, and a processor.
func multimodalModel(t *testing.T) string {
	t.Helper()
	const from, ids = "../internal/model/family/testdata/gemma3", "vision_tower.position_ids"
	dir, weights := t.TempDir(), readWeights(t, from)
	infos := []safetensors.Info{{Name: ids, Type: "I64", Shape: tensor.Shape{2}}}
	for name, w := range weights {
		info := safetensors.Info{Name: name, DType: tensor.BFloat16, Shape: w.Shape()}
		if name == "language_model.model.norm.weight" {
			info.DType = tensor.Float32
		}
		infos = append(infos, info)
	}
	out := must(safetensors.CreateModel(durable.OS{}, dir, infos, 0))
	check(t, out.Write(ids, 0, []byte("sixteen bytes...")))
	for name, w := range weights {
		check(t, out.Write(name, w.DType(), w.Bytes()))
	}
	check(t, out.Commit())
	check(t, copyFile(dir, from, "config.json"))
	check(t, os.WriteFile(filepath.Join(dir, "preprocessor_config.json"), []byte("{}"), 0o666))
	return dir
}

// wantCarried checks that dir has the tensors of base, of which only the trained ones may differ.
func wantCarried(t *testing.T, dir, base string, trained func(name string) bool) {
	t.Helper()
	ours, theirs := must(safetensors.Open(dir)), must(safetensors.Open(base))
	defer func() { check(t, ours.Close()); check(t, theirs.Close()) }()
	if !slices.EqualFunc(ours.Tensors(), theirs.Tensors(), func(a, b safetensors.Info) bool { return a.Name == b.Name }) {
		t.Fatalf("saved %v, want %v", ours.Tensors(), theirs.Tensors())
	}
	for _, info := range theirs.Tensors() {
		if trained(info.Name) {
			continue
		}
		got, want := make([]byte, info.Bytes()), make([]byte, info.Bytes())
		check(t, ours.ReadBytes(got, info.Name, 0))
		check(t, theirs.ReadBytes(want, info.Name, 0))
		if !bytes.Equal(got, want) {
			t.Errorf("%s has changed", info.Name)
		}
	}
	if readJSON[settings](t, dir, "config.json")["vision_config"] == nil || !durable.Exists(dir, "preprocessor_config.json") {
		t.Errorf("%s lacks the wrapper's config or its processor", dir)
	}
}

func TestAMultimodalModelKeepsWhatDoesNotTrain(t *testing.T) {
	base := multimodalModel(t)
	run := settings{"base_model": base, "bf16": true, "max_steps": 1, "save_steps": 1}
	isText := func(name string) bool { return strings.HasPrefix(name, "language_model.") }
	full := succeed(t, run).dir
	wantCarried(t, full, base, isText)

	adapted := run.with(settings{"adapter": "lora", "lora_target_modules": []string{"q_proj"}})
	adapted["output_dir"] = succeed(t, adapted).dir
	wantCarried(t, merge(t, adapted), base, func(name string) bool { return isText(name) && strings.Contains(name, "q_proj") })

	run["base_model"] = filepath.Join(full, "checkpoint-1")
	wantCarried(t, succeed(t, run).dir, base, isText)
	check(t, os.RemoveAll(base))
	wantWords(t, succeed(t, run).remarks, "will have only the text model", base)
}
