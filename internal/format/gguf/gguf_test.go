package gguf

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
)

func fileOf(t Type, values ...float32) *File {
	rows := func(emit func([]float32) error) error { return emit(values) }
	return &File{Tensors: []Tensor{{"w", t, []int{blockSize}, rows}}}
}

// The golden file is the gguf library's, from reference/gguf_golden.py.
func TestWritesWhatTheLibraryDoes(t *testing.T) {
	f := File{Fields: []Field{
		{"general.architecture", "llama"}, {"count", 70000}, {"rate", 0.1}, {"flag", true},
		{"texts", []string{"", "é\n"}}, {"ids", []int32{-1, 2}}, {"scores", []float32{0.5, -3}},
	}}
	values := make([]float32, 3*64)
	for i := blockSize; i < len(values); i++ { // the first block is all zeros
		values[i] = float32(i*i*7919%2001-1000) / 777
	}
	for i, name := range []string{"f32", "f16", "bf16", "q8_0", "q4_0"} {
		f.Tensors = append(f.Tensors, Tensor{name, []Type{F32, F16, BF16, Q8, Q4}[i], []int{3, 64},
			func(emit func([]float32) error) error { return errors.Join(emit(values[:64]), emit(values[64:])) }})
	}
	var got bytes.Buffer
	if err := f.Write(&got); err != nil {
		t.Fatal(err)
	}
	want, err := os.ReadFile("testdata/golden.gguf")
	if err != nil || !bytes.Equal(got.Bytes(), want) || f.Size() != int64(len(want)) {
		t.Errorf("%d bytes, forecast as %d, are not the library's %d (%v)", got.Len(), f.Size(), len(want), err)
	}
}

func TestQ8IsWithinHalfAStepAtAnyScale(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		block, size := make([]float32, blockSize), math.Pow(10, 40*rng.Float64()-40)
		for i := range block {
			block[i] = float32(rng.NormFloat64() * size)
		}
		encoded, step := appendQ8(nil, block), float64(abs(extreme(block)))/127
		for i, x := range block {
			if miss := math.Abs(float64(int8(encoded[2+i]))*step - float64(x)); !(miss <= max(0.501*step, 1e-36)) {
				t.Fatalf("%v is off by %v, with a step of %v", x, miss, step)
			}
		}
	}
}

func TestRefusesWhatItCannotStore(t *testing.T) {
	block := func(x float64) []float32 { return append(make([]float32, blockSize-1), float32(x)) }
	for _, c := range []struct {
		Type
		value float64
		want  error
	}{
		{F16, 7e4, ErrTooLarge}, {BF16, 7e4, nil}, {Q8, 7e4, nil}, {Q4, -1e6, ErrTooLarge},
		{F32, math.NaN(), ErrNotFinite}, {Q8, math.Inf(-1), ErrNotFinite},
	} {
		if err := fileOf(c.Type, block(c.value)...).Write(new(bytes.Buffer)); !errors.Is(err, c.want) {
			t.Errorf("%v as type %d: %v, want %v", c.value, c.Type, err, c.want)
		}
	}
	if err := fileOf(F32, 1).Write(new(bytes.Buffer)); err == nil || !strings.Contains(err.Error(), "w: it came to 4 bytes") {
		t.Errorf("a short tensor: %v", err)
	}
}
