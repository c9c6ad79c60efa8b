package engine

import (
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/format/box"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// collect fills dst with its box of v, on the ranks numbered below readers.
func (r *Runner) collect(v *graph.Variable, dst box.Part, readers int) error {
	return r.View(v, func(offset []int, part *tensor.Tensor) error {
		return r.exchange(v, box.At(offset, part), dst, readers)
	})
}

func (r *Runner) exchange(v *graph.Variable, own, dst box.Part, readers int) error {
	m, layout, self := r.program.mesh, r.program.layouts[(*ir.Variable)(v)], r.rank.ID()
	ownPieces := own.Pieces(dst.Box)

	var sends, receives []comm.Message
	for reader := range readers {
		if _, serves := termOf(m, layout, self, reader); serves && reader != self && len(ownPieces) > 0 {
			sends = append(sends, comm.Message{Peer: reader, Segments: ownPieces})
		}
	}
	terms := []box.Part{dst}
	for source := range m.Size() {
		term, serves := termOf(m, layout, source, self)
		if !serves || self >= readers {
			continue
		}
		for len(terms) <= term {
			terms = append(terms, box.At(dst.Offset, tensor.New(dst.DType(), dst.Size...)))
		}
		offset, size := m.Box(source, v.Shape(), layout)
		if source == self {
			terms[term].CopyFrom(own)
		} else if pieces := terms[term].Pieces(box.Box{Offset: offset, Size: size}); len(pieces) > 0 {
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
func sumInto(terms []box.Part) {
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
