package nn

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// Piece is a variable that stores part of a parameter.
type Piece struct {
	Variable *graph.Variable
	// Trains says that the piece is for the optimizer. The pieces that train hold each training
	// row once, as plain floats. What the others hold is the business of Load and Value.
	Trains bool
	// Rows are the rows of the parameter that the variable holds: if it trains, one after another.
	Rows []graph.Range
	// Offset is where the piece starts in the parameter, along each dimension.
	Offset []int
	// Layout is where tensor parallelism wants the variable. It is the caller's to extend.
	Layout mesh.Layout
}

// Pieces returns the parameter's variables.
func (p *Param) Pieces() []Piece {
	var pieces []Piece
	for _, s := range p.settle() {
		for _, v := range []*graph.Variable{s.frozen, s.scales, s.training} {
			if v == nil {
				continue
			}
			piece := Piece{Variable: v, Trains: v == s.training, Offset: slices.Clone(s.offset), Layout: mesh.Layout{}}
			for axis, placement := range p.layout {
				if dim, sharded := placement.Dim(); sharded && p.flipped() {
					placement = mesh.Shard(1 - dim)
				}
				piece.Layout[axis] = placement
			}
			for _, r := range s.rowsOf(v) {
				piece.Rows = append(piece.Rows, graph.Range{Start: s.firstRow() + r.Start, End: s.firstRow() + r.End})
			}
			if len(piece.Offset) > 0 {
				piece.Offset[0] = piece.Rows[0].Start
			}
			pieces = append(pieces, piece)
		}
	}
	return pieces
}

// section is a box of a parameter, with its variables. If only some of its rows train it has
// both: frozen holds every row, and each run first copies the training rows over theirs. So
// kernels and layouts see one plain matrix, and the optimizer sees only what trains.
type section struct {
	*Param
	offset []int
	size   tensor.Shape
	trains []graph.Range // counted from the section's first row

	training, frozen, scales *graph.Variable // frozen holds codes if there are scales
	// merged has the whole section for each value of the training rows. A graph has several if it substitutes them.
	merged map[graph.Value]graph.Value
}

func (p *Param) settle() []*section {
	for i := len(p.stored); i < max(1, len(p.sections)); i++ {
		p.stored = append(p.stored, p.newSection(i))
	}
	return p.stored
}

func (p *Param) newSection(index int) *section {
	s := &section{Param: p, offset: make([]int, len(p.shape)), size: p.Shape(), merged: map[graph.Value]graph.Value{}}
	name := p.name
	if d := p.sectionDim; len(p.sections) > 1 {
		s.size[d] = p.sections[index]
		for _, size := range p.sections[:index] {
			s.offset[d] += size
		}
		name = fmt.Sprintf("%s[%s%d:%d]", name, []string{"", ":, "}[d], s.offset[d], s.offset[d]+s.size[d])
	}
	count := 0
	for _, r := range p.trains {
		r = (graph.Range{Start: max(r.Start-s.firstRow(), 0), End: min(r.End-s.firstRow(), s.rows())})
		if r.Start < r.End {
			s.trains, count = append(s.trains, r), count+r.End-r.Start
		}
	}
	trained, frozen := p.owner.trained, p.owner.working
	if len(p.shape) < 2 || p.adapter { // too small to be worth rounding
		trained, frozen = tensor.Float32, tensor.Float32
	}
	switch {
	case count == s.rows():
		s.training = p.owner.newVariable(name, trained, s.size...)
	case p.quantized():
		codes, scales := p.quantization.Shapes(s.quantizedSize())
		s.frozen = p.owner.newVariable(name+" codes", tensor.Uint8, codes...)
		s.scales = p.owner.newVariable(name+" scales", tensor.Float32, scales...)
	case count > 0:
		s.training = p.owner.newVariable(name+" training rows", trained, slices.Concat([]int{count}, s.size[1:])...)
		fallthrough
	default:
		s.frozen = p.owner.newVariable(name, frozen, s.size...)
	}
	return s
}

func (s *section) rows() int { return s.size[:min(1, len(s.size))].Len() }

func (s *section) quantizedSize() (rows, columns int) {
	if s.flipped() {
		return s.size[1], s.size[0]
	}
	return s.size[0], s.size[1]
}

func (s *section) firstRow() int {
	if len(s.offset) == 0 {
		return 0
	}
	return s.offset[0]
}

func (s *section) rowsOf(v *graph.Variable) []graph.Range {
	if v == s.training {
		return s.trains
	}
	return []graph.Range{{End: s.rows()}}
}

// MergeRows makes g copy the training rows of each partly frozen parameter over the frozen piece's, as any graph that reads
// the parameter does.
func (ps *Params) MergeRows(g *graph.Graph) {
	for _, p := range ps.all {
		for _, s := range p.settle() {
			if s.training != nil && s.frozen != nil {
				s.value(g)
			}
		}
	}
}

// AssumeMerged spares g that copy: it reads only the frozen pieces. That is for a graph that runs many times between updates,
// and after one that has MergeRows.
func (ps *Params) AssumeMerged(g *graph.Graph) { ps.assumeMerged[g] = true }

// value returns the section in the type that it is stored or dequantized in.
func (s *section) value(g *graph.Graph) graph.Value {
	switch {
	case s.frozen == nil:
		return g.Read(s.training)
	case s.scales != nil:
		_, columns := s.quantizedSize()
		return graph.Dequantize(g.Read(s.frozen), g.Read(s.scales), s.quantization, columns)
	case s.training == nil || s.owner.assumeMerged[g]:
		return g.Read(s.frozen)
	}
	training := g.Read(s.training)
	if _, done := s.merged[training]; !done {
		rows := graph.Cast(training, s.frozen.DType())
		for axis, placement := range s.layout {
			if placement == mesh.Shard(0) { // any of the rows may belong to any rank
				rows = graph.Redistribute(rows, mesh.Layout{axis: mesh.Replicate})
			}
		}
		s.merged[training] = graph.ReplaceRows(g.Read(s.frozen), rows, s.trains...)
		g.Write(s.frozen, s.merged[training])
	}
	return s.merged[training]
}
