package train

import (
	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// chunkBytes is about how much of a parameter is held at a time while it is saved.
const chunkBytes = 1 << 20

// A rowsFunc returns rows of a parameter, which is a vector or a matrix, as float32. They are valid until its next call.
type rowsFunc func(p *nn.Param, rows graph.Range) ([]byte, error)

// streamWeights passes each tensor that a run saves to write, a few rows at a time.
func (j *job) streamWeights(read rowsFunc, write func(name string, rows []byte) error) error {
	for _, t := range j.savedTensors() {
		rows := t.Param.Shape()[0]
		chunk := max(1, chunkBytes/rowBytes(t.Param.Shape()))
		for first := 0; first < rows; first += chunk {
			data, err := read(t.Param, graph.Range{Start: first, End: min(first+chunk, rows)})
			if err == nil {
				err = write(t.Name, data)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// A rowReader joins whole rows from where their values are exact: frozen ones from the source, since the runner's may
// be rounded or quantized, and the others from their pieces.
type rowReader struct {
	source       family.Source // nil on a rank that only sends its parts
	runner       *engine.Runner
	joined, part []byte
}

// trained is a rowsFunc that every rank must call alike. Rank 0 gets the values.
func (r *rowReader) trained(p *nn.Param, rows graph.Range) ([]byte, error) {
	r.joined = resize(r.joined, length(rows)*rowBytes(p.Shape()))
	if r.source != nil && trainingElements(p) < int64(p.Shape().Len()) {
		if _, err := r.untrained(p, rows); err != nil {
			return nil, err
		}
	}
	for _, piece := range p.Pieces() {
		if !piece.Trains {
			continue
		}
		stacked := 0
		for _, held := range piece.Rows {
			if from, to := max(rows.Start, held.Start), min(rows.End, held.End); from < to {
				dst := r.joined[(from-rows.Start)*rowBytes(p.Shape()):]
				if err := r.copyRows(dst, p, piece, stacked+from-held.Start, to-from); err != nil {
					return nil, err
				}
			}
			stacked += length(held)
		}
	}
	return r.joined, nil
}

// untrained is a rowsFunc that reads only the source.
func (r *rowReader) untrained(p *nn.Param, rows graph.Range) ([]byte, error) {
	shape := p.Shape()
	offset := make([]int, len(shape))
	offset[0], shape[0] = rows.Start, length(rows)
	r.joined = resize(r.joined, shape[0]*rowBytes(shape))
	return r.joined, r.source.Fill(p, offset, tensor.FromBytes(tensor.Float32, r.joined, shape...))
}

// copyRows copies rows of a piece's variable, from first on, into their columns of whole rows of p.
func (r *rowReader) copyRows(dst []byte, p *nn.Param, piece nn.Piece, first, count int) error {
	shape, dtype, left := piece.Variable.Shape(), piece.Variable.DType(), 0
	shape[0] = count
	if len(shape) > 1 {
		left = piece.Offset[1] * tensor.Float32.Size()
	}
	r.part = resize(r.part, shape.Len()*dtype.Size())
	part := tensor.FromBytes(dtype, r.part, shape...)
	if err := r.runner.ReadRows(piece.Variable, first, part); err != nil {
		return err
	}
	values, stride, width := part.To(tensor.Float32).Bytes(), rowBytes(p.Shape()), rowBytes(shape)
	for i := range count {
		copy(dst[i*stride+left:], values[i*width:][:width])
	}
	return nil
}

func length(r graph.Range) int { return r.End - r.Start }

func trainingElements(p *nn.Param) (count int64) {
	for _, rows := range p.Training() {
		count += int64(length(rows)) * int64(p.Shape()[1:].Len())
	}
	return count
}

func rowBytes(shape tensor.Shape) int { return shape[1:].Len() * tensor.Float32.Size() }

func resize(buffer []byte, size int) []byte {
	if size > cap(buffer) {
		return make([]byte, size, max(size, chunkBytes))
	}
	return buffer[:size]
}
