package dataset

import "fmt"

// A namedColumn is one that a key of the config names.
type namedColumn struct{ key, column string }

// optionalColumns returns the columns that the config names and that a row may lack. Some row must have each, or its name
// is mistyped. The usual name is no mistake: configs often spell out the defaults.
func (s Source) optionalColumns() (named []namedColumn) {
	add := func(key, column, usual string) {
		if column != "" && column != usual {
			named = append(named, namedColumn{key, column})
		}
	}
	add("field_input", s.Custom.FieldInput, "input")
	add("field_system", s.Custom.FieldSystem, "system")
	add("field_history", s.Custom.FieldHistory, "history")
	add("field_tools", s.Chat.FieldTools, "tools")
	return named
}

// checkSeen fails unless seen has a bit set for each of the source's optional columns, and above those for each
// field of a message that the config names.
func (s Source) checkSeen(seen uint) error {
	for i, n := range s.optionalColumns() {
		if seen&(1<<i) == 0 {
			return fmt.Errorf("%s is %.40q, but no row has that column; correct the name, or remove the key", n.key, n.column)
		}
	}
	return s.Chat.CheckNamed(seen >> len(s.optionalColumns()))
}
