package tensor

import (
	"slices"
	"testing"
)

func TestConversions(t *testing.T) {
	source := FromFloat32s([]float32{1, -2.5, 257, 1e5}, 2, 2)
	for dtype, want := range map[DType][]float32{
		Float32:  {1, -2.5, 257, 1e5},
		BFloat16: {1, -2.5, 256, 99840},
		Int32:    {1, -2, 257, 1e5},
	} {
		got := source.To(dtype)
		if !slices.Equal(got.Float32s(), want) || len(got.Bytes()) != 4*dtype.Size() {
			t.Errorf("%v holds %v, want %v", got, got.Float32s(), want)
		}
	}
	if got := New(Float16, 0, 3).To(Float32).String(); got != "float32[0 3]" {
		t.Errorf("an empty tensor became %s", got)
	}
}

func TestWrongLengthPanics(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("three values passed for a 2 x 2 tensor")
		}
	}()
	FromFloat32s([]float32{1, 2, 3}, 2, 2)
}
