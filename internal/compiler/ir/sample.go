package ir

import "github.com/shoal/shoal/tensor"

// The arguments of Sample, which graph.SampleOptions describes.
const (
	LogitsArg = iota
	TemperatureArg
	TopKArg
	TopPArg
	MinPArg
	DrawKeysArg
	AdjustedArg
	PenaltyArg
	BiasArg
	LogScaleArg
	TopArg
)

// Sample is a primitive, because no other op can sort. Every back end computes this for a row, in float32:
//
//	x       = the logits, with the penalties and then the biases applied
//	score   = (x - max(x)) / temperature
//	top-k   keeps a token if fewer than k have a greater x, unless k <= 0
//	top-p   keeps one if those with a greater x hold less than p of the exp(score) that top-k has kept, unless p >= 1
//	min-p   keeps one if exp(score) >= minP
//	w       = min((float32(uint32(Hash(key, id))) + 0.5) / 2³², 1 - 2⁻²⁴)
//	noise   = -log(-log1p(-w))
//
// The tokens with the greatest x are always kept. The draw is the first of the kept tokens with the greatest score + noise,
// or unless the temperature is positive, the first with the greatest x. A rare token wins by a w near 0, where a float32
// holds all 32 bits of the hash, so the draw follows the softmax down to probabilities of about 1e-9.
//
// The list has the greatest logits first, and the lower id first among equals. A log-probability is 0 where its id is -1.

func inferSample(n *Node) []Type {
	logits, adjusted, longest := n.Args[LogitsArg], n.Args[AdjustedArg], n.Attr.(int)
	n.require(logits.Rank() == 2 && logits.Shape[1].Extent == nil && logits.Shape[1].Size > 0,
		"%v is not [rows vocabulary]", logits.Shape)
	rows := logits.Shape[0]
	n.requireFloat32("logits", logits, logits.Shape...)
	n.requireFloat32("Temperature", n.Args[TemperatureArg], rows)
	n.requireShape("TopK", n.Args[TopKArg], rows)
	n.requireFloat32("TopP", n.Args[TopPArg], rows)
	n.requireFloat32("MinP", n.Args[MinPArg], rows)
	n.requireShape("Keys", n.Args[DrawKeysArg], rows)
	n.require(adjusted.Rank() == 2 && adjusted.Shape[0] == rows, "Adjusted is %v, not [%v n]", adjusted.Shape, rows)
	n.requireFloat32("Penalty", n.Args[PenaltyArg], adjusted.Shape...)
	n.requireFloat32("Bias", n.Args[BiasArg], adjusted.Shape...)
	n.requireFloat32("LogScale", n.Args[LogScaleArg], rows)
	n.requireShape("Top", n.Args[TopArg], rows)
	n.require(longest >= 0, "MaxTop must not be negative")
	each, list := Shape{rows}, Shape{rows, Fixed(longest)}
	return []Type{{tensor.Int32, each}, {tensor.Float32, each}, {tensor.Int32, list}, {tensor.Float32, list}}
}
