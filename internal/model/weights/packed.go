package weights

import (
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// loader returns a function that fills a rank's part of a parameter. It copies the codes and scales of a weight that
// stays as it was published, and gives any other its floats.
func (w *Initial) loader(runner nn.Storage) func(*nn.Param) error {
	files, stored := w.base.Source.(*family.Files)
	published := w.model.Published.ByName()
	return func(p *nn.Param) error {
		if !stored || !w.model.IsPacked(p) {
			return p.Load(runner, func(offset []int, part *tensor.Tensor) error { return w.Fill(p, offset, part) })
		}
		read, err := files.Packed(published[p.Name()], p.Quantization())
		if err != nil {
			return err
		}
		return p.LoadPacked(runner, read)
	}
}
