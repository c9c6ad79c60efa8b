package family

import (
	"sync"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// meanElements is about how many elements of a table are held at a time while its rows are averaged.
const meanElements = 256 << 10

// Inherit returns a source for m, which is base with perhaps a larger vocabulary, another head or adapters. source
// is base's, and rest has the parameters that base lacks. The rows of the added tokens, and any others that base's
// tables lack, are the mean of the rows before added.Start.
func (m *Model) Inherit(base *Model, source, rest Source, added graph.Range) Source {
	s := &inherited{
		origins: base.ByName(), source: source, rest: rest, added: added,
		means: map[*nn.Param]func() ([]float32, error){},
	}
	for _, table := range base.Tables() {
		s.means[table] = sync.OnceValues(func() ([]float32, error) { return meanRow(source, table, added.Start) })
	}
	return s
}

type inherited struct {
	origins      map[string]*nn.Param
	source, rest Source
	added        graph.Range
	means        map[*nn.Param]func() ([]float32, error) // for base's tables
}

// DType implements Source.
func (s *inherited) DType(p *nn.Param) tensor.DType {
	if origin := s.origins[p.Name()]; origin != nil {
		return s.source.DType(origin)
	}
	return s.rest.DType(p)
}

// Fill implements Source.
func (s *inherited) Fill(p *nn.Param, offset []int, part *tensor.Tensor) error {
	origin := s.origins[p.Name()]
	if origin == nil {
		return s.rest.Fill(p, offset, part)
	}
	if s.means[origin] == nil {
		return s.source.Fill(origin, offset, part)
	}
	return s.fillTable(origin, offset, part)
}

func (s *inherited) fillTable(table *nn.Param, offset []int, part *tensor.Tensor) error {
	first, rows, width := offset[0], part.Shape()[0], part.Shape()[1]
	rowBytes, stored := width*part.DType().Size(), table.Shape()[0]
	if count := min(rows, stored-first); count > 0 {
		old := tensor.FromBytes(part.DType(), part.Bytes()[:count*rowBytes], count, width)
		if err := s.source.Fill(table, offset, old); err != nil {
			return err
		}
	}
	for row := max(first, s.added.Start); row < first+rows; row++ {
		if s.added.End <= row && row < stored {
			continue // a spare row that stays spare
		}
		mean, err := s.means[table]()
		if err != nil {
			return err
		}
		copy(part.Bytes()[(row-first)*rowBytes:],
			tensor.FromFloat32s(mean[offset[1]:][:width], width).To(part.DType()).Bytes())
	}
	return nil
}

// meanRow averages the first rows of a table. It adds them in order, so every rank gets the same bits.
func meanRow(source Source, table *nn.Param, rows int) ([]float32, error) {
	width := table.Shape()[1]
	chunk := min(max(1, meanElements/width), rows)
	sums, buffer := make([]float64, width), make([]float32, chunk*width)
	for first := 0; first < rows; first += chunk {
		count := min(chunk, rows-first)
		values := buffer[:count*width]
		if err := source.Fill(table, []int{first, 0}, tensor.FromFloat32s(values, count, width)); err != nil {
			return nil, err
		}
		for i, value := range values {
			sums[i%width] += float64(value)
		}
	}
	mean := make([]float32, width)
	for i, sum := range sums {
		mean[i] = float32(sum / float64(max(1, rows)))
	}
	return mean, nil
}
