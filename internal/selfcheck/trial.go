package selfcheck

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/tensor"
)

// A Trial is one run of a case. It keeps the score of the case's comparisons.
type Trial struct {
	ctx    context.Context
	device engine.Device
	dir    string

	result      Result
	comparisons int
	worst       float64 // the largest error so far, as a share of its limit
}

// measure notes an error and its limit. The format describes the values, in case it is over.
func (t *Trial) measure(gap, limit float64, format string, args ...any) {
	share := gap / limit
	switch {
	case math.IsNaN(gap):
		share = math.Inf(1)
	case gap == 0:
		share = 0 // even if the limit is 0 too
	}
	if t.result.Worst == "" || share > t.worst {
		t.worst = share
		t.result.Worst = fmt.Sprintf("%.1e of %.0e", gap, limit)
		if gap == 0 && limit == 0 {
			t.result.Worst = "exact"
		}
	}
	t.expect(gap <= limit, "%s: an error of %.2g, where %g is allowed", fmt.Sprintf(format, args...), gap, limit)
}

// expect notes a fault unless ok, which it returns.
func (t *Trial) expect(ok bool, format string, args ...any) bool {
	t.comparisons++
	if !ok {
		t.result.Faults = append(t.result.Faults, fmt.Sprintf(format, args...))
	}
	return ok
}

func (t *Trial) warn(message string) { t.result.Warnings = append(t.result.Warnings, message) }

// distance is 0 between equal infinities, and NaN if either number is.
func distance(got, want, scale float64) float64 {
	if got == want {
		return 0
	}
	return math.Abs(got-want) / scale
}

// near allows an error of limit times the wanted magnitude.
func (t *Trial) near(what string, got, want, limit float64) {
	t.measure(distance(got, want, math.Abs(want)), limit, "%s is %v, want %v", what, got, want)
}

// A comparison compares two tensors of the same type and shape.
type comparison func(t *Trial, what string, got, want *tensor.Tensor)

// within allows an error of limit times the largest wanted magnitude, or 1 if that is more. Integers must be equal.
func within(limit float64) comparison {
	return func(t *Trial, what string, got, want *tensor.Tensor) {
		if want.DType() == tensor.Int32 {
			sameBits(t, what, got, want)
			return
		}
		scale := 1.0
		for _, x := range want.Float32s() {
			if magnitude := math.Abs(float64(x)); magnitude > scale && !math.IsInf(magnitude, 0) {
				scale = magnitude
			}
		}
		t.elements(what, got.Float32s(), want.Float32s(), scale, limit)
	}
}

// withinAbsolute allows an error of limit, whatever the magnitudes.
func withinAbsolute(limit float64) comparison {
	return func(t *Trial, what string, got, want *tensor.Tensor) {
		t.elements(what, got.Float32s(), want.Float32s(), 1, limit)
	}
}

// elements measures the element that is furthest off, or the first NaN.
func (t *Trial) elements(what string, got, want []float32, scale, limit float64) {
	if len(want) == 0 {
		return
	}
	at, worst := 0, 0.0
	for i := range want {
		if gap := distance(float64(got[i]), float64(want[i]), scale); !(gap <= worst) {
			at, worst = i, gap
		}
		if math.IsNaN(worst) {
			break
		}
	}
	t.measure(worst, limit, "%s[%d] is %v, want %v", what, at, got[at], want[at])
}

// sameBits counts the elements whose bits differ, or are a NaN's.
func sameBits(t *Trial, what string, got, want *tensor.Tensor) {
	size := want.DType().Size()
	var differing int
	var first string
	for i, value := range got.Float32s() {
		a, b := got.Bytes()[i*size:][:size], want.Bytes()[i*size:][:size]
		if !slices.Equal(a, b) || math.IsNaN(float64(value)) {
			differing++
			first = cmp.Or(first, fmt.Sprintf("%s[%d] has the bytes %x, want %x", what, i, a, b))
		}
	}
	t.measure(float64(differing), 0, "%s, and %d more differ", first, differing-1)
}

// tensors compares those of the same names. prefix goes before the names in a fault.
func (t *Trial) tensors(prefix string, got, want engine.Tensors, compare comparison) {
	gotNames, names := slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want))
	if !t.expect(len(names) > 0 && slices.Equal(gotNames, names), "%sthe tensors are %q, want %q", prefix, gotNames, names) {
		return
	}
	for _, name := range names {
		a, b := got[name], want[name]
		if t.expect(a.String() == b.String(), "%s%s is %v, want %v", prefix, name, a, b) {
			compare(t, prefix+name, a, b)
		}
	}
}
