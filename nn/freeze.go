package nn

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/tensor"
)

// Freeze stops all of the parameter from training. Frozen rows keep their bits, and have no
// gradient and no optimizer state.
func (p *Param) Freeze() {
	p.unsettled()
	p.trains = nil
}

// Fix freezes the parameter for good, and keeps it from being quantized. It is for what a model stores beside its
// weights, such as a router's balancing bias, which is loaded and saved but has no gradient.
func (p *Param) Fix() {
	p.Freeze()
	p.NeverQuantize()
	p.fixed = true
}

// IsFixed reports whether Fix was called.
func (p *Param) IsFixed() bool { return p.fixed }

// Unfreeze lets rows train, beside those that already do. With no range, it is all of them.
func (p *Param) Unfreeze(rows ...graph.Range) error {
	p.unsettled()
	if p.fixed {
		return fmt.Errorf("cannot unfreeze %s, which is fixed", p.name)
	}
	if len(rows) == 0 {
		rows = []graph.Range{{End: p.rows()}}
	}
	for _, r := range rows {
		if r.Start < 0 || r.Start >= r.End || r.End > p.rows() {
			return fmt.Errorf("cannot unfreeze rows [%d:%d] of %s, which has %d rows", r.Start, r.End, p.name, p.rows())
		}
	}
	all := slices.Concat(p.trains, rows)
	slices.SortFunc(all, func(a, b graph.Range) int { return cmp.Compare(a.Start, b.Start) })
	p.trains = all[:1]
	for _, r := range all[1:] {
		if last := &p.trains[len(p.trains)-1]; r.Start <= last.End {
			last.End = max(last.End, r.End)
		} else {
			p.trains = append(p.trains, r)
		}
	}
	return nil
}

// Training returns the rows that train, in ascending ranges that do not touch.
func (p *Param) Training() []graph.Range { return slices.Clone(p.trains) }

// Quantize stores the weight of every Linear in few bits, as NF4 or Int8, unless some of it
// trains. Embeddings, norms, biases and experts stay as they are. Blocks run along a layer's inputs,
// even in a Transposed one: along the outputs, a few large features would coarsen them all.
func (ps *Params) Quantize(format tensor.Quantization) {
	for _, l := range ps.linears {
		l.Weight.quantizeAs(format, l.transposed)
	}
}

// NeverQuantize exempts the parameter from Quantize. A router needs that: a small error changes which experts it picks.
func (p *Param) NeverQuantize() {
	p.unsettled()
	p.exact, p.quantization = true, 0
}

func (p *Param) quantizeAs(format tensor.Quantization, inputsFirst bool) {
	p.unsettled()
	if !p.exact {
		p.quantization, p.inputsFirst = format, inputsFirst
	}
}
