package xla

import (
	"fmt"
	"math"
	"os"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// attentionVariable, if it is "blocked", keeps cuDNN's attention from being used.
const attentionVariable = "SHOAL_ATTENTION"

// fusion says how a device runs attention in a single kernel.
type fusion struct {
	kernel func(*hlo.Module, kernelCall) []hlo.Value
	lack   string // why there is no kernel
	// inPlace says that the kernel takes documents where they lie. Otherwise each is copied to a row of its own.
	inPlace  bool
	headSize int // the largest
	// compact says that, in place, the workspace grows with the tokens and not with the slots.
	compact bool
	trusted bool // it needs no trial
}

func (h *hardware) usualFusion() fusion {
	switch {
	case h.Name != CUDA:
		return fusion{lack: "only NVIDIA's GPUs have cuDNN"}
	case os.Getenv(attentionVariable) == "blocked":
		return fusion{lack: attentionVariable + " says so"}
	case h.isBefore(ampere):
		return fusion{lack: "cuDNN's needs Ampere or later"}
	}
	const firstCompact = 118 // of the plugins' versions
	f := fusion{kernel: callCuDNN, inPlace: true, headSize: 256, compact: h.plugin.Version >= firstCompact}
	if h.isBefore(hopper) {
		f.inPlace, f.headSize = false, 128
	}
	if h.client == nil {
		f.kernel, f.trusted = measureCuDNN, true
	}
	return f
}

// An attentionKind is what chooses among cuDNN's kernels.
type attentionKind struct {
	dtype                    tensor.DType
	heads, kvHeads, headSize int
	windowed, sinks          bool
}

func (a *attention) kind() attentionKind {
	q, k := a.node.Args[qArg], a.node.Args[kArg]
	return attentionKind{q.DType, a.size(q.Shape[1]), a.size(k.Shape[1]), a.headSize(), a.Window > 0, a.has(sinksArg)}
}

// headSize is the one size that the kernel takes. Zeros bring the narrower of the keys and the values up to it.
func (a *attention) headSize() int { return max(a.sizeOf(kArg), a.sizeOf(vArg)) }

func (a *attention) sizeOf(arg int) int { return a.size(a.node.Args[arg].Shape[2]) }

// fuse returns the fused form, or else why there is none.
func (a *attention) fuse() (_ *fused, lack string) {
	const mostSlots = 1<<16 - 1 // in CUDA's grid
	kind, fusion := a.kind(), a.fusion
	switch {
	case fusion.kernel == nil:
		return nil, fusion.lack
	case kind.dtype == tensor.Float32:
		return nil, "cuDNN's needs bf16"
	case a.Dropout > 0:
		return nil, "cuDNN's would drop other weights"
	case a.SoftCap > 0:
		return nil, "cuDNN's has no soft cap"
	case a.has(picksArg):
		return nil, "cuDNN's cannot leave out blocks of keys"
	case a.Branches:
		return nil, "cuDNN's has no branches"
	case kind.headSize%8 != 0 || kind.headSize > fusion.headSize:
		return nil, fmt.Sprintf("cuDNN's needs a head size that is a multiple of 8, up to %d", fusion.headSize)
	case a.longest < 2:
		return nil, "no document has two tokens"
	}
	if !fusion.trusted {
		var held bool
		fusion.inPlace, held = a.device.try(kind)
		if !held {
			return nil, "cuDNN's failed its trial"
		}
	}
	f := &fused{attention: a, inPlace: fusion.inPlace, size: arith.CeilDiv(a.tokens, bucketUnit) * bucketUnit}
	classes := f.classes()
	if classes[len(classes)-1].slots > mostSlots || f.size*kind.heads*kind.headSize > math.MaxInt32 {
		return nil, "a micro-batch is too large for cuDNN's"
	}
	f.documents = f.findDocuments(classes)
	return f, ""
}

// fused is attention in cuDNN's kernel, with a call for each class of documents.
type fused struct {
	*attention
	inPlace   bool
	size      int // the tokens, rounded up so that they have divisors
	documents []documentClass
}

// Slack costs memory, and classes cost calls. A compact workspace leaves only the statistics to grow with the slack.
const usualSlack, compactSlack = 4, 16

func (f *fused) classes() []class {
	if !f.inPlace {
		return classesOf(f.size, f.most, f.longest, usualSlack)
	}
	length, slack := divisorFrom(f.size, f.longest), usualSlack
	if f.fusion.compact {
		slack = compactSlack
	}
	classes := classesOf(f.size, min(f.size, f.most+f.size/length), length, slack) // the padding forms documents too
	for i, c := range classes {
		const leastPerRow = 2 // with one, XLA would take no offsets
		rows := f.size / c.length
		classes[i].slots = rows * max(leastPerRow, arith.CeilDiv(c.slots, rows))
	}
	return classes
}

type documentsKey struct {
	positions *ir.Value
	chunk     int
	inPlace   bool
}

// findDocuments serves all the layers that share their positions. In place, the padding becomes documents, so that the kernel
// writes zeros there and its results need no mask.
func (f *fused) findDocuments(classes []class) []documentClass {
	key := documentsKey{f.node.Args[positionsArg], f.Chunk, f.inPlace}
	if f.found[key] != nil {
		return f.found[key]
	}
	positions, index := f.inChunks(f.arg(positionsArg)).Fit(0, f.size), f.Iota(f.size)
	count := f.length(f.node.Args[qArg].Shape[0])
	positions = positions.Where(index.Less(count), index.Sub(count).Apply("remainder", classes[0].length))
	isLast := positions.Shift(-1).Equal(0)
	if !f.inPlace {
		isLast = isLast.And(index.Less(count))
	}
	for _, c := range classes {
		f.found[key] = append(f.found[key], c.find(f.Module, positions, isLast))
	}
	return f.found[key]
}

// asRows turns x [tokens heads size] into the kernel's [rows length heads size].
func (f *fused) asRows(x hlo.Value, d documentClass) hlo.Value {
	x = x.Fit(2, f.headSize())
	if f.inPlace {
		return x.Fit(0, f.size).Reshape(x.Resized(0, f.size/d.length, d.length).Dims...)
	}
	dims := []int{d.slots, d.length}
	position := f.Iota(d.length).Spread(dims, 1)
	rows := x.Take(0, position.Add(d.starts.Fit(0, d.slots).Spread(dims, 0)))
	return rows.Where(position.Less(d.lengths.Spread(dims, 0)).Spread(rows.Dims, 0, 1), 0)
}

// merge puts the rows of a class's documents into what the classes before have given, if any. The rest of rows is garbage.
func (f *fused) merge(before, rows hlo.Value, d documentClass) hlo.Value {
	x := rows.Reshape(rows.Dims[0]*rows.Dims[1], rows.Dims[2], rows.Dims[3])
	if !f.inPlace {
		x = x.Take(0, d.slot.Mul(d.length).Add(d.position))
	}
	x = x.Fit(0, f.tokens)
	if !before.Exists() && f.inPlace { // the later classes have all other tokens
		return x
	}
	isMember := d.isMember.Fit(0, f.tokens).Spread(x.Dims, 0)
	if !before.Exists() {
		return x.Where(isMember, 0)
	}
	return x.Where(isMember, before)
}

func (f *fused) callFor(d documentClass) kernelCall {
	c := kernelCall{q: f.asRows(f.arg(qArg), d), k: f.asRows(f.arg(kArg), d), v: f.asRows(f.arg(vArg), d), scale: f.Scale}
	c.compact = f.inPlace && f.fusion.compact
	if f.Window < d.length {
		c.window = f.Window
	}
	rows := c.q.Dims[0]
	c.perRow = d.slots / rows
	if !f.inPlace {
		c.lengths = d.lengths.Max(1)
		return c
	}
	c.lengths = d.lengths.Reshape(rows, c.perRow)
	starts := d.starts.Sub(f.size).Fit(0, rows*(c.perRow+1)).Add(f.size).Reshape(rows, c.perRow+1)
	c.qOffsets, c.kvOffsets = starts.Mul(c.q.Dims[2]*c.q.Dims[3]), starts.Mul(c.k.Dims[2]*c.k.Dims[3])
	return c
}

// attendAll returns the output, and the statistics of each class.
func (f *fused) attendAll() (out hlo.Value, statistics []hlo.Value) {
	for _, d := range f.documents {
		results := f.fusion.kernel(f.Module, f.callFor(d))
		out, statistics = f.merge(out, results[0], d), append(statistics, results[1])
	}
	return out, statistics
}

// forward gives no logSumExp without sinks. Only the gradient would read that, and it takes cuDNN's own statistics.
func (f *fused) forward() []hlo.Value {
	out, statistics := f.attendAll()
	logSums := f.node.Results[1]
	f.statistics[logSums] = statistics
	out = out.Fit(2, f.sizeOf(vArg))
	if f.has(sinksArg) {
		return f.addSinks(out, statistics)
	}
	return []hlo.Value{out, f.Full(f.typeOf(logSums.Type), math.NaN())}
}

func (f *fused) backward() []hlo.Value {
	statistics := f.statistics[f.node.Args[logSumsArg]]
	if statistics == nil { // a call of Go has come between the two passes
		_, statistics = f.attendAll()
	}
	grads, dOut := make([]hlo.Value, 3), f.arg(dOutArg)
	var dSinks hlo.Value
	if f.has(sinksArg) {
		dOut, dSinks = f.throughSinks(dOut)
	}
	for i, d := range f.documents {
		c := f.callFor(d)
		c.statistics, c.dOut, c.out = statistics[i], f.asRows(dOut, d), f.asRows(f.arg(outArg), d)
		for j, rows := range f.fusion.kernel(f.Module, c) {
			grads[j] = f.merge(grads[j], rows, d)
		}
	}
	for arg := range grads {
		grads[arg] = grads[arg].Fit(2, f.sizeOf(arg))
	}
	return append(grads, dSinks)
}
