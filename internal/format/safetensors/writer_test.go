package safetensors

import (
	"bytes"
	"encoding/binary"
	"encoding/json/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/tensor"
)

func wantListing(t *testing.T, folder string, want ...string) {
	t.Helper()
	listing, err := os.ReadDir(folder)
	must(t, err)
	var got []string
	for _, item := range listing {
		got = append(got, item.Name())
	}
	if !slices.Equal(got, want) {
		t.Errorf("the folder holds %v, want %v", got, want)
	}
}

// startModel writes, but does not commit, 16-byte tensors a, b and c that are full of value.
func startModel(t *testing.T, folder string, shardBytes int64, value float32) *Writer {
	t.Helper()
	var infos []Info
	for _, name := range []string{"a", "b", "c"} {
		infos = append(infos, Info{Name: name, DType: tensor.Float32, Shape: tensor.Shape{4}})
	}
	w, err := CreateModel(durable.OS{}, folder, infos, shardBytes)
	must(t, err)
	for range 4 {
		for _, info := range infos {
			must(t, w.Write(info.Name, tensor.Float32, tensor.Scalar(value).Bytes()))
		}
	}
	return w
}

func wantModel(t *testing.T, folder string, value float32) {
	t.Helper()
	r, err := Open(folder)
	must(t, err)
	for _, name := range []string{"a", "b", "c"} {
		got := tensor.New(tensor.Float32, 4)
		must(t, r.Read(got.Bytes(), name, tensor.Float32, Box{}))
		if !slices.Equal(got.Float32s(), slices.Repeat([]float32{value}, 4)) {
			t.Errorf("%s is %v, want all %v", name, got.Float32s(), value)
		}
	}
	must(t, r.Close())
}

// Only the order of the header's keys may differ.
func TestWritesWhatPythonDoes(t *testing.T) {
	path, values := filepath.Join(t.TempDir(), "new", "w.safetensors"), goldenValues()
	w, err := Create(durable.OS{}, path, open(t, "testdata/floats.safetensors").Tensors())
	must(t, err)
	for _, dtype := range floatTypes {
		must(t, w.Write(dtype.String(), tensor.Float32, values.Bytes()[:20]))
		must(t, w.Write(dtype.String(), tensor.Float32, values.Bytes()[20:]))
	}
	must(t, w.Write("scalar", tensor.Float16, tensor.Scalar(2.5).To(tensor.Float16).Bytes()))
	must(t, w.Commit())
	must(t, w.Close())
	got, err := os.ReadFile(path)
	must(t, err)
	want, err := os.ReadFile("testdata/floats.safetensors")
	must(t, err)
	data := prefixBytes + binary.LittleEndian.Uint64(want)
	var gotHeader, wantHeader any
	must(t, json.Unmarshal(got[prefixBytes:data], &gotHeader))
	must(t, json.Unmarshal(want[prefixBytes:data], &wantHeader))
	if !reflect.DeepEqual(gotHeader, wantHeader) || !bytes.Equal(got[data:], want[data:]) {
		t.Errorf("wrote\n%q, want\n%q", got, want)
	}
}

func TestANewModelReplacesTheOld(t *testing.T) {
	const adapter = "adapter_model.safetensors"
	folder := folderWith(t, map[string]string{adapter: "", "model.safetensors.ABCDEFGH.partial": ""})
	three := []string{
		"model-00001-of-00003.safetensors", "model-00002-of-00003.safetensors", "model-00003-of-00003.safetensors",
		IndexFile,
	}
	for i, step := range []struct {
		shardBytes int64
		files      []string
	}{
		{0, []string{ModelFile}},
		{1, three},
		{31, three},
		{32, []string{"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors", IndexFile}},
		{48, []string{ModelFile}},
	} {
		must(t, startModel(t, folder, step.shardBytes, float32(i)).Commit())
		wantListing(t, folder, append([]string{adapter}, step.files...)...)
		wantModel(t, folder, float32(i))
	}
}

func TestIndexHasTheTotalSize(t *testing.T) {
	folder := t.TempDir()
	must(t, startModel(t, folder, 32, 1).Commit())
	index, err := os.ReadFile(filepath.Join(folder, IndexFile))
	must(t, err)
	if !strings.Contains(string(index), `"total_size": 48`) {
		t.Errorf("the index is %s", index)
	}
}

func TestFailureKeepsTheOldModel(t *testing.T) {
	folder := t.TempDir()
	must(t, startModel(t, folder, 0, 1).Commit())

	abandoned := startModel(t, folder, 16, 2)
	must(t, abandoned.Close())
	wantError(t, abandoned.Commit(), "closed")

	incomplete, err := CreateModel(durable.OS{}, folder, []Info{{Name: "a", DType: tensor.Float16, Shape: tensor.Shape{3}}}, 0)
	must(t, err)
	must(t, incomplete.Write("a", tensor.Float32, make([]byte, 4)))
	wantError(t, incomplete.Commit(), `"a": 2 of its elements were never written`)

	unsynced := startModel(t, folder, 16, 3)
	must(t, unsynced.drafts[1].Close())
	wantError(t, unsynced.Commit(), "closed")

	wantListing(t, folder, ModelFile)
	wantModel(t, folder, 1)
}

func TestBadWrites(t *testing.T) {
	folder, pair := t.TempDir(), Info{Name: "a", DType: tensor.Float32, Shape: tensor.Shape{2}}
	for want, infos := range map[string][]Info{
		`"a": the name is taken`: {pair, pair},
		metadataKey:              {{Name: metadataKey, DType: tensor.Float32, Shape: nil}},
		"unknown dtype":          {{Name: "a", DType: 0, Shape: nil}},
		"negative":               {{Name: "a", DType: tensor.Float32, Shape: tensor.Shape{-1}}},
		"UTF-8":                  {{Name: "\xff", DType: tensor.Float32}},
	} {
		_, err := CreateModel(durable.OS{}, folder, infos, 0)
		wantError(t, err, want)
	}
	w, err := CreateModel(durable.OS{}, folder, []Info{pair}, 0)
	must(t, err)
	wantError(t, w.Write("b", tensor.Float32, nil), "not declared")
	wantError(t, w.Write("a", tensor.Int32, nil), "does not convert")
	wantError(t, w.Write("a", tensor.Float32, make([]byte, 3)), "do not fit")
	wantError(t, w.Write("a", tensor.Float16, make([]byte, 6)), "do not fit")
	must(t, w.Close())
	wantListing(t, folder)
}
