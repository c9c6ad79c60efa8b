package config

import (
	"slices"
	"strings"
)

// Class says what shoal does with a key.
type Class int

// The classes of key. Any other key is unknown, and refused.
const (
	Honoured    Class = iota // it does what it does in axolotl
	NoEffect                 // it cannot change a run here, and is listed in a notice
	Skipped                  // it asks for a service that the run can do without, and draws a warning
	Unsupported              // it asks for a training feature that shoal lacks, and is refused unless switched off
)

// Key describes one setting.
type Key struct {
	Name    string
	Aliases []string
	Class   Class
	Subject string // the heading that help lists it under; only an honoured key of the top level has one
	Type    string // such as "bool" or "integer"; empty if any value goes
	Default string // as YAML; for a key that is not honoured, a value that asks for nothing
	Doc     string // one line; for a key that is not honoured, the reason or the missing feature

	required bool
	rival    string   // a key that says the same thing another way, so that only one of the two may be set
	inner    table    // the keys of a block, or of each entry of a list
	words    []string // the words that it takes; for a string, the only ones
	field    any      // points to where read stores the value, if that is one place
	// read takes in a value that is not null. Without it, Class alone decides what happens.
	read func(d *decoder, key string, n *node) error
}

// Keys returns every top-level key, the honoured ones first. Each is also a command-line flag.
func Keys() []Key { return new(decoder).keys() }

// Words returns the values that a key takes, if they are few enough to offer.
func (k Key) Words() []string {
	if k.Type == "bool" {
		return slices.Concat([]string{"true", "false"}, k.words)
	}
	return slices.Clone(k.words)
}

func flagName(key string) string { return strings.ReplaceAll(key, "_", "-") }

// honour returns a key whose value is parsed as kind and stored in field.
func honour[V any](name string, field *V, kind kind[V], fallback, doc string) Key {
	read := func(_ *decoder, _ string, n *node) error {
		value, err := kind.parse(n)
		if err == nil {
			*field = value
		}
		return err
	}
	return Key{Name: name, Type: kind.name, Default: fallback, Doc: doc, words: kind.words, field: field, read: read}
}

// honourList returns a key whose value is a list, or one item alone. Item i has a place of its own, as "name[i]".
func honourList[V any](name string, field *[]V, item kind[V], doc string) Key {
	return Key{Name: name, Type: "list", Doc: doc, read: func(d *decoder, key string, n *node) error {
		*field = decodeList(d, key, item, n)
		return nil
	}}
}

func decodeList[V any](d *decoder, key string, item kind[V], n *node) []V {
	items, values := n.items, []V{} // an empty list differs from one that is unset
	if n.shape != list {
		items = []*node{n}
	}
	for i, n := range items {
		itemKey := indexed(key, i)
		d.places[itemKey] = n.at
		value, err := item.parse(n)
		d.fail(itemKey, err)
		values = append(values, value)
	}
	return values
}

// block returns a key whose value is a map of keys.
func block(name string, keys table) Key {
	return Key{Name: name, Type: "map", inner: keys, read: func(d *decoder, key string, n *node) error {
		return d.decodeBlock(key, keys, n)
	}}
}

func (k Key) alias(names ...string) Key {
	k.Aliases = names
	return k
}

func (k Key) require() Key {
	k.required = true
	return k
}

func (k Key) excluding(rival string) Key {
	k.rival = rival
	return k
}

// group returns keys that share a class and a reason. Names are separated by white space, and NAME=VALUE gives
// a key its neutral value.
func group(class Class, doc, names string) table {
	var keys table
	for field := range strings.FieldsSeq(names) {
		name, neutral, _ := strings.Cut(field, "=")
		keys = append(keys, Key{Name: name, Class: class, Default: neutral, Doc: doc})
	}
	return keys
}

// switchedOff reports whether n, as the value of a key that is not honoured, asks for nothing.
func (k Key) switchedOff(n *node) bool {
	if enabled := n.field("enabled"); enabled != nil {
		return k.switchedOff(enabled)
	}
	if n.shape != scalar {
		return len(n.items)+len(n.entries) == 0
	}
	if on, ok := n.boolean(); ok {
		return on == (k.Default == "true")
	}
	if number, ok := n.number(); ok {
		neutral, hasNeutral := literal(k.Default).number()
		return number == 0 || hasNeutral && number == neutral
	}
	return n.text == "" || n.text == k.Default || strings.EqualFold(n.text, "none")
}

// A table lists the keys that one map may hold.
type table []Key

func (t table) find(name string) (Key, bool) {
	i := slices.IndexFunc(t, func(k Key) bool { return k.Name == name || slices.Contains(k.Aliases, name) })
	if i < 0 {
		return Key{}, false
	}
	return t[i], true
}

func (t table) names() []string {
	var names []string
	for _, k := range t {
		names = append(append(names, k.Name), k.Aliases...)
	}
	return names
}

// about puts each key of t under a subject.
func (t table) about(subject string) table {
	for i := range t {
		t[i].Subject = subject
	}
	return t
}

// alsoPrefixed lets each key of t be spelt with prefix too.
func (t table) alsoPrefixed(prefix string) table {
	for i, k := range t {
		t[i] = k.alias(prefix + k.Name)
	}
	return t
}
