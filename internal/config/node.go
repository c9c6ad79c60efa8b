package config

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/shoal/shoal/internal/base/arith"
)

type shape int

const (
	null shape = iota
	scalar
	list
	mapping
)

// A node is a JSON value, or a YAML one with its aliases and merge keys resolved. A scalar keeps its text, so that
// its key decides its type: 1e-5 is a number for learning_rate, and 007 a name for output_dir.
type node struct {
	shape   shape
	at      place
	text    string
	quoted  bool
	items   []*node
	entries []entry

	size, depth int  // counted with aliases expanded
	aliased     bool // an alias refers to this node
}

type entry struct {
	name  string
	at    place
	value *node
}

func literal(text string) *node { return &node{shape: scalar, text: text} }

// field returns the value of the entry called name, or nil if n has none.
func (n *node) field(name string) *node {
	for _, e := range n.entries {
		if e.name == name {
			return e.value
		}
	}
	return nil
}

// boolean reads the spellings of YAML 1.1, which axolotl follows.
func (n *node) boolean() (value, ok bool) {
	switch strings.ToLower(n.text) {
	case "true", "yes", "on":
		return true, true
	case "false", "no", "off":
		return false, true
	}
	return false, false
}

// number reads a finite decimal number, whose digits may be grouped with underscores.
func (n *node) number() (value float64, ok bool) {
	if strings.HasPrefix(n.text, "_") {
		return 0, false
	}
	value, err := strconv.ParseFloat(strings.ReplaceAll(strings.TrimSpace(n.text), "_", ""), 64)
	return value, err == nil && arith.IsFinite(value)
}

// String describes n for a message.
func (n *node) String() string {
	switch n.shape {
	case null:
		return "nothing"
	case list:
		return "a list"
	case mapping:
		return "a map"
	}
	return printable(n.text)
}

// printable makes text from the input fit in a one-line message, and quotes it unless it is one visible word.
func printable(text string) string {
	const most = 80
	if len(text) > most {
		return fmt.Sprintf("%.*q...", most, text)
	}
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
