package safetensors

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func folderWith(t *testing.T, files map[string]string) string {
	t.Helper()
	folder := t.TempDir()
	for name, text := range files {
		path := filepath.Join(folder, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o777))
		must(t, os.WriteFile(path, []byte(text), 0o666))
	}
	return folder
}

func TestOnlyAFolderWithoutWeightsIsErrNoWeights(t *testing.T) {
	_, err := Open(folderWith(t, map[string]string{
		"config.json": "", "tokenizer.model": "", "README.md": "", "data/train.jsonl": "",
	}))
	if !errors.Is(err, ErrNoWeights) {
		t.Errorf("a folder without weights gave %v", err)
	}
	for name, want := range map[string]string{
		"pytorch_model.bin":                  "save_pretrained",
		"pytorch_model.bin.index.json":       "save_pretrained",
		"consolidated.00.pth":                "pickled",
		"Model.PT":                           "pickled",
		"adapter_model.safetensors":          "adapter",
		"weights.safetensors":                "rename it",
		"model-00001-of-00002.safetensors":   "restore the index",
		"model.safetensors.ABCDEFGH.partial": "not loaded",
		"model.Q4_K_M.gguf":                  "safetensors release",
		"tf_model.h5":                        "safetensors release",
		"flax_model.msgpack":                 "safetensors release",
		"model.onnx":                         "safetensors release",
		"checkpoint-10/model.safetensors":    "checkpoint-10 may hold weights",
		"model.safetensors/inside":           "not a regular file",
	} {
		_, err := Open(folderWith(t, map[string]string{"config.json": "", name: ""}))
		wantError(t, err, want)
		if errors.Is(err, ErrNoWeights) {
			t.Errorf("%s passed for no weights", name)
		}
	}
}

func TestDanglingLinkIsNotErrNoWeights(t *testing.T) {
	folder := t.TempDir()
	must(t, os.Symlink("gone", filepath.Join(folder, ModelFile)))
	_, err := Open(folder)
	wantError(t, err, "link to a missing file")
}

func TestIndexes(t *testing.T) {
	const good = `{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}`
	withIndex := func(index string) string {
		return folderWith(t, map[string]string{
			IndexFile:       index,
			"1.safetensors": fileWith(4, oneFloat("a", 0)),
			"2.safetensors": fileWith(4, oneFloat("b", 0)),
			"3.safetensors": fileWith(8, oneFloat("a", 0), oneFloat("c", 4)),
		})
	}
	if got := open(t, withIndex("\ufeff"+good+"\r\n")).Tensors(); len(got) != 2 {
		t.Errorf("an index with a byte order mark gave %v", got)
	}
	for index, want := range map[string]string{
		good[:20]:          "invalid index",
		"{\x00}\x00":       "UTF-16",
		lfsPointerStart:    "git lfs pull",
		`{"metadata": {}}`: "no tensors",
		`{"weight_map": {"a": "../1.safetensors"}}`:                    "same folder",
		`{"weight_map": {"a": "/1.safetensors"}}`:                      "same folder",
		`{"weight_map": {"a": "..\\1.safetensors"}}`:                   "same folder",
		`{"weight_map": {"a": "pytorch_model.bin"}}`:                   "must be a .safetensors file",
		`{"weight_map": {"a": "4.safetensors"}}`:                       "4.safetensors is missing",
		`{"weight_map": {"z": "1.safetensors"}}`:                       `"z" is not in its shard`,
		`{"weight_map": {"a": "1.safetensors", "a": "1.safetensors"}}`: "duplicate",
		`{"weight_map": {"a": "2.safetensors", "b": "1.safetensors"}}`: `"a" is not in its shard`,
		`{"weight_map": {"a": "1.safetensors", "c": "3.safetensors"}}`: `"a" is also in`,
	} {
		_, err := Open(withIndex(index))
		wantError(t, err, want)
	}
}

func FuzzIndex(f *testing.F) {
	f.Add([]byte(`{"metadata": {"total_size": 4}, "weight_map": {"a": "1.safetensors"}}`))
	f.Add([]byte(`{"weight_map": {"a": "../1.safetensors"}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		shardOf, _ := parseIndex(text)
		for _, shard := range shardOf {
			if filepath.Dir(filepath.Join("model", shard)) != "model" {
				t.Errorf("accepted shard %q", shard)
			}
		}
	})
}
