package engine

import (
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// region is a rectangular part of a logical tensor.
type region struct {
	offset []int
	size   tensor.Shape
}

func (a region) intersect(b region) region {
	both := region{make([]int, len(a.offset)), make(tensor.Shape, len(a.size))}
	for d := range a.offset {
		both.offset[d] = max(a.offset[d], b.offset[d])
		both.size[d] = max(0, min(a.offset[d]+a.size[d], b.offset[d]+b.size[d])-both.offset[d])
	}
	return both
}

// box is a region with its data.
type box struct {
	region
	*tensor.Tensor
}

func boxOf(offset []int, t *tensor.Tensor) box { return box{region{offset, t.Shape()}, t} }

// pieces returns the storage of a region inside the box, a piece for each innermost row.
func (b box) pieces(r region) [][]byte {
	if len(r.size) == 0 {
		return [][]byte{b.Bytes()}
	}
	if r.size.Len() == 0 {
		return nil
	}
	last, size := len(r.size)-1, b.DType().Size()
	pieces := make([][]byte, r.size[:last].Len())
	for i := range pieces {
		at, stride := r.offset[last]-b.offset[last], b.size[last]
		for d, rest := last-1, i; d >= 0; d-- {
			at += (r.offset[d] - b.offset[d] + rest%r.size[d]) * stride
			stride, rest = stride*b.size[d], rest/r.size[d]
		}
		pieces[i] = b.Bytes()[at*size:][:r.size[last]*size]
	}
	return pieces
}

func copyPieces(dst, src [][]byte) {
	for i := range src {
		copy(dst[i], src[i])
	}
}

// collect fills dst with its region of v, on the ranks numbered below readers.
func (r *Runner) collect(v *graph.Variable, dst box, readers int) error {
	return r.View(v, func(offset []int, part *tensor.Tensor) error {
		return r.exchange(v, boxOf(offset, part), dst, readers)
	})
}

func (r *Runner) exchange(v *graph.Variable, own, dst box, readers int) error {
	m, layout, self := r.program.mesh, r.program.layouts[(*ir.Variable)(v)], r.rank.ID()
	ownPieces := own.pieces(own.intersect(dst.region))

	var sends, receives []comm.Message
	for reader := range readers {
		if _, serves := termOf(m, layout, self, reader); serves && reader != self && len(ownPieces) > 0 {
			sends = append(sends, comm.Message{Peer: reader, Segments: ownPieces})
		}
	}
	terms := []box{dst}
	for source := 0; source < m.Size() && self < readers; source++ {
		term, serves := termOf(m, layout, source, self)
		if !serves {
			continue
		}
		for len(terms) <= term {
			terms = append(terms, boxOf(dst.offset, tensor.New(dst.DType(), dst.size...)))
		}
		offset, size := m.Box(source, v.Shape(), layout)
		if pieces := terms[term].pieces(dst.intersect(region{offset, size})); source == self {
			copyPieces(pieces, ownPieces)
		} else if len(pieces) > 0 {
			receives = append(receives, comm.Message{Peer: source, Segments: pieces})
		}
	}
	if err := r.rank.Post(sends, receives).Wait(); err != nil {
		r.rank.Drain()
		return err
	}
	sumInto(terms)
	return nil
}

// termOf reports whether reader takes a part from source, which is so if they share their
// replicas, and to which term of a partial sum that part belongs.
func termOf(m mesh.Mesh, layout mesh.Layout, source, reader int) (term int, serves bool) {
	for i, axis := range m.Axes() {
		switch layout[axis.Name] {
		case mesh.Replicate:
			if m.Coordinate(source, i) != m.Coordinate(reader, i) {
				return 0, false
			}
		case mesh.Partial:
			term = term*axis.Size + m.Coordinate(source, i)
		}
	}
	return term, true
}

// sumInto adds the other terms to the first.
func sumInto(terms []box) {
	if len(terms) == 1 {
		return
	}
	sum := slices.Clone(terms[0].Float32s())
	for _, term := range terms[1:] {
		for i, x := range term.Float32s() {
			sum[i] += x
		}
	}
	copy(terms[0].Bytes(), tensor.FromFloat32s(sum, len(sum)).To(terms[0].DType()).Bytes())
}
