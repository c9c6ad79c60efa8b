package chat

import (
	"errors"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// ownFilters replace those of the engine that differ from Jinja's.
var ownFilters = map[string]jinja.Value{"dictsort": jinja.NewCallable("dictsort", dictsort)}

// dictsort returns a dict's items in the order of their keys. Unlike the engine's, it ignores case unless told otherwise.
func dictsort(args arguments, kw keywords) (jinja.Value, error) {
	if !args[0].IsDict() {
		return listOf(), nil
	}
	option := func(position int, name string) jinja.Value {
		if position < len(args) {
			return args[position]
		}
		return kw[name]
	}
	if by := option(2, "by"); by.IsString() && by.AsString() != "key" {
		return jinja.None(), errors.New("dictsort can sort only by key")
	}
	var items [][2]string // what each key is sorted as, and the key
	for _, key := range args[0].AsDict().Keys {
		sorted := key
		if !option(1, "case_sensitive").IsTruthy() {
			sorted = strings.ToLower(key)
		}
		items = append(items, [2]string{sorted, key})
	}
	direction := 1
	if option(3, "reverse").IsTruthy() {
		direction = -1
	}
	slices.SortStableFunc(items, func(a, b [2]string) int { return direction * strings.Compare(a[0], b[0]) })
	pairs := make([]jinja.Value, len(items))
	for i, item := range items {
		pairs[i] = listOf(jinja.NewString(item[1]), args[0].AsDict().Data[item[1]])
	}
	return listOf(pairs...), nil
}
