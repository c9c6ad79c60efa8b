package nn

import (
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// Reader fills dst with the box of a tensor that starts at offset and has the shape of dst.
type Reader = func(offset []int, dst *tensor.Tensor) error

// Storage gives out the parts of variables that one rank holds. An engine.Runner is one.
type Storage interface {
	Fill(v *graph.Variable, fill func(offset []int, part *tensor.Tensor) error) error
}

// Load gives the parameter its values. It reads only the boxes that the storage holds, straight
// into place, or a few rows at a time where it quantizes them.
func (p *Param) Load(storage Storage, read Reader) error {
	for _, s := range p.settle() {
		var err error
		if s.scales != nil {
			err = s.loadPacked(storage, s.quantizing(read))
		} else if s.frozen != nil {
			err = storage.Fill(s.frozen, s.inVariable(s.frozen, read))
		}
		if err == nil && s.training != nil {
			err = storage.Fill(s.training, s.inVariable(s.training, read))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// inVariable turns a reader of the parameter into one of a variable that holds some of its rows.
func (s *section) inVariable(v *graph.Variable, read Reader) Reader {
	return func(offset []int, dst *tensor.Tensor) error {
		if len(offset) == 0 {
			return read(offset, dst)
		}
		shape, stacked := dst.Shape(), 0
		first, end, rowBytes := offset[0], offset[0]+shape[0], shape[1:].Len()*dst.DType().Size()
		for _, r := range s.rowsOf(v) {
			if from, to := max(first, stacked), min(end, stacked+r.End-r.Start); from < to {
				at := slices.Clone(offset)
				at[0], shape[0] = r.Start+from-stacked, to-from
				for d := range at {
					at[d] += s.offset[d]
				}
				rows := tensor.FromBytes(dst.DType(), dst.Bytes()[(from-first)*rowBytes:(to-first)*rowBytes], shape...)
				if err := read(at, rows); err != nil {
					return err
				}
			}
			stacked += r.End - r.Start
		}
		return nil
	}
}
