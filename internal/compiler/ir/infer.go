package ir

import (
	"slices"
	"unicode"

	"github.com/shoal/shoal/tensor"
)

// infer checks a node's arguments and returns the types of its results.
func infer(n *Node) []Type {
	info := &ops[n.Op]
	if info.args != "*" {
		n.require(len(n.Args) == len(info.args), "takes %d arguments, not %d", len(info.args), len(n.Args))
		for i, kind := range info.args {
			n.checkArg(i, kind)
		}
	}
	types := info.infer(n)
	for _, t := range types {
		negative := slices.ContainsFunc(t.Shape, func(d Dim) bool { return d.Size < 0 })
		n.require(!negative, "%v has a negative size", t)
	}
	if a := info.addend; a != nil && n.Args[a.Arg] != nil {
		n.require(n.Args[a.Arg].Equal(types[a.Result]), "cannot add %v to %v", n.Args[a.Arg].Type, types[a.Result])
	}
	return types
}

func (n *Node) checkArg(i int, kind rune) {
	arg := n.Args[i]
	if arg == nil {
		n.require(unicode.IsUpper(kind), "argument %d is missing", i+1)
		return
	}
	kind = unicode.ToLower(kind)
	switch {
	case kind == 'f' && !arg.DType.IsFloat():
		panic(n.Errorf("argument %d is %v, not a float; cast it", i+1, arg.Type))
	case kind == 'i' && arg.DType != tensor.Int32:
		panic(n.Errorf("argument %d is %v, not int32", i+1, arg.Type))
	}
}

func (n *Node) require(holds bool, format string, args ...any) {
	if !holds {
		panic(n.Errorf(format, args...))
	}
}

func (n *Node) requireShape(what string, v *Value, want ...Dim) {
	if v != nil && !v.Shape.Equal(want) {
		panic(n.Errorf("%s has shape %v, not %v", what, v.Shape, Shape(want)))
	}
}

func (n *Node) requireDim(x *Value, dim int) {
	n.require(dim >= 0 && dim < x.Rank(), "%v has no dimension %d", x.Type, dim)
}

func one(dtype tensor.DType, shape Shape) []Type { return []Type{{dtype, shape}} }

func declared(n *Node, t Type) []Type {
	n.require(t.DType.Size() > 0, "%v is not an element type", t.DType)
	return []Type{t}
}

func inferInput(n *Node) []Type { return declared(n, n.Attr.(Port).Type) }

func inferRead(n *Node) []Type { return declared(n, n.Attr.(*Variable).typ) }

func inferIota(n *Node) []Type { return one(tensor.Int32, Shape{n.Attr.(Dim)}) }

func inferConstant(n *Node) []Type {
	t := n.Attr.(*tensor.Tensor)
	return one(t.DType(), FixedShape(t.Shape()...))
}

func inferWrite(n *Node) []Type {
	v := n.Attr.(*Variable)
	n.require(n.Args[0].Equal(v.typ), "variable %s is %v, not %v", v.name, v.typ, n.Args[0].Type)
	return nil
}

func inferCast(n *Node) []Type {
	x, to := n.Args[0], n.Attr.(tensor.DType)
	n.require(to.IsFloat() && x.DType != tensor.Uint8 || to == x.DType, "cannot cast %v to %v", x.Type, to)
	return one(to, x.Shape)
}

func inferElementwise(n *Node) []Type { return one(promote(n, n.Args), commonShape(n)) }

func inferSelect(n *Node) []Type { return one(promote(n, n.Args[1:]), commonShape(n)) }

func inferUniform(n *Node) []Type { return one(tensor.Float32, n.Args[0].Shape) }

func commonShape(n *Node) Shape {
	var shape Shape
	for _, arg := range n.Args {
		if len(shape) == 0 {
			shape = arg.Shape
		} else if arg.Rank() > 0 && !arg.Shape.Equal(shape) {
			panic(n.Errorf("shapes %v and %v differ", shape, arg.Shape))
		}
	}
	return shape
}

