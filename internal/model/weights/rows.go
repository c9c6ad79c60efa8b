package weights

import (
	"iter"
	"slices"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// chunkBytes is about how much of a tensor is held at a time while it is summed or saved.
const chunkBytes = 1 << 20

// chunks splits that many rows, of that many bytes each, into ranges of about chunkBytes.
func chunks(rows, bytes int) iter.Seq[graph.Range] {
	return func(yield func(graph.Range) bool) {
		size := max(1, chunkBytes/bytes)
		for first := 0; first < rows; first += size {
			if !yield(graph.Range{Start: first, End: min(first+size, rows)}) {
				return
			}
		}
	}
}

// readChunks passes the bytes of a stored tensor to use, a few rows at a time.
func readChunks(from family.Tensors, t safetensors.Info, buffer *[]byte, use func(data []byte) error) error {
	read := func(box safetensors.Box, size int) error {
		*buffer = resize(*buffer, size)
		if err := from.Read(*buffer, t.Name, t.DType, box); err != nil {
			return err
		}
		return use(*buffer)
	}
	if t.DType == 0 || t.Bytes() <= chunkBytes { // only whole tensors of other types can be read
		return read(safetensors.Box{}, int(t.Bytes()))
	}
	stride := t.Shape[1:].Len() * t.DType.Size()
	box := safetensors.Box{Offset: make([]int, len(t.Shape)), Size: slices.Clone(t.Shape)}
	for rows := range chunks(t.Shape[0], stride) {
		box.Offset[0], box.Size[0] = rows.Start, length(rows)
		if err := read(box, length(rows)*stride); err != nil {
			return err
		}
	}
	return nil
}

// A rowReader joins whole rows from where their values are exact: frozen ones from the source, since the runner's may
// be rounded or quantized, and the others from their pieces.
type rowReader struct {
	source       family.Source  // nil on a rank that only sends its parts
	runner       *engine.Runner // nil if the source has every value
	joined, part []byte
}

// read returns rows of a vector or a matrix as float32. They are valid until the next call. Every rank must make the
// same calls, and rank 0 gets the values.
func (r *rowReader) read(p *nn.Param, rows graph.Range) ([]byte, error) {
	shape := p.Shape()
	offset := make([]int, len(shape))
	offset[0], shape[0] = rows.Start, length(rows)
	r.joined = resize(r.joined, length(rows)*rowBytes(shape))
	if r.runner == nil || r.source != nil && assemble.HasFrozenRows(p) {
		err := r.source.Fill(p, offset, tensor.FromBytes(tensor.Float32, r.joined, shape...))
		if err != nil || r.runner == nil {
			return r.joined, err
		}
	}
	for _, piece := range p.Pieces() {
		if !piece.Trains {
			continue
		}
		stacked := 0
		for _, held := range piece.Rows {
			if from, to := max(rows.Start, held.Start), min(rows.End, held.End); from < to {
				dst := r.joined[(from-rows.Start)*rowBytes(shape):]
				if err := r.copyRows(dst, p, piece, stacked+from-held.Start, to-from); err != nil {
					return nil, err
				}
			}
			stacked += length(held)
		}
	}
	return r.joined, nil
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

func rowBytes(shape tensor.Shape) int { return shape[1:].Len() * tensor.Float32.Size() }

func resize(buffer []byte, size int) []byte {
	if size > cap(buffer) {
		return make([]byte, size, max(size, chunkBytes))
	}
	return buffer[:size]
}
