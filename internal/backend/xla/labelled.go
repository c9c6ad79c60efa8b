package xla

import (
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
)

// labelled is an array with a letter for each dimension, as in an einsum.
type labelled struct {
	value  hlo.Value
	labels string
}

// placesIn returns the index in all of each of some labels.
func placesIn(all, some string) (places []int) {
	for _, label := range some {
		places = append(places, strings.IndexRune(all, label))
	}
	return places
}

// divide returns the labels that others has too, and the rest.
func divide(labels, others string) (common, rest string) {
	for _, label := range labels {
		if strings.ContainsRune(others, label) {
			common += string(label)
		} else {
			rest += string(label)
		}
	}
	return common, rest
}

// ordered transposes x.
func (x labelled) ordered(labels string) labelled {
	if labels == x.labels {
		return x
	}
	return labelled{x.value.Transpose(placesIn(x.labels, labels)...), labels}
}

// renamed replaces labels, which come in pairs of the old and the new.
func (x labelled) renamed(pairs ...string) labelled {
	return labelled{x.value, strings.NewReplacer(pairs...).Replace(x.labels)}
}

// like repeats x along the dimensions of y that it lacks.
func (x labelled) like(y labelled) hlo.Value {
	own, _ := divide(y.labels, x.labels)
	return x.ordered(own).value.Spread(y.value.Dims, placesIn(y.labels, own)...)
}

// These are elementwise, and x has all the labels of y.
func (x labelled) plus(y labelled) labelled  { return labelled{x.value.Add(y.like(x)), x.labels} }
func (x labelled) minus(y labelled) labelled { return labelled{x.value.Sub(y.like(x)), x.labels} }
func (x labelled) times(y labelled) labelled { return labelled{x.value.Mul(y.like(x)), x.labels} }
func (x labelled) over(y labelled) labelled  { return labelled{x.value.Div(y.like(x)), x.labels} }
func (x labelled) max(y labelled) labelled   { return labelled{x.value.Max(y.like(x)), x.labels} }

// within reports where first ≤ x ≤ last.
func (x labelled) within(first, last labelled) labelled {
	return labelled{x.value.Within(first.like(x), last.like(x).Add(1)), x.labels}
}

// repeated gives x one more dimension, at the end.
func (x labelled) repeated(label string, size int) labelled {
	dims := x.value.Dims
	return labelled{x.value.Spread(slices.Concat(dims, []int{size}), hlo.Run(0, len(dims))...), x.labels + label}
}

// where returns x where a condition holds, and zeros elsewhere.
func (x labelled) where(condition labelled) labelled { return x.whereElse(condition, 0) }

func (x labelled) whereElse(condition labelled, fill float64) labelled {
	return labelled{x.value.Where(condition.like(x), fill), x.labels}
}

func (x labelled) apply(op string) labelled { return labelled{x.value.Apply(op), x.labels} }

func (x labelled) to(e hlo.Element) labelled { return labelled{x.value.To(e), x.labels} }

func (x labelled) sum(over string) labelled     { return x.reduce(hlo.Value.Sum, over) }
func (x labelled) largest(over string) labelled { return x.reduce(hlo.Value.Largest, over) }

func (x labelled) reduce(by func(x hlo.Value, dims ...int) hlo.Value, over string) labelled {
	_, rest := divide(x.labels, over)
	return labelled{by(x.value, placesIn(x.labels, over)...), rest}
}

// at picks one index of a dimension, and removes the dimension.
func (x labelled) at(label string, index hlo.Value) labelled {
	dim := strings.Index(x.labels, label)
	return labelled{x.value.Block(dim, index, 1).Reshape(x.value.Resized(dim).Dims...), strings.Replace(x.labels, label, "", 1)}
}

// with returns x with a part at one index of its first dimension.
func (x labelled) with(index hlo.Value, part labelled) labelled {
	value := part.ordered(x.labels[1:]).value
	return labelled{x.value.WithBlock(0, index, value.Reshape(slices.Concat([]int{1}, value.Dims)...)), x.labels}
}

// dot multiplies x and y, and sums over some of the labels that they share. The result is F32.
func (x labelled) dot(y labelled, over string) labelled {
	shared, onlyX := divide(x.labels, y.labels)
	_, onlyY := divide(y.labels, x.labels)
	_, paired := divide(shared, over)
	_, restOfX := divide(x.labels, paired)
	_, restOfY := divide(y.labels, paired)
	x, y = x.ordered(paired+restOfX), y.ordered(paired+restOfY)
	product := x.value.Dot(y.value, hlo.F32, len(paired), placesIn(x.labels, over), placesIn(y.labels, over))
	return labelled{product, paired + onlyX + onlyY}
}

// loop is Module.Loop for labelled arrays, which body may return in another order of dimensions.
func (l *lowering) loop(count hlo.Operand, state []labelled, body func(index hlo.Value, state []labelled) []labelled) []labelled {
	unwrap := func(arrays []labelled) (values []hlo.Value) {
		for i, x := range arrays {
			values = append(values, x.ordered(state[i].labels).value)
		}
		return values
	}
	wrap := func(values []hlo.Value) (arrays []labelled) {
		for i, value := range values {
			arrays = append(arrays, labelled{value, state[i].labels})
		}
		return arrays
	}
	return wrap(l.Loop(count, unwrap(state), func(index hlo.Value, values []hlo.Value) []hlo.Value {
		return unwrap(body(index, wrap(values)))
	}))
}