// promote follows PyTorch: a scalar does not widen a tensor.
func promote(n *Node, args []*Value) tensor.DType {
	lead := args[0].Type
	for _, arg := range args {
		n.require(arg.DType != tensor.Uint8 || n.Op == Detach, "there is no arithmetic on uint8; dequantize it")
	}
	for _, arg := range args[1:] {
		switch {
		case arg.DType.IsFloat() != lead.DType.IsFloat():
			panic(n.Errorf("cannot mix %v and %v; cast one", lead, arg.Type))
		case (arg.Rank() == 0) == (lead.Rank() == 0):
			lead.DType = tensor.Wider(lead.DType, arg.DType)
		case arg.Rank() > 0:
			lead = arg.Type
		}
	}
	return lead.DType
}

func inferReshape(n *Node) []Type {
	x, to := n.Args[0], n.Attr.(Shape)
	n.require(x.Shape.Regroups(to), "cannot view %v as %v", x.Shape, to)
	return one(x.DType, to)
}

func inferTranspose(n *Node) []Type {
	x, order := n.Args[0], n.Attr.([]int)
	shape := make(Shape, x.Rank())
	const wrong = "%v is not a permutation of the dimensions of %v"
	n.require(len(order) == len(shape), wrong, order, x.Shape)
	for from, dim := range x.Shape {
		n.require(slices.Contains(order, from), wrong, order, x.Shape)
		shape[slices.Index(order, from)] = dim
	}
	return one(x.DType, shape)
}

func inferBroadcast(n *Node) []Type {
	x, insert := n.Args[0], n.Attr.(Insertion)
	n.require(insert.At >= 0 && insert.At <= x.Rank(), "%v has no position %d", x.Shape, insert.At)
	return one(x.DType, x.Shape.Splice(insert.At, insert.At, insert.Dims...))
}

func inferSlice(n *Node) []Type {
	x, s := n.Args[0], n.Attr.(Selection)
	n.requireDim(x, s.Dim)
	dim, next := x.Shape[s.Dim], 0
	if s.Window != nil {
		dim = s.Window.Whole
	}
	n.require(dim.Extent == nil, "cannot slice the dynamic dimension %v; use Gather", dim)
	for _, span := range s.Spans {
		n.require(0 <= span.Start && span.Start <= span.End && span.End <= dim.Size,
			"[%d:%d] is outside dimension %d of %v", span.Start, span.End, s.Dim, x.Shape)
		n.require(next <= span.Start, "[%d:%d] starts before the range before it ends", span.Start, span.End)
		next = span.End
	}
	return one(x.DType, x.Shape.Splice(s.Dim, s.Dim+1, Fixed(s.Len())))
}

func inferOverlay(n *Node) []Type {
	want := inferSlice(n)[0]
	n.require(n.Args[1].Equal(want), "the part is %v, not %v", n.Args[1].Type, want)
	return []Type{n.Args[0].Type}
}

func inferConcat(n *Node) []Type {
	first, dim, total := n.Args[0], n.Attr.(int), 0
	for _, part := range n.Args {
		n.requireDim(part, dim)
		n.require(part.Shape[dim].Extent == nil, "cannot join along the dynamic dimension %v", part.Shape[dim])
		fits := part.DType == first.DType && part.Shape.Splice(dim, dim+1, first.Shape[dim]).Equal(first.Shape)
		n.require(fits, "cannot join %v and %v along dimension %d", first.Type, part.Type, dim)
		total += part.Shape[dim].Size
	}
	return one(first.DType, first.Shape.Splice(dim, dim+1, Fixed(total)))
}

func inferReduction(n *Node) []Type {
	x, r := n.Args[0], n.Attr.(Reduction)
	n.require(0 <= r.From && r.From <= r.To && r.To <= x.Rank(), "%v has no dimension %d", x.Type, r.From)
	return one(r.Out, x.Shape.Splice(r.From, r.To))
}

// matrix returns the last two dimensions of a shape, as a product reads them.
func matrix(shape Shape, transposed bool) (rows, columns Dim) {
	rows, columns = shape[len(shape)-2], shape[len(shape)-1]
	if transposed {
		return columns, rows
	}
	return rows, columns
}

