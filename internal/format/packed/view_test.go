package packed

import (
	"bytes"
	"crypto/sha256"
	"encoding/json/v2"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/tensor"
)

// goldens are the models of reference/quantized_golden.py.
func goldens() map[string]Options {
	return map[string]Options{
		"nf4": {}, "nf4-double": {}, "nf4-gpt2": {InputsFirst: true}, "fp8-tiles": {Tile: [2]int{32, 32}}, "fp8-tensor": {},
		"fp8-rows": {}, "nvfp4": {}, "modelopt": {}, "mxfp4": {}, "mxfp4-layers": {},
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t testing.TB, path string, options Options) (*View, error) {
	r, err := safetensors.Open(path)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = r.Close() })
	return Open(r, options)
}

func eachGolden(t *testing.T, test func(t *testing.T, dir string, v *View)) {
	for name, options := range goldens() {
		dir := filepath.Join("testdata", name)
		t.Run(name, func(t *testing.T) { test(t, dir, must(open(t, dir, options))) })
	}
}

func whole(v *View, info safetensors.Info) (*tensor.Tensor, error) {
	values := tensor.New(tensor.Float32, info.Shape...)
	return values, v.Read(values.Bytes(), info.Name, tensor.Float32, safetensors.Box{})
}

func TestWidensAsEachLibraryDoes(t *testing.T) {
	eachGolden(t, func(t *testing.T, dir string, v *View) {
		var want map[string]string
		if err := json.Unmarshal(must(os.ReadFile(filepath.Join(dir, "golden.json"))), &want); err != nil {
			t.Fatal(err)
		}
		if len(want) == 0 || v.Quantized() != len(want) {
			t.Errorf("%d tensors are quantized, want %d", v.Quantized(), len(want))
		}
		for _, info := range v.Tensors() {
			if info.DType != tensor.BFloat16 || strings.Contains(info.Name, "scale") {
				t.Fatalf("the view shows %+v", info)
			}
			values := must(whole(v, info))
			for i, x := range values.Float32s() {
				if x == 0 {
					values.Float32s()[i] = 0 // without a sign
				}
			}
			got := fmt.Sprintf("%x", sha256.Sum256(values.Bytes()))
			if v.matrices[info.Name] != nil && got != want[info.Name] {
				t.Errorf("%s has other bits than in Python", info.Name)
			}
		}
	})
}

func TestBoxesAreCutFromTheWhole(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	eachGolden(t, func(t *testing.T, _ string, v *View) {
		for _, info := range v.Tensors() {
			all, box := must(whole(v, info)).To(tensor.BFloat16).Bytes(), safetensors.Box{}
			for _, size := range info.Shape {
				first := rng.IntN(size)
				box.Offset, box.Size = append(box.Offset, first), append(box.Size, 1+rng.IntN(size-first))
			}
			got := make([]byte, 2*box.Size.Len())
			if err := v.Read(got, info.Name, tensor.BFloat16, box); err != nil {
				t.Fatal(err)
			}
			for i := range box.Size.Len() {
				at := 0
				for d, size := range info.Shape {
					at = at*size + box.Offset[d] + i/box.Size[d+1:].Len()%box.Size[d]
				}
				if !bytes.Equal(got[2*i:][:2], all[2*at:][:2]) {
					t.Fatalf("element %d of %v in %s differs", i, box, info.Name)
				}
			}
		}
	})
}

func TestPackedRowsHoldTheSameValues(t *testing.T) {
	eachGolden(t, func(t *testing.T, _ string, v *View) {
		for name, m := range v.matrices {
			held := 0
			for _, block := range []int{16, 32, 64} {
				format := m.kind.InBlocks(block)
				if !v.Holds(name, format, m.transposed) {
					continue
				}
				held++
				rows := Rows{First: 1, Step: 2, Count: m.stack.Len() * m.rows / 2, Column: (m.columns - 1) / block / 2 * block}
				rows.Width = m.columns - rows.Column
				codeShape, scaleShape := format.Shapes(rows.Count, rows.Width)
				codes, scales := make([]byte, codeShape.Len()), make([]float32, scaleShape.Len())
				got, want := make([]float32, rows.Count*rows.Width), tensor.New(tensor.Float32, rows.Count, rows.Width)
				must(0, v.ReadPacked(name, format, rows, codes, scales))
				must(0, v.ReadRows(want.Bytes(), name, tensor.Float32, rows))
				for i := range rows.Count {
					quant.Decode(format, got[i*rows.Width:][:rows.Width], codes[i*codeShape[1]:], scales[i*scaleShape[1]:])
				}
				if !slices.Equal(got, want.Float32s()) {
					t.Errorf("%s has other values as %v", name, format)
				}
			}
			if held == 0 || v.Holds(name, tensor.Int8, m.transposed) || v.Holds(name, m.kind.InBlocks(16), !m.transposed) {
				t.Errorf("%s is held in %d formats, or in a wrong one", name, held)
			}
		}
	})
}

