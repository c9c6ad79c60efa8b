package family

import (
	"encoding/json/jsontext"
	"math"
	"slices"
	"strconv"
)

// fields reads one JSON object of a config. A field that is absent or null has its default. So does one that is
// wrong, and the problem is kept, so that a family reads and builds straight through and is checked once. A field of
// the file that nothing reads is only saved. Reading a field is what lets an override add it.
type fields struct {
	*reading
	prefix            string // the path to this object, such as "rope_scaling."
	stored, overrides map[string]any
	values            map[string]any // the two merged
	known             []string
	perLayer          []string // the fields that per_layer_config may give a layer
}

func newFields(r *reading, prefix string, stored, overrides map[string]any) *fields {
	return &fields{reading: r, prefix: prefix, stored: stored, overrides: overrides, values: merge(stored, overrides)}
}

// has reports whether the field is present, even as null.
func (f *fields) has(name string) bool {
	_, ok := f.values[name]
	return ok
}

func (f *fields) overridden(name string) bool {
	_, ok := f.overrides[name]
	return ok
}

func (f *fields) get(name string) any {
	f.known = append(f.known, name)
	return f.values[name]
}

// isNull serves the fields whose null switches a feature off, though by default it is on. An override of null does
// that too, so here it does not drop the field, and is saved.
func (f *fields) isNull(name string) bool {
	if f.overridden(name) && f.overrides[name] == nil {
		f.values[name] = nil
	}
	return f.get(name) == nil && f.has(name)
}

func typed[T any](f *fields, name string, fallback T, expected string) T {
	value := f.get(name)
	if result, ok := value.(T); ok {
		return result
	}
	if value != nil {
		f.failf(name, "must be %s, not %s", expected, show(value))
	}
	return fallback
}

func (f *fields) flag(name string, fallback bool) bool {
	return typed(f, name, fallback, "true or false")
}

func (f *fields) text(name, fallback string) string { return typed(f, name, fallback, "a string") }

func (f *fields) list(name string) []any { return typed[[]any](f, name, nil, "a list") }

// object returns a nested object, or nil if it is absent or empty.
func (f *fields) object(name string) *fields {
	if len(typed[map[string]any](f, name, nil, "an object")) == 0 {
		return nil
	}
	stored, _ := f.stored[name].(map[string]any)
	overrides, _ := f.overrides[name].(map[string]any)
	return newFields(f.reading, f.prefix+name+".", stored, overrides)
}

// asInteger takes 8192.0 too, which some tools write for a length.
func asInteger(value any) (int, bool) {
	x, ok := asFloat(value)
	if !ok || x != math.Trunc(x) || math.Abs(x) > 1<<53 {
		return 0, false
	}
	return int(x), true
}

func asFloat(value any) (float64, bool) {
	number, _ := value.(jsontext.Value)
	x, err := strconv.ParseFloat(string(number), 64)
	return x, err == nil
}

func (f *fields) integer(name string, fallback, least, most int) int {
	value := f.get(name)
	if n, ok := asInteger(value); ok && least <= n && n <= most {
		return n
	}
	if value != nil {
		f.failf(name, "must be a whole number from %d to %d, not %s", least, most, show(value))
	}
	return fallback
}

func (f *fields) size(name string, fallback, limit int) int {
	return f.integer(name, fallback, 1, limit)
}

func (f *fields) number(name string, fallback float64, expected string, valid func(float64) bool) float64 {
	value := f.get(name)
	if x, ok := asFloat(value); ok && valid(x) {
		return x
	}
	if value != nil {
		f.failf(name, "must be %s, not %s", expected, show(value))
	}
	return fallback
}

// isPositive reports whether x is above 0 and finite, in float32 too.
func isPositive(x float64) bool { return 1e-30 <= x && x <= 1e30 }

func (f *fields) positive(name string, fallback float64) float64 {
	return f.number(name, fallback, "a number from 1e-30 to 1e30", isPositive)
}

func (f *fields) nonNegative(name string, fallback float64) float64 {
	return f.number(name, fallback, "0 or a number above it", func(x float64) bool { return x == 0 || isPositive(x) })
}

// numbers reads a list that is as long as its fallback.
func (f *fields) numbers(name string, fallback ...float64) []float64 {
	var found []float64
	for _, item := range f.list(name) {
		if x, ok := asFloat(item); ok && math.Abs(x) <= 1e30 {
			found = append(found, x)
		}
	}
	if len(found) == len(fallback) && len(f.list(name)) == len(fallback) {
		return found
	}
	if f.get(name) != nil {
		f.failf(name, "must list %d numbers, not %s", len(fallback), show(f.get(name)))
	}
	return fallback
}

// indices reads a list of whole numbers, such as layers. It gives nil if there is no list.
func (f *fields) indices(name string) []int {
	items := f.list(name)
	if items == nil {
		return nil
	}
	found := make([]int, len(items))
	for i, item := range items {
		index, ok := asInteger(item)
		if !ok {
			f.failf(name, "must list whole numbers, not %s", show(item))
		}
		found[i] = index
	}
	return found
}

// spelling returns the name under which the config has a field that goes by several. An override comes first, and is
// saved under each name that the file has.
func (f *fields) spelling(names ...string) string {
	f.allow(names...)
	chosen := names[0]
	if i := slices.IndexFunc(names, func(name string) bool { return f.overrides[name] != nil }); i >= 0 {
		chosen = names[i]
	} else if i := slices.IndexFunc(names, func(name string) bool { return f.values[name] != nil }); i >= 0 {
		chosen = names[i]
	}
	for _, name := range names {
		if f.has(name) {
			f.values[name] = f.values[chosen]
		}
	}
	return chosen
}

// rate reads a probability of dropout.
func (f *fields) rate(name string, fallback float64) float64 {
	return f.number(name, fallback, "at least 0 and below 1", func(x float64) bool { return 0 <= x && float32(x) < 1 })
}

// tokenIDs reads an id or a list of them, and returns those in the vocabulary. Here null means none.
func (f *fields) tokenIDs(name string, fallback, vocabulary int) []int {
	value := f.get(name)
	listed, isList := value.([]any)
	if !f.has(name) {
		listed = []any{jsontext.Value(strconv.Itoa(fallback))}
	} else if !isList && value != nil {
		listed = []any{value}
	}
	var ids []int
	for _, item := range listed {
		if id, ok := asInteger(item); !ok {
			f.failf(name, "must be a token id or a list of them, not %s", show(value))
		} else if 0 <= id && id < vocabulary {
			ids = append(ids, id)
		}
	}
	return ids
}