func inferMatMul(n *Node) []Type {
	a, b, p := n.Args[0].Shape, n.Args[1].Shape, n.Attr.(Product)
	batch := len(a) - 2
	n.require(batch >= 0 && len(a) == len(b) && a[:batch].Equal(b[:batch]),
		"%v and %v are not matrices, or stacks of the same size", a, b)
	rows, k := matrix(a, p.TransposeA)
	kOfB, columns := matrix(b, p.TransposeB)
	n.require(k == kOfB, "cannot multiply %v by %v: inner sizes %v and %v differ", a, b, k, kOfB)
	return one(p.Out, a.Splice(batch, len(a), rows, columns))
}

func inferGather(n *Node) []Type {
	table, indices := n.Args[0], n.Args[1]
	n.requireDim(table, 0)
	return one(n.Attr.(Lookup).Out, table.Shape.Splice(0, 1, indices.Shape...))
}

func inferScatter(n *Node) []Type {
	rows, indices, lookup := n.Args[0], n.Args[1], n.Attr.(Lookup)
	fits := rows.Rank() >= indices.Rank() && rows.Shape[:indices.Rank()].Equal(indices.Shape)
	n.require(fits, "rows %v do not match indices %v", rows.Shape, indices.Shape)
	return one(lookup.Out, rows.Shape.Splice(0, indices.Rank(), lookup.Rows))
}

func inferOpaque(n *Node) []Type { return n.Attr.(*Callback).Results }

func inferGEMM(n *Node) []Type {
	p := n.Attr.(Products)
	n.require(len(n.Args) == 1+3*len(p.Terms), "has the wrong number of arguments")
	return []Type{p.Result}
}

func inferFused(n *Node) []Type {
	types := make([]Type, len(n.Results))
	for i, result := range n.Results {
		types[i] = Type{result.DType, n.Attr.(*Fusion).Shape}
	}
	return types
}

func inferRoundRandom(n *Node) []Type {
	x, bits := n.Args[0], n.Attr.(Mantissa)
	n.require(x.DType == tensor.Float32 && bits >= 0 && bits <= 23, "cannot round %v to %d bits", x.Type, bits)
	n.requireShape("the hash", n.Args[1], x.Shape...)
	return []Type{x.Type}
}

// storage returns the types of the codes and scales of a quantized matrix with these rows.
func storage(n *Node, rows Dim) []Type {
	q := n.Attr.(Quantized)
	n.require(q.Format.Valid(), "%v is not a quantization format", q.Format)
	codes, scales := q.Format.Shapes(0, q.Columns)
	return []Type{{tensor.Uint8, Shape{rows, Fixed(codes[1])}}, {tensor.Float32, Shape{rows, Fixed(scales[1])}}}
}

func inferQuantize(n *Node) []Type {
	x := n.Args[0]
	q := n.Attr.(Quantized)
	n.requireShape("the matrix", x, x.Shape[0], Fixed(q.Columns))
	types := storage(n, x.Shape[0])
	n.require(q.Format <= tensor.UE5M3, "%v is only for weights, which are quantized as they are loaded", q.Format)
	return types
}

func inferDequantize(n *Node) []Type {
	n.requireDim(n.Args[0], 0)
	rows := n.Args[0].Shape[0]
	for i, want := range storage(n, rows) {
		n.require(n.Args[i].Equal(want), "argument %d is %v, not %v", i+1, n.Args[i].Type, want)
	}
	return one(tensor.Float32, Shape{rows, Fixed(n.Attr.(Quantized).Columns)})
}

func inferSumBatches(n *Node) []Type {
	x := n.Args[0]
	for _, dim := range x.Shape {
		n.require(!x.Batch || dim.Extent == nil, "%v differs in length between batches; sum over it first", dim)
	}
	return []Type{x.Type}
}

func inferRedistribute(n *Node) []Type { return []Type{n.Args[0].Type} }

func inferExchange(n *Node) []Type { return one(n.Args[0].DType, n.Attr.(Exchange).Shape) }

// inferPost gives a sum room for the term of each other rank.
func inferPost(n *Node) []Type {
	e := n.Attr.(Exchange)
	if e.Join == Whole {
		e.Shape = e.Shape.Splice(0, 0, Fixed(e.Count-1))
	}
	return one(n.Args[0].DType, e.Shape)
}
