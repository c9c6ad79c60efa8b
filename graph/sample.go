package graph

import (
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// SampleOptions adjusts Sample. Each value has a row for each row of the logits, and is float32 unless it says otherwise.
// One that is unset has no effect, so the zero value takes the likeliest token.
type SampleOptions struct {
	// Temperature 0 takes the first of the likeliest tokens. TopK (int32) 0, TopP 1 and MinP 0 are off. They apply as in
	// transformers: penalties, temperature, top-k, top-p and then min-p. Tokens that tie with the last one kept are kept.
	Temperature, TopK, TopP, MinP Value
	// Keys, int32, decides the draw, which is the token whose score is greatest with Gumbel noise added. The noise is hashed
	// from the key and the token's id. A Temperature needs Keys.
	Keys Value
	// Adjusted is int32 [rows n], and lists ids without repeats, or -1 for none. The logit of each is divided by its Penalty
	// if it is positive and multiplied by it if not, and then gains its Bias.
	Adjusted, Penalty, Bias Value
	// LogScale, which is positive, makes the log-probabilities those of softmax(LogScale × logits). No adjustment or cut
	// affects them.
	LogScale Value
	// Top, int32, is how many of the likeliest tokens to list, up to MaxTop. The rest of the list is -1.
	Top    Value
	MaxTop int
}

// Sampled is a token for each row with its log-probability, and the lists [rows MaxTop] of the likeliest tokens with
// theirs. All of a row's ids are -1 if it has a NaN or +Inf, before or after its adjustments, or nothing to draw.
type Sampled struct{ IDs, LogProbs, TopIDs, TopLogProbs Value }

// Sample draws a token from each row of logits, which is float32 [rows vocabulary]. A row's results do not depend on the
// other rows. It has no gradient.
func Sample(logits Value, options SampleOptions) Sampled {
	g, rows := logits.g, logits.Dim(0)
	if options.Temperature.g != nil && options.Keys.g == nil {
		g.Failf("Sample", "a Temperature needs random Keys")
	}
	or := func(x Value, unset *tensor.Tensor, dims ...Dim) Value {
		if x.g != nil {
			return x
		}
		return Broadcast(g.Constant(unset), dims...)
	}
	zero, one, none := tensor.Scalar(0), tensor.Scalar(1), tensor.New(tensor.Int32)
	adjusted := or(options.Adjusted, none, rows, Fixed(0))
	args := []Value{
		ir.LogitsArg:      logits,
		ir.TemperatureArg: or(options.Temperature, zero, rows),
		ir.TopKArg:        or(options.TopK, none, rows),
		ir.TopPArg:        or(options.TopP, one, rows),
		ir.MinPArg:        or(options.MinP, zero, rows),
		ir.DrawKeysArg:    or(options.Keys, none, rows),
		ir.AdjustedArg:    adjusted,
		ir.PenaltyArg:     or(options.Penalty, one, adjusted.Dims()...),
		ir.BiasArg:        or(options.Bias, zero, adjusted.Dims()...),
		ir.LogScaleArg:    or(options.LogScale, one, rows),
		ir.TopArg:         or(options.Top, none, rows),
	}
	all := g.several("Sample", 4, args, func(b *ir.Builder, args []*ir.Value) []*ir.Value {
		return b.EmitAll(ir.Sample, options.MaxTop, args...)
	})
	return Sampled{IDs: all[0], LogProbs: all[1], TopIDs: all[2], TopLogProbs: all[3]}
}
