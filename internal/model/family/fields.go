package family

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/shoal/shoal/internal/base/suggest"
)

// fields reads one JSON object of a config. A field that is absent or null has its default. So does one that is
// wrong, and the first such error is kept, so that a family reads and builds straight through and is checked once.
// Reading a field is what makes it known.
type fields struct {
	*reading
	prefix            string // the path to this object, such as "rope_scaling."
	stored, overrides map[string]any
	values            map[string]any // the two merged
	known             []string
}

// reading is the state that the objects of one config share.
type reading struct {
	path string
	err  error // the first
}

func newFields(r *reading, prefix string, stored, overrides map[string]any) *fields {
	return &fields{reading: r, prefix: prefix, stored: stored, overrides: overrides, values: merge(stored, overrides)}
}

// failf records an error that begins with where the field was written, and its name.
func (f *fields) failf(name, format string, args ...any) {
	if f.err != nil {
		return
	}
	origin := f.path
	if f.overridden(name) {
		origin = overridesKey
	}
	f.err = fmt.Errorf("%s: %s%s %s", origin, f.prefix, printable(name), fmt.Sprintf(format, args...))
}

// printable quotes a name from a file unless it is short and plain.
func printable(name string) string {
	if quoted := show(name); name == "" || quoted != `"`+name+`"` {
		return quoted
	}
	return name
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
	_, present := f.values[name]
	return f.get(name) == nil && present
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

func asInteger(value any) (int, bool) {
	number, _ := value.(jsontext.Value)
	n, err := strconv.Atoi(string(number))
	return n, err == nil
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

// rate reads a probability of dropout.
func (f *fields) rate(name string, fallback float64) float64 {
	return f.number(name, fallback, "at least 0 and below 1", func(x float64) bool { return 0 <= x && float32(x) < 1 })
}

// tokenIDs reads an id or a list of them, and returns those in the vocabulary. Here null means none.
func (f *fields) tokenIDs(name string, fallback, vocabulary int) []int {
	value := f.get(name)
	listed, isList := value.([]any)
	if _, present := f.values[name]; !present {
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

// checkMultiple requires that one size, already read, is a multiple of another.
func (f *fields) checkMultiple(name string, size int, divisorName string, divisor int) {
	if size%divisor == 0 {
		return
	}
	if f.overridden(divisorName) {
		f.failf(divisorName, "(%d) must divide %s (%d)", divisor, name, size)
	}
	f.failf(name, "(%d) must be a multiple of %s (%d)", size, divisorName, divisor)
}

// ignore accepts fields that do not change the model's arithmetic. Each group is names with spaces between.
func (f *fields) ignore(groups ...string) {
	for _, group := range groups {
		f.known = append(f.known, strings.Fields(group)...)
	}
}

// refuse accepts the field of a missing feature only while it is switched off.
func (f *fields) refuse(name, remedy string) {
	value := f.get(name)
	if object, ok := value.(map[string]any); value != nil && value != false && (!ok || len(object) > 0) {
		f.failf(name, "is not supported; %s", remedy)
	}
}

// refuseUnread refuses the fields that nothing has read, since any of them might change the model.
func (f *fields) refuseUnread() {
	for _, name := range slices.Sorted(maps.Keys(f.overrides)) {
		_, stored := f.stored[name]
		if dropped := stored && f.overrides[name] == nil; !dropped && !slices.Contains(f.known, name) {
			f.failf(name, "is not a field of this model%s", cmp.Or(suggest.Hint(name, f.known), "; remove it"))
			return
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.values)) {
		if f.values[name] != nil && !slices.Contains(f.known, name) {
			f.failf(name, "is not a field that shoal knows; if the model works without it, set it to null in %s "+
				"to drop it%s", overridesKey, suggest.Hint(name, f.known))
			return
		}
	}
}
