package family

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/shoal/shoal/internal/format/box"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// gateUp returns the first parameter of experts, and values for it that count its elements.
func gateUp(experts, inner, width int) (*nn.Param, *tensor.Tensor) {
	options := nn.MixtureOptions{Count: experts, Width: width, Inner: inner, Gated: true}
	p := nn.NewParams(tensor.Float32).Mixture("experts", options).Up.Weight
	values := tensor.New(tensor.Float32, p.Shape()...)
	for i := range values.Float32s() {
		values.Float32s()[i] = float32(i)
	}
	return p, values
}

// arranged returns the slab's tensor, a batch at a time.
func arranged(s Slab, values *tensor.Tensor) *tensor.Tensor {
	var data, buffer []byte
	for rows := range slices.Chunk(values.Bytes(), s.Batch()*values.Shape()[1]*tensor.Float32.Size()) {
		data = append(data, s.Arrange(rows, &buffer)...)
	}
	return tensor.FromBytes(tensor.Float32, data, s.Shape...)
}

func readerOf(stored *tensor.Tensor) nn.Reader {
	return func(offset []int, dst *tensor.Tensor) error {
		box.At(offset, dst).CopyFrom(box.AtOrigin(stored.To(dst.DType())))
		return nil
	}
}

func TestOrders(t *testing.T) {
	p, values := gateUp(2, 2, 2)
	plain, alternating := []int{0, 1, 2, 3, 4, 5, 6, 7}, []int{0, 2, 1, 3, 4, 6, 5, 7}
	for order, want := range map[Order]struct {
		shape  tensor.Shape
		values []float32
		rows   []int
	}{
		"e hr c": {tensor.Shape{2, 4, 2}, values.Float32s(), plain},
		"e c hr": {tensor.Shape{2, 2, 4}, []float32{0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15}, plain},
		"e c rh": {tensor.Shape{2, 2, 4}, []float32{0, 4, 2, 6, 1, 5, 3, 7, 8, 12, 10, 14, 9, 13, 11, 15}, alternating},
		"hr ce":  {tensor.Shape{4, 4}, []float32{0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15}, nil},
	} {
		s := NewSlab("x", p, order, true)
		if got := arranged(s, values); !slices.Equal(s.Shape, want.shape) || !slices.Equal(got.Float32s(), want.values) {
			t.Errorf("%s: got %v of shape %v", order, got.Float32s(), s.Shape)
		}
		for row, stored := range want.rows {
			if got := s.StoredRow(row); got != stored {
				t.Errorf("%s: row %d is stored as %d, want %d", order, row, got, stored)
			}
		}
	}
}

func TestAnyBoxOfASlabIsReadBack(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		between := func(least, most int) int { return rapid.IntRange(least, most).Draw(r, "size") }
		p, values := gateUp(between(1, 4), between(1, 5), between(1, 40))
		order := rapid.SampledFrom([]Order{"", "e hr c", "e c hr", "e c rh", "hr ce", "rh ce", "ec hr", "c hre", "ehr 1 c"})
		s := NewSlab("x", p, order.Draw(r, "order"), rapid.Bool().Draw(r, "halves"))
		shape := p.Shape()
		offset := []int{between(0, shape[0]-1), between(0, shape[1]-1)}
		size := []int{between(0, shape[0]-offset[0]), between(0, shape[1]-offset[1])}
		dtype := rapid.SampledFrom([]tensor.DType{tensor.Float32, tensor.Float16}).Draw(r, "dtype")
		part := tensor.New(dtype, size...)
		err := s.Fill(readerOf(arranged(s, values)), offset, part)
		want := cut(values.Float32s(), shape, offset, size)
		if err != nil || !slices.Equal(part.To(tensor.Float32).Float32s(), want) {
			r.Fatalf("got %v and %v, want %v", part.Float32s(), err, want)
		}
	})
}

func TestALargeSlabIsReadInLongRuns(t *testing.T) {
	p, values := gateUp(2, 300, 500)
	s, reads := NewSlab("x", p, "e c rh", true), 0
	read, got := readerOf(arranged(s, values)), tensor.New(tensor.Float32, p.Shape()...)
	check(t, s.Fill(func(offset []int, dst *tensor.Tensor) error {
		if reads++; dst.Shape().Len() > rearrangeElements || dst.Shape()[2] != 600 {
			t.Errorf("read %v at %v", dst.Shape(), offset)
		}
		return read(offset, dst)
	}, []int{0, 0}, got))
	if reads != 4 || !slices.Equal(got.Bytes(), values.Bytes()) {
		t.Errorf("%d reads gave other values than were stored", reads)
	}
}
