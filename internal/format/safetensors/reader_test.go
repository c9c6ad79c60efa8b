package safetensors

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/tensor"
)

var floatTypes = []tensor.DType{tensor.Float32, tensor.BFloat16, tensor.Float16}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}

func open(t testing.TB, path string) *Reader {
	t.Helper()
	r, err := Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, r.Close()) })
	return r
}

// goldenValues is the tensor that the golden files hold.
func goldenValues() *tensor.Tensor {
	values := make([]float32, 12)
	for i := range values {
		values[i] = float32(i-5) / 7
	}
	return tensor.FromFloat32s(values, 3, 4)
}

func randomTensor(random *rand.Rand, shape ...int) *tensor.Tensor {
	result := tensor.New(tensor.Float32, shape...)
	for i, values := 0, result.Float32s(); i < len(values); i++ {
		values[i] = random.Float32() - 0.5
	}
	return result
}

// saveAs stores values as the tensor "w" of a new file and returns its path.
func saveAs(t testing.TB, dtype tensor.DType, values *tensor.Tensor) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "w.safetensors")
	w, err := Create(durable.OS{}, path, []Info{{Name: "w", DType: dtype, Shape: values.Shape()}})
	must(t, err)
	must(t, w.Write("w", values.DType(), values.Bytes()))
	must(t, w.Commit())
	return path
}

func TestReadsWhatPythonWrote(t *testing.T) {
	r := open(t, "testdata/floats.safetensors")
	for _, from := range floatTypes {
		for _, to := range floatTypes {
			want := goldenValues().To(from).To(to).Bytes()
			got := make([]byte, len(want))
			must(t, r.Read(got, from.String(), to, Box{}))
			if !bytes.Equal(got, want) {
				t.Errorf("%v as %v is %x, want %x", from, to, got, want)
			}
		}
	}
	scalar := tensor.New(tensor.Float16)
	must(t, r.Read(scalar.Bytes(), "scalar", tensor.Float16, Box{}))
	if got := scalar.Float32s()[0]; got != 2.5 {
		t.Errorf("the scalar is %v", got)
	}
	must(t, r.Read(nil, "empty", tensor.BFloat16, Box{}))
}

func TestOtherTypesAreListedButNotRead(t *testing.T) {
	r := open(t, "testdata/buffers.safetensors")
	want := []Info{
		{Name: "bool", Type: "BOOL", Shape: tensor.Shape{2, 2}},
		{Name: "float32", DType: tensor.Float32, Shape: tensor.Shape{3, 4}},
		{Name: "int64", Type: "I64", Shape: tensor.Shape{3}}, {Name: "uint8", DType: tensor.Uint8, Shape: tensor.Shape{3}},
	}
	if got := r.Tensors(); !reflect.DeepEqual(got, want) {
		t.Errorf("listed %v, want %v", got, want)
	}
	wantError(t, r.Read(make([]byte, 12), "int64", tensor.Float32, Box{}), `"int64": I64 cannot be read`)
}

func TestOtherTypesMoveAsBytes(t *testing.T) {
	r, path := open(t, "testdata/buffers.safetensors"), filepath.Join(t.TempDir(), ModelFile)
	info, _ := r.Lookup("int64")
	data, tail := make([]byte, info.Bytes()), make([]byte, 16)
	w, err := Create(durable.OS{}, path, []Info{info})
	if err == nil {
		err = errors.Join(r.Read(data, info.Name, 0, Box{}), w.Write(info.Name, 0, data), w.Commit())
	}
	if err != nil {
		t.Fatal(err)
	}
	saved := open(t, path)
	err = saved.ReadBytes(tail, info.Name, 8)
	if err != nil || !bytes.Equal(tail, data[8:]) || !reflect.DeepEqual(saved.Tensors(), []Info{info}) {
		t.Errorf("%v ends in %x (%v), want %x", saved.Tensors(), tail, err, data[8:])
	}
	wantError(t, saved.ReadBytes(tail, info.Name, 9), "has no 16 bytes at 9")
}

