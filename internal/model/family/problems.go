package family

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/suggest"
)

// reading is the state that the objects of one config share.
type reading struct {
	path     string
	problems []error
	faulty   map[string]bool // the paths of the fields that have a problem
	notices  []string
}

// err returns all the problems, one to a line.
func (r *reading) err() error { return errors.Join(r.problems...) }

// about returns a message that begins with where the field was written, and its name.
func (f *fields) about(name, format string, args ...any) string {
	origin := f.path
	if f.overridden(name) {
		origin = overridesKey
	}
	return fmt.Sprintf("%s: %s%s %s", origin, f.prefix, printable(name), fmt.Sprintf(format, args...))
}

// printable quotes a name from a file unless it is short and plain.
func printable(name string) string {
	if quoted := show(name); name == "" || quoted != `"`+name+`"` {
		return quoted
	}
	return name
}

// failf records the first problem of a field.
func (f *fields) failf(name, format string, args ...any) {
	if !f.faulty[f.prefix+name] {
		f.faulty[f.prefix+name] = true
		f.problems = append(f.problems, errors.New(f.about(name, format, args...)))
	}
}

// conflictf records that a field does not fit another. After any problem it says nothing, since one of the two may be
// only the default that stands in for a wrong value.
func (f *fields) conflictf(name, format string, args ...any) {
	if len(f.problems) == 0 {
		f.failf(name, format, args...)
	}
}

func (f *fields) noticef(name, format string, args ...any) {
	f.notices = append(f.notices, f.about(name, format, args...))
}

// checkMultiple requires that one size, already read, is a multiple of another.
func (f *fields) checkMultiple(name string, size int, divisorName string, divisor int) {
	if size%divisor == 0 {
		return
	}
	if f.overridden(divisorName) {
		f.conflictf(divisorName, "(%d) must divide %s (%d)", divisor, name, size)
	}
	f.conflictf(name, "(%d) must be a multiple of %s (%d)", size, divisorName, divisor)
}

// refuse accepts the field of a missing feature only while it is switched off.
func (f *fields) refuse(name, remedy string) {
	if !isOff(f.get(name)) {
		f.failf(name, "is not supported; %s", remedy)
	}
}

func isOff(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) == 0
	case map[string]any:
		return len(value) == 0
	}
	return value == nil || value == false
}

// allow lets overrides add fields that do not change the model's arithmetic. Each group is names with spaces between.
func (f *fields) allow(groups ...string) {
	for _, group := range groups {
		f.known = append(f.known, strings.Fields(group)...)
	}
}

// refuseTypos refuses each override of a field that nothing has read and that the file does not have.
func (f *fields) refuseTypos() {
	for _, name := range slices.Sorted(maps.Keys(f.overrides)) {
		if _, stored := f.stored[name]; !stored && !slices.Contains(f.known, name) {
			f.failf(name, "is not a field of this model%s", cmp.Or(suggest.Hint(name, f.known), "; remove it"))
		}
	}
}
