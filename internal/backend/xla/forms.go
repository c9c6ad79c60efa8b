package xla

import (
	"math"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// A form is how an op is written in StableHLO.
type form struct {
	// One of these gives the results, which may be wider than their types. Elementwise ops get their floats as F32.
	one     func(l *lowering, n *ir.Node, args []hlo.Value) hlo.Value
	several func(l *lowering, n *ir.Node, args []hlo.Value) []hlo.Value
	// keepsZeros says that the padding of the results is zeros if that of the arguments is. For a product, that takes a finite
	// other operand; with any other, the real rows are not finite either.
	keepsZeros bool
	// scratch, if set, estimates the bytes that a node needs only while it runs.
	scratch func(d *Device, n *ir.Node) int
}

// forms has none for leaves and effects, which become a region's parameters, results and ends.
var forms [ir.OpCount]form

// Keeps reports whether op has a form here. A composite without one is decomposed.
func Keeps(op ir.Op) bool { return forms[op].one != nil || forms[op].several != nil }

//nolint:gochecknoinits // attention's trial lowers a function, and Go allows no such cycle in a variable's initialiser
func init() {
	forms = [ir.OpCount]form{
		ir.Neg:         named("negate"),
		ir.Abs:         named("abs"),
		ir.Sqrt:        named("sqrt"),
		ir.Exp:         named("exponential"),
		ir.Log:         named("log"),
		ir.Sin:         named("sine"),
		ir.Cos:         named("cosine"),
		ir.Tanh:        named("tanh"),
		ir.Add:         named("add"),
		ir.Sub:         named("subtract"),
		ir.Mul:         named("multiply"),
		ir.Div:         named("divide"),
		ir.Maximum:     named("maximum"),
		ir.Minimum:     named("minimum"),
		ir.Cast:        {one: (*lowering).cast},
		ir.Sign:        {one: (*lowering).sign},
		ir.Erf:         by(func(x []hlo.Value) hlo.Value { return x[0].Erf() }),
		ir.Less:        by(func(x []hlo.Value) hlo.Value { return x[0].Less(x[1]) }),
		ir.Equal:       by(func(x []hlo.Value) hlo.Value { return x[0].Equal(x[1]) }),
		ir.Select:      by(func(x []hlo.Value) hlo.Value { return x[2].Where(x[0].Equal(0), x[1]) }),
		ir.Hash:        by(func(x []hlo.Value) hlo.Value { return hash(x[0], x[1]) }),
		ir.Uniform:     by(func(x []hlo.Value) hlo.Value { return uniform(x[0]) }),
		ir.RoundRandom: {one: (*lowering).roundRandom},

		ir.Iota:       {one: (*lowering).iota},
		ir.Detach:     {one: func(_ *lowering, _ *ir.Node, x []hlo.Value) hlo.Value { return x[0] }, keepsZeros: true},
		ir.Reshape:    {one: (*lowering).reshape, keepsZeros: true},
		ir.Transpose:  {one: func(_ *lowering, n *ir.Node, x []hlo.Value) hlo.Value { return x[0].Transpose(n.Attr.([]int)...) }},
		ir.Concat:     {one: func(_ *lowering, n *ir.Node, x []hlo.Value) hlo.Value { return hlo.Concat(n.Attr.(int), x...) }},
		ir.Broadcast:  {one: (*lowering).broadcast},
		ir.Slice:      {one: (*lowering).slice},
		ir.Overlay:    {one: (*lowering).overlay},
		ir.Resize:     {one: (*lowering).resize},
		ir.Gather:     {one: (*lowering).gather},
		ir.Scatter:    {one: (*lowering).scatter},
		ir.Sum:        reduction(hlo.Value.Sum, 0),
		ir.Max:        reduction(hlo.Value.Largest, math.Inf(-1)),
		ir.GEMM:       {one: (*lowering).product, keepsZeros: true},
		ir.Quantize:   {several: (*lowering).quantize},
		ir.Dequantize: {one: (*lowering).dequantize},

		ir.Lead:      {one: (*lowering).exchange},
		ir.Chunk:     {one: (*lowering).exchange, keepsZeros: true},
		ir.AllGather: {one: (*lowering).exchange, keepsZeros: true},
		ir.AllReduce: {one: (*lowering).exchange, keepsZeros: true},

		ir.Attention:         {several: (*lowering).attend, keepsZeros: true},
		ir.AttentionGrad:     {several: (*lowering).attend, keepsZeros: true, scratch: attentionGradScratch},
		ir.PickBlocks:        {one: (*lowering).pickBlocks, scratch: pickBlocksScratch},
		ir.LinearSoftmax:     {several: (*lowering).linearSoftmax, scratch: softmaxScratch},
		ir.LinearSoftmaxGrad: {several: (*lowering).linearSoftmax, scratch: softmaxScratch},
		ir.Distil:            {several: (*lowering).distil, scratch: distilScratch},
		ir.DistilGrad:        {several: (*lowering).distil, scratch: distilScratch},

		ir.TopK:          {one: (*lowering).topK},
		ir.Pick:          {one: (*lowering).pick},
		ir.Unpick:        {one: (*lowering).unpick},
		ir.RoutedProduct: {one: (*lowering).routedProduct, keepsZeros: true, scratch: routedScratch},
		ir.RoutedOuter:   {one: (*lowering).routedOuter, keepsZeros: true, scratch: routedScratch},

		ir.Conv:     {one: (*lowering).conv},
		ir.ConvGrad: {several: (*lowering).convGrad},
		ir.Scan:     {one: (*lowering).scan, scratch: scanScratch},
		ir.ScanGrad: {several: (*lowering).scanGrad, scratch: scanScratch},

		ir.PagedAttention:  {several: (*lowering).attendToPages, scratch: pagedAttentionScratch},
		ir.PagedPickBlocks: {several: (*lowering).pickPagedBlocks, scratch: pagedPicksScratch},
		ir.SlottedConv:     {several: (*lowering).slottedConv},
		ir.SlottedScan:     {several: (*lowering).slottedScan, scratch: slottedScanScratch},
		ir.CopyRows:        {one: (*lowering).copyRows},
		ir.Sample:          {several: (*lowering).sample, scratch: sampleScratch},
	}
}

// by is the form of an op that needs only its arguments.
func by(f func(args []hlo.Value) hlo.Value) form {
	return form{one: func(_ *lowering, _ *ir.Node, args []hlo.Value) hlo.Value { return f(args) }}
}

// named is the form of an elementwise op that StableHLO has too.
func named(op string) form {
	return by(func(args []hlo.Value) hlo.Value {
		if len(args) == 2 {
			return args[0].Apply(op, args[1])
		}
		return args[0].Apply(op)
	})
}

// reduction is the form of a Sum or a Max, which fills the padding with a number that does not change its result.
func reduction(reduce func(x hlo.Value, dims ...int) hlo.Value, neutral float64) form {
	return form{one: func(l *lowering, n *ir.Node, args []hlo.Value) hlo.Value {
		r := n.Attr.(ir.Reduction)
		dims := hlo.Run(r.From, r.To)
		return reduce(l.masked(args[0].To(hlo.F32), n.Args[0].Shape, neutral, dims...), dims...)
	}}
}

func (l *lowering) iota(n *ir.Node, _ []hlo.Value) hlo.Value { return l.Iota(l.size(n.Attr.(ir.Dim))) }

func (l *lowering) reshape(n *ir.Node, args []hlo.Value) hlo.Value {
	return args[0].Reshape(l.sizes(n.Results[0].Shape)...)
}

func (l *lowering) broadcast(n *ir.Node, args []hlo.Value) hlo.Value {
	insert, dims := n.Attr.(ir.Insertion), l.sizes(n.Results[0].Shape)
	return args[0].Spread(dims, append(hlo.Run(0, insert.At), hlo.Run(insert.At+len(insert.Dims), len(dims))...)...)
}

func (*lowering) cast(n *ir.Node, args []hlo.Value) hlo.Value {
	if n.Results[0].DType.IsFloat() {
		return args[0].To(hlo.F32)
	}
	return args[0]
}

// sign gives 0 for a NaN.
func (l *lowering) sign(_ *ir.Node, args []hlo.Value) hlo.Value {
	return l.Scalar(hlo.F32, 0).Less(args[0]).To(hlo.F32).Sub(args[0].Less(0).To(hlo.F32))
}

func (*lowering) roundRandom(n *ir.Node, args []hlo.Value) hlo.Value {
	const quiet = 1 << 22
	x, dropped := args[0], 1<<(23-int(n.Attr.(ir.Mantissa)))-1
	bits := x.As(hlo.U32)
	raised := bits.Add(args[1].As(hlo.U32).And(dropped))
	return raised.Where(x.Equal(x), bits.Or(quiet)).And(math.MaxUint32 - dropped).As(hlo.F32)
}

// hash and uniform give the bits that package kernel's do, so that dropout is the same on every back end.
func hash(key, counter hlo.Value) hlo.Value {
	mix := func(x hlo.Value) hlo.Value {
		x = x.Apply("xor", x.Right(16)).Mul(0x7feb352d)
		x = x.Apply("xor", x.Right(15)).Mul(0x846ca68b)
		return x.Apply("xor", x.Right(16))
	}
	return mix(key.As(hlo.U32).Apply("xor", mix(counter.As(hlo.U32).Add(0x9e3779b9)))).As(hlo.I32)
}

func uniform(hash hlo.Value) hlo.Value { return hash.Right(8).To(hlo.F32).Mul(0x1p-24) }
