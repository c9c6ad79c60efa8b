package parquet

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"

	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"
)

const (
	maxDepth   = 100
	maxColumns = 10_000
)

// A node is a field of the schema.
type node struct {
	name               string
	key                []byte // its name in JSON, and a colon
	optional, repeated bool
	levels             // that a value has when this field is present, and when it repeats
	shape              shape
	children           []*node
	columns            []*column // those at its leaves
}

// levels place a value in its row: how many of the fields on its path are present, and which of them it repeats.
type levels struct{ definition, repetition uint64 }

type shape int

const (
	leaf    shape = iota
	object        // a struct
	wrapper       // a group that stands for its only child, as those around a list's elements do
	entry         // a text key and a value of a map
)

func newSchema(elements []format.SchemaElement) *node {
	expect(len(elements) > 0 && elements[0].NumChildren.V > 0)
	b := schemaBuilder{rest: elements[1:]}
	root := &node{shape: object}
	b.addChildren(root, &elements[0], 1)
	return root
}

// A schemaBuilder makes a tree of elements that are listed depth first.
type schemaBuilder struct {
	rest    []format.SchemaElement
	columns int
}

func (b *schemaBuilder) addChildren(parent *node, group *format.SchemaElement, depth int) {
	for range group.NumChildren.V {
		child := b.next(parent.levels, depth)
		parent.children, parent.columns = append(parent.children, child), append(parent.columns, child.columns...)
	}
}

func (b *schemaBuilder) next(above levels, depth int) *node {
	expect(len(b.rest) > 0)
	if depth > maxDepth || b.columns == maxColumns {
		fail(fmt.Errorf("the schema is over the limit of %d columns or %d levels; drop the columns that are "+
			"not needed", maxColumns, maxDepth))
	}
	e := &b.rest[0]
	b.rest = b.rest[1:]
	repetition := e.RepetitionType.V
	n := &node{name: e.Name, levels: above}
	n.optional, n.repeated = repetition == format.Optional, repetition == format.Repeated
	n.key, _ = jsontext.AppendQuote(nil, e.Name) // It replaces what is not UTF-8.
	n.key = append(n.key, ':')
	if n.optional || n.repeated {
		n.definition++
	}
	if n.repeated {
		n.repetition++
	}
	if e.NumChildren.V < 1 {
		b.columns++
		n.columns = []*column{{element: e, most: n.levels, holdsJSON: isJSON(e)}}
		return n
	}
	b.addChildren(n, e, depth+1)
	n.settleShape(e)
	return n
}

// settleShape recognises lists and maps, the older two-level lists included.
func (n *node) settleShape(e *format.SchemaElement) {
	n.shape = object
	inner := n.children[0]
	if len(n.children) > 1 || !inner.repeated {
		return
	}
	switch {
	case is[*format.ListType](e, deprecated.List):
		n.shape = wrapper
		isElement := slices.Contains([]string{`"array":`, `"` + e.Name + `_tuple":`}, string(inner.key))
		if len(inner.children) == 1 && !inner.children[0].repeated && !isElement {
			inner.shape = wrapper
		}
	case is[*format.MapType](e, deprecated.Map):
		n.shape = wrapper
		if len(inner.children) != 2 {
			return
		}
		if key := inner.children[0]; key.shape == leaf && key.levels == inner.levels && isText(key.columns[0].element) {
			inner.shape = entry
		}
	}
}

// is reports whether an element has the logical type T, or the annotation that older writers use for it.
func is[T format.LogicalTypeValue](e *format.SchemaElement, older deprecated.ConvertedType) bool {
	_, ok := e.LogicalType.Value.(T)
	return ok || e.ConvertedType.Valid && e.ConvertedType.V == older
}

func isJSON(e *format.SchemaElement) bool {
	return e.Type.V == format.ByteArray && is[*format.JsonType](e, deprecated.Json)
}

func isText(e *format.SchemaElement) bool {
	return e.Type.V == format.ByteArray && is[*format.StringType](e, deprecated.UTF8)
}
