package box

import (
	"slices"
	"testing"

	"github.com/shoal/shoal/tensor"
)

func TestOnlySharedElementsAreCopied(t *testing.T) {
	src := At([]int{1, 0, 2}, tensor.FromInt32s([]int32{1, 2, 3, 4, 5, 6, 7, 8}, 2, 2, 2))
	for _, c := range []struct {
		offset []int
		want   []int32
	}{
		{[]int{1, 0, 2}, []int32{1, 2, 0, 5, 6, 0}},
		{[]int{0, 1, 1}, []int32{0, 0, 0, 0, 3, 4}},
		{[]int{2, 1, 3}, []int32{8, 0, 0, 0, 0, 0}},
		{[]int{1, 2, 2}, []int32{0, 0, 0, 0, 0, 0}},
	} {
		dst := At(c.offset, tensor.New(tensor.Int32, 2, 1, 3))
		dst.CopyFrom(src)
		if !slices.Equal(dst.Int32s(), c.want) {
			t.Errorf("the part at %v is %v, want %v", c.offset, dst.Int32s(), c.want)
		}
	}
	scalar := AtOrigin(tensor.Scalar(0))
	scalar.CopyFrom(AtOrigin(tensor.Scalar(3)))
	if got := scalar.Float32s()[0]; got != 3 {
		t.Errorf("the scalar is %v, want 3", got)
	}
}