// stored is a tensor of a file that a test changes.
type stored struct {
	safetensors.Info
	data []byte
}

// file is tensors by their names.
type file map[string]*stored

// fileOf returns the tensors of a golden model whose names have a part.
func fileOf(golden, part string) file {
	r, f := must(safetensors.Open(filepath.Join("testdata", golden))), file{}
	for _, info := range r.Tensors() {
		if _, name, ok := strings.Cut(info.Name, part); ok {
			t := &stored{info, make([]byte, info.Bytes())}
			must(0, r.ReadBytes(t.data, info.Name, 0))
			f["w"+name] = t
		}
	}
	must(0, r.Close())
	return f
}

func (f file) encode() []byte {
	var infos []safetensors.Info
	for name, t := range f {
		t.Name = name
		infos = append(infos, t.Info)
	}
	data, order, err := safetensors.Header(infos)
	for _, name := range must(order, err) {
		data = append(data, f[name].data...)
	}
	return data
}

func (f file) set(name string, dtype tensor.DType, data []byte) {
	f[name] = &stored{safetensors.Info{DType: dtype, Shape: tensor.Shape{len(data) / dtype.Size()}}, data}
}

// readAll opens a file, widens every quantized tensor, and returns the sum of their checksums.
func readAll(t *testing.T, data []byte) (total uint32, err error) {
	path := filepath.Join(t.TempDir(), safetensors.ModelFile)
	must(0, os.WriteFile(path, data, 0o600))
	v, err := open(t, path, Options{})
	if err != nil {
		return 0, err
	}
	for _, info := range v.Tensors() {
		if sum, quantized, _ := v.Checksum(info.Name); quantized && err == nil {
			_, err = whole(v, info)
			total += sum
		}
	}
	return total, err
}

const down = "down_proj"

func TestMalformedFiles(t *testing.T) {
	state := func(text string) func(file) {
		return func(f file) { f.set("w.weight"+nf4State, tensor.Uint8, []byte(text)) }
	}
	float := func(x float64) []byte { return tensor.FromFloat32s([]float32{float32(x)}, 1).Bytes() }
	for _, c := range []struct {
		golden, want string
		spoil        func(file)
	}{
		{"nf4", `lacks its "w.weight.absmax"`, func(f file) { delete(f, "w.weight.absmax") }},
		{"nf4", "not NF4's", func(f file) { f["w.weight.quant_map"].data[9]++ }},
		{"nf4", "invalid quant_state", state(`{"shape": `)},
		{"nf4", "without the shape", state(`{"shape": [64, -48], "blocksize": 64}`)},
		{"nf4", "without the shape", state(`{"shape": [64, 48], "blocksize": 0}`)},
		{"nf4", "its shape [64 4800] needs", state(`{"shape": [64, 4800], "blocksize": 64}`)},
		{"nf4", "not as 96 floats", state(`{"shape": [64, 48], "blocksize": 32}`)},
		{"nf4", "not as 48 bytes", state(`{"shape": [64, 48], "blocksize": 64, "nested_blocksize": 256}`)},
		{"nf4-double", "not as 2 floats", func(f file) { f.set("w.weight.nested_absmax", tensor.Float32, float(1)) }},
		{"fp8-rows", "a NaN", func(f file) { f["w.weight"].data[100] = 0xff }},
		{"fp8-rows", "do not fit", func(f file) { f["w.weight_scale"].Shape = tensor.Shape{1, 64} }},
		{"fp8-rows", "do not fit", func(f file) { f["w.weight_scale"].Shape = tensor.Shape{64, 1, 1} }},
		{"fp8-rows", "do not fit", func(f file) { f.set("w.weight_scale", tensor.Float32, nil) }},
		{"fp8-rows", "do not fit", func(f file) { f["w.weight_scale"].Shape = tensor.Shape{32, 2} }}, // 24 or 32 wide?
		{"fp8-rows", "is no float", func(f file) { f.set("w.weight_scale", tensor.Int32, float(1)) }},
		{"fp8-rows", "neither a matrix", func(f file) { f["w.weight"].Shape = tensor.Shape{64 * 48} }},
		{"fp8-rows", "zero points", func(f file) { f.set("w.weight_zero_point", tensor.Uint8, []byte{0, 1}) }},
		{"nvfp4", "an infinity", func(f file) { f.set("w.weight_global_scale", tensor.Float32, float(0)) }},
		{"nvfp4", `lacks its "w.weight_scale"`, func(f file) { delete(f, "w.weight_scale") }},
		{"nvfp4", "stored twice", func(f file) { f.set("w.weight", tensor.Float32, float(math.Pi)) }},
		{"mxfp4", "a NaN", func(f file) { f["w_scales"].data[7] = 0xff }},
		{"mxfp4", "and not [4 64 1]", func(f file) { f["w_scales"].Shape = tensor.Shape{4, 32, 2} }},
		{"mxfp4", "[experts outputs blocks 16]", func(f file) { f["w_blocks"].Shape = tensor.Shape{4, 64, 16} }},
	} {
		f := fileOf(c.golden, down)
		c.spoil(f)
		if _, err := readAll(t, f.encode()); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want an error with %q", c.golden, err, c.want)
		}
	}
}

