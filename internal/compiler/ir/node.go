// Package ir is the representation behind package graph: typed values, the closed
// table of ops with their shape, gradient, decomposition and placement rules, and a verifier.
//
// Rules report a fault by panicking with an *Error, which Catch turns back into an
// ordinary error where the graph package and the compiler call in.
package ir

import (
	"iter"
	"slices"
)

// Func is one entry point: nodes in an order in which they can run. It is pure: Read
// gives a variable's value at the start of a run, and Write takes effect at the end.
type Func struct {
	Name  string
	Nodes []*Node
}

// Node is one application of an op. Optional arguments and results are nil when absent.
type Node struct {
	Op      Op
	Attr    any // of the type that the op's comment names
	Args    []*Value
	Results []*Value
	Origin
}

// Origin says where a node came from. Nodes that a rule or pass derives inherit it.
type Origin struct {
	Source   *Source
	Block    int  // which repeated block of the model, from 1, or 0 outside all
	Backward bool // built by differentiation
	Redone   bool // a copy of a forward node, which spares saving its results
}

// Value is one result of a node. It holds no storage.
type Value struct {
	Type
	Node *Node
	// Batch says that the value depends on a batch input, and so differs along data axes.
	Batch bool
}

// AnyBatch reports whether any of the values depends on a batch.
func AnyBatch(values []*Value) bool {
	return slices.ContainsFunc(values, func(v *Value) bool { return v != nil && v.Batch })
}

// Variable is state that outlives a run and is shared by a program's entry points.
type Variable struct {
	name  string
	typ   Type
	batch bool
}

// NewVariable returns a variable, which starts as zeros.
func NewVariable(name string, typ Type) *Variable { return &Variable{name: name, typ: typ} }

// NewBatchVariable returns a variable of which each batch has its own.
func NewBatchVariable(name string, typ Type) *Variable {
	return &Variable{name: name, typ: typ, batch: true}
}

// Batch reports whether the variable differs along data axes.
func (v *Variable) Batch() bool { return v.batch }

// Name returns the name, which is unique in a program.
func (v *Variable) Name() string { return v.name }

// Type returns the logical type.
func (v *Variable) Type() Type { return v.typ }

// Operands yields the arguments that are present.
func (n *Node) Operands() iter.Seq[*Value] { return present(n.Args) }

// Values yields the results that are present.
func (n *Node) Values() iter.Seq[*Value] { return present(n.Results) }

func present(values []*Value) iter.Seq[*Value] {
	return func(yield func(*Value) bool) {
		for _, v := range values {
			if v != nil && !yield(v) {
				return
			}
		}
	}
}

// Members returns the nodes that n stands for: those of its loop if it is Fused, or else n itself.
func (n *Node) Members() []*Node {
	if fusion, ok := n.Attr.(*Fusion); ok {
		return fusion.Nodes
	}
	return []*Node{n}
}

// RoundsVariable reports whether n casts a variable to a narrower type, as it does a master weight.
func (n *Node) RoundsVariable() bool {
	return n.Op == Cast && n.Args[0].Node.Op == Read && n.Results[0].Bytes() < n.Args[0].Bytes()
}

// GathersVariable reports whether n gathers a variable, perhaps cast, and so can run at any time.
func (n *Node) GathersVariable() bool {
	if n.Op != AllGather {
		return false
	}
	source := n.Args[0].Node
	return source.Op == Read || source.Op == Cast && source.Args[0].Node.Op == Read
}

// Index returns which of its node's results v is.
func (v *Value) Index() int { return slices.Index(v.Node.Results, v) }

// Root returns the value whose storage v shares: v itself unless it is a view.
func (v *Value) Root() *Value {
	for v.Node.Op.Is(View) {
		v = v.Node.Args[0]
	}
	return v
}

// Users maps each value to the nodes that take it, in order and once for each use.
func (f *Func) Users() map[*Value][]*Node {
	users := make(map[*Value][]*Node, len(f.Nodes))
	for _, n := range f.Nodes {
		for v := range n.Operands() {
			users[v] = append(users[v], n)
		}
	}
	return users
}
