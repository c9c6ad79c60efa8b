// Package backend says what the engine needs from whatever runs its compiled functions.
package backend

import (
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// Variables is a rank's parts of a program's variables.
type Variables struct {
	// The Transient ones lose their values when a function runs that is not among their Users.
	Lasting, Transient []*ir.Variable
	Users              map[*ir.Func]bool
}

// Workspace is the bytes that the hungriest of a program's functions need besides the lasting variables: of those that use
// the transient ones, which count too, and of the others. Only one function runs at a time, so a rank needs the larger.
type Workspace struct{ WithTransient, WithoutTransient int }

// Workspace returns that of functions which each need some bytes, and whose transient variables take that many.
func (v Variables) Workspace(funcs []*ir.Func, transient int, need func(*ir.Func) int) (w Workspace) {
	for _, f := range funcs {
		if v.Users[f] {
			w.WithTransient = max(w.WithTransient, transient+need(f))
		} else {
			w.WithoutTransient = max(w.WithoutTransient, need(f))
		}
	}
	return w
}

// Bytes returns the larger of the two.
func (w Workspace) Bytes() int { return max(w.WithTransient, w.WithoutTransient) }

// A Program is functions, and the variables that they share, with their memory planned. It is safe for concurrent use.
type Program interface {
	// Kernels names what does the arithmetic.
	Kernels() string
	// Memory returns the bytes that a rank takes for lasting variables, and for everything else.
	Memory() (variables int, workspace Workspace)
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
