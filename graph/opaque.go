package graph

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// Type is the element type and shape of a value.
type Type struct {
	DType tensor.DType
	Dims  []Dim
}

// Type returns the element type and shape of x.
func (x Value) Type() Type { return Type{x.DType(), x.Dims()} }

// Function is an ordinary Go function for Opaque. The tensors that it is given are valid
// only during the call. Those it fills start as zeros, and it must not change the others.
type Function struct {
	// Name appears in errors and in the list of graph breaks.
	Name string
	// Results declares the tensors that Run fills.
	Results []Type
	// Run computes the results. Its error ends the run.
	Run func(args, results []*tensor.Tensor) error
	// Grad is optional. Given the gradients of the results, it fills those of the
	// arguments. An entry of dArgs is nil if that gradient is not needed.
	Grad func(args, results, dResults, dArgs []*tensor.Tensor) error
}

// Opaque calls f between the compiled regions of the graph, with one or more arguments.
// The compiler does not look into it: it runs exactly once a run, in the order in which
// the Opaque calls were made, even if nothing uses its results.
func Opaque(f Function, first Value, rest ...Value) []Value {
	args := append([]Value{first}, rest...)
	return graphOf(args).several("Opaque", len(f.Results), args, func(b *ir.Builder, args []*ir.Value) []*ir.Value {
		if f.Run == nil {
			b.Failf("Opaque", "%s has no Run function", f.Name)
		}
		callback := &ir.Callback{Name: f.Name, Run: f.Run, Grad: f.Grad}
		for i, t := range f.Results {
			if t.DType.Size() == 0 {
				b.Failf("Opaque", "result %d of %s has no element type", i+1, f.Name)
			}
			callback.Results = append(callback.Results, ir.Type{DType: t.DType, Shape: shapeOf(t.Dims)})
		}
		return b.EmitAll(ir.Opaque, callback, args...)
	})
}
