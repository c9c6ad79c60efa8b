// Package passes turns a function as it was written into one that a back end runs well.
// Each pass edits a private copy of the function in place.
package passes

import (
	"fmt"

	"github.com/shoal/shoal/internal/compiler/ir"
)

// Options selects passes.
type Options struct {
	// Recompute keeps, of each block, only the values that leave it, and computes the
	// rest again in the backward pass.
	Recompute bool
	// Unfused decomposes the composites and leaves every primitive on its own.
	Unfused bool
	// Placer holds the mesh and the layouts of the variables.
	Placer *Placer
	// Keeps is set for a back end that fuses, overlaps and plans memory by itself. The passes for
	// those are then left out, and the composites for which it returns false are decomposed.
	Keeps func(ir.Op) bool
}

type pass struct {
	name    string
	run     func(*ir.Func)
	enabled bool
}

func (o Options) passes() []pass {
	own := o.Keeps == nil
	return []pass{
		{"sum by rows", sumByRows, o.Placer.Reproducible},
		{"decompose", decompose(func(ir.Op) bool { return false }), o.Unfused},
		{"simplify", simplify, !o.Unfused},
		{"narrow", narrow, !o.Unfused},
		{"place", o.Placer.place, true},
		{"lower products", lowerProducts, true},
		{"fold operands", foldOperands, own && !o.Unfused},
		{"join products", joinProducts, own && !o.Unfused},
		{"merge loss", mergeLoss, !o.Unfused},
		{"recompute", func(f *ir.Func) { recompute(f, o.Recompute, !own) }, true},
		{"absorb addends", o.absorbAddends, true},
		{"separate writes", separateWrites, own},
		{"schedule", schedule, true},
		{"fuse", fuse, own && !o.Unfused},
		{"overlap", o.Placer.overlap, own && o.Placer.Mesh.Size() > 1},
		{"decompose the rest", decompose(o.Keeps), !own},
		{"lower their products", lowerProducts, !own},
	}
}

// Compile runs the passes on a copy of source, and verifies what each one leaves.
func Compile(source *ir.Func, options Options) (*ir.Func, error) {
	if err := ir.Verify(source); err != nil {
		return nil, err
	}
	f := ir.Rewrite(source, (*ir.Builder).Copy)
	tidy(f)
	for _, p := range options.passes() {
		if !p.enabled {
			continue
		}
		if err := ir.Catch(func() { p.run(f) }); err != nil {
			return nil, err
		}
		tidy(f)
		if err := ir.Verify(f); err != nil {
			return nil, fmt.Errorf("a bug in the compiler's %s pass: %w", p.name, err)
		}
	}
	return f, nil
}

// decompose returns the pass that writes composites in primitives, but for those that it keeps.
func decompose(keeps func(ir.Op) bool) func(*ir.Func) {
	return func(f *ir.Func) {
		*f = *ir.Rewrite(f, func(b *ir.Builder, n *ir.Node, args []*ir.Value) []*ir.Value {
			if n.Op.IsComposite() && !keeps(n.Op) {
				return b.Decompose(n.Op, n.Attr, args)
			}
			return b.Copy(n, args)
		})
	}
}