func TestChecksumCoversCodesAndScales(t *testing.T) {
	before := must(readAll(t, fileOf("nvfp4", down).encode()))
	for _, name := range []string{"w.weight_packed", "w.weight_scale", "w.weight_global_scale"} {
		f := fileOf("nvfp4", down)
		f[name].data[0] ^= 1
		if must(readAll(t, f.encode())) == before {
			t.Errorf("a change to %s goes unseen", name)
		}
	}
}

// transformers stacks the experts of an FP8 model, with their scales, unless it saves the original format.
func TestStackedExperts(t *testing.T) {
	split, stacked := fileOf("fp8-tiles", "experts"), file{}
	for from, to := range map[string]string{"weight": "w", "weight_scale_inv": "w_scale_inv"} {
		first := split["w.0.down_proj."+from]
		stacked[to] = &stored{first.Info, slices.Concat(first.data, split["w.1.down_proj."+from].data)}
		stacked[to].Shape = slices.Concat(tensor.Shape{2}, first.Shape)
	}
	path := filepath.Join(t.TempDir(), safetensors.ModelFile)
	must(0, os.WriteFile(path, stacked.encode(), 0o600))
	options := goldens()["fp8-tiles"]
	v, original := must(open(t, path, options)), must(open(t, "testdata/fp8-tiles", options))
	got := must(whole(v, v.Tensors()[0])).Bytes()
	for expert := range 2 {
		name := fmt.Sprintf("model.layers.0.mlp.experts.%d.down_proj.weight", expert)
		want := must(whole(original, safetensors.Info{Name: name, Shape: tensor.Shape{64, 48}})).Bytes()
		if !bytes.Equal(got[expert*len(want):][:len(want)], want) {
			t.Errorf("expert %d differs", expert)
		}
	}
}

// FuzzOpen replaces one tensor of a quantized weight, in a file that is otherwise sound.
func FuzzOpen(f *testing.F) {
	const part = "0.down_proj"
	files := []file{fileOf("modelopt", part), fileOf("fp8-tiles", part), fileOf("mxfp4", down)}
	for _, golden := range []string{"nf4", "nf4-double", "fp8-rows", "nvfp4", "mxfp4-layers"} {
		files = append(files, fileOf(golden, "v_proj"))
	}
	types := []safetensors.Info{{DType: tensor.Uint8}, {DType: tensor.Float32}, {DType: tensor.Int32}, {Type: fp8Type}}
	for i := range uint8(16) {
		f.Add(i, i/2, i/4, []byte{16, i % 3}, []byte(`{"shape": [16, 64], "blocksize": 64}`))
	}
	f.Fuzz(func(t *testing.T, golden, which, typeIndex uint8, sizes, data []byte) {
		changed := maps.Clone(files[int(golden)%len(files)])
		info := types[int(typeIndex)%len(types)]
		for _, size := range sizes[:min(len(sizes), 4)] {
			info.Shape = append(info.Shape, int(size)%65)
		}
		if len(sizes) > 4 {
			info = safetensors.Info{DType: tensor.Uint8, Shape: tensor.Shape{len(data)}}
		}
		data = append(slices.Clip(data), make([]byte, info.Bytes())...)[:info.Bytes()]
		changed[slices.Sorted(maps.Keys(changed))[int(which)%len(changed)]] = &stored{info, data}
		_, _ = readAll(t, changed.encode())
	})
}
