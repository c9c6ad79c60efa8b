package chat

import (
	"cmp"
	"slices"
)

// Columns returns the columns of which a row must have one, and every column that is read.
func (o Options) Columns() (key, all []string) {
	key = []string{"messages", "conversations", "prompt"}
	if o.FieldMessages != "" {
		key = []string{o.FieldMessages}
	}
	return key, slices.Concat(key, []string{cmp.Or(o.FieldTools, "tools"), system})
}
