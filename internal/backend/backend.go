// Package backend says what the engine needs from whatever runs its compiled functions.
package backend

import (
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// A Program is functions, and the variables that they share, with their memory planned. It is safe for concurrent use.
type Program interface {
	// Kernels names what does the arithmetic.
	Kernels() string
	// Memory returns the bytes that a rank takes for variables, and for everything else.
	Memory() (variables, workspace int)
	// Start gives one rank its memory, in which the variables are zeros. All ranks of the mesh must call it.
	Start(grid mesh.Mesh, rank *comm.Rank) (Machine, error)
}

// A Machine is one rank's Program with its memory.
type Machine interface {
	// Run runs f on inputs that match its ports, where length gives each dimension's length on this rank. After an error,
	// some variables may already have their new values.
	Run(f *ir.Func, inputs map[string]*tensor.Tensor, length func(ir.Dim) int) (map[string]*tensor.Tensor, error)
	// View lends out the rank's part of a variable, which has that size, and Edit keeps any change to it. Calls for
	// different variables may overlap one another, but not Run.
	View(v *ir.Variable, size tensor.Shape, view func(*tensor.Tensor) error) error
	Edit(v *ir.Variable, size tensor.Shape, edit func(*tensor.Tensor) error) error
	// Close frees the memory.
	Close() error
}