// cut extracts a box one element at a time.
func cut(data []byte, shape tensor.Shape, box Box) []byte {
	if len(shape) == 0 {
		return data
	}
	var part []byte
	stride := len(data) / shape[0]
	for i := range box.Size[0] {
		row := data[(box.Offset[0]+i)*stride:][:stride]
		part = append(part, cut(row, shape[1:], Box{box.Offset[1:], box.Size[1:]})...)
	}
	return part
}

func TestRandomBoxesFromSeveralGoroutines(t *testing.T) {
	// Between them, the shapes have runs longer than the buffer, and gaps on both sides of a page.
	for seed, shape := range []tensor.Shape{{7}, {3, 4, 5}, {2, 1, 3, 2}, {700, 200}, {30, 5000}, {2, 140_000}} {
		var group sync.WaitGroup
		for _, from := range floatTypes {
			random := rand.New(rand.NewPCG(uint64(seed), uint64(from)))
			values := randomTensor(random, shape...)
			r := open(t, saveAs(t, from, values))
			for _, to := range floatTypes {
				whole := values.To(from).To(to).Bytes()
				for range 6 {
					box := randomBox(random, shape)
					group.Go(func() {
						want := cut(whole, shape, box)
						got := make([]byte, len(want))
						if err := r.Read(got, "w", to, box); err != nil || !bytes.Equal(got, want) {
							t.Errorf("box %v of %v%v as %v is wrong (error %v)", box, from, shape, to, err)
						}
					})
				}
			}
		}
		group.Wait()
	}
}

func randomBox(random *rand.Rand, shape tensor.Shape) (box Box) {
	for _, length := range shape {
		size := length
		if random.IntN(3) > 0 {
			size = random.IntN(length + 1)
		}
		box.Offset, box.Size = append(box.Offset, random.IntN(length-size+1)), append(box.Size, size)
	}
	return box
}

func TestBadReads(t *testing.T) {
	path := saveAs(t, tensor.Float32, goldenValues())
	r, dst := open(t, path), make([]byte, 48)
	wantError(t, r.Read(dst, "v", tensor.Float32, Box{}), `no tensor "v"`)
	wantError(t, r.Read(dst, "w", tensor.Float16, Box{}), "takes 24 bytes, not 48")
	wantError(t, r.Read(dst, "w", tensor.Int32, Box{}), "cannot be read as int32")
	for _, box := range []Box{
		{[]int{1, 0}, tensor.Shape{3, 4}}, {[]int{-1, 0}, tensor.Shape{3, 4}},
		{[]int{0, 0}, tensor.Shape{-3, -4}}, {[]int{0}, tensor.Shape{12}}, {nil, tensor.Shape{3, 4}},
	} {
		wantError(t, r.Read(dst, "w", tensor.Float32, box), "does not fit")
	}
	must(t, os.Truncate(path, 20))
	wantError(t, r.Read(dst, "w", tensor.Float32, Box{}), "truncated while in use")
}

func BenchmarkRead(b *testing.B) {
	const rows, columns = 49152, 576
	r := open(b, saveAs(b, tensor.BFloat16, tensor.New(tensor.BFloat16, rows, columns)))
	for _, c := range []struct {
		name    string
		dtype   tensor.DType
		columns int
	}{
		{"copy", tensor.BFloat16, columns},
		{"widen", tensor.Float32, columns},
		{"widen-half-of-each-row", tensor.Float32, columns / 2},
	} {
		b.Run(c.name, func(b *testing.B) {
			dst := tensor.New(c.dtype, rows, c.columns)
			b.SetBytes(int64(len(dst.Bytes())))
			for b.Loop() {
				must(b, r.Read(dst.Bytes(), "w", c.dtype, Box{[]int{0, 0}, dst.Shape()}))
			}
		})
	}
}
