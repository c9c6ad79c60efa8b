package parquet

import (
	"encoding/json/jsontext"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"

	"github.com/shoal/shoal/internal/base/arith"
)

// A rowWriter assembles the columns' next values into JSON.
type rowWriter struct {
	text  []byte
	limit int
	nulls int // null fields left out of text, which count against the limit all the same
}

func (w *rowWriter) write(root *node) []byte {
	w.text, w.nulls = w.text[:0], 0
	for _, c := range root.columns {
		expect(c.next.repetition == 0)
	}
	w.object(root, true)
	return w.text
}

func (w *rowWriter) put(s string) { w.text = append(w.text, s...) }

// absent reports whether a field is null or an empty list, and if so passes over it.
func (w *rowWriter) absent(n *node) bool {
	if n.columns[0].next.definition >= n.definition {
		return false
	}
	w.checkRoom(0)
	for _, c := range n.columns {
		c.advance()
	}
	return true
}

func (w *rowWriter) field(n *node) {
	switch {
	case n.repeated:
		w.list(n)
	case w.absent(n):
		w.put("null")
	default:
		w.content(n)
	}
}

func (w *rowWriter) list(n *node) {
	brackets := "[]"
	if n.shape == entry {
		brackets = "{}"
	}
	w.put(brackets[:1])
	if !w.absent(n) {
		w.content(n)
		first := n.columns[0]
		for first.more && first.next.repetition == n.repetition {
			w.put(",")
			w.content(n)
		}
	}
	w.put(brackets[1:])
}

// content writes one occurrence of a field that is present.
func (w *rowWriter) content(n *node) {
	switch n.shape {
	case leaf:
		w.value(n.columns[0])
	case object:
		w.object(n, false)
	case wrapper:
		w.field(n.children[0])
	case entry:
		w.value(n.columns[0])
		w.put(":")
		w.field(n.children[1])
	}
}

func (w *rowWriter) object(n *node, withNulls bool) {
	w.put("{")
	start := len(w.text)
	for _, child := range n.children {
		if !withNulls && child.optional && w.absent(child) {
			w.nulls++
			continue
		}
		if len(w.text) > start {
			w.put(",")
		}
		w.text = append(w.text, child.key...)
		w.field(child)
	}
	w.put("}")
}

func (w *rowWriter) value(c *column) {
	raw := c.value()
	w.checkRoom(len(raw))
	// What is not valid as JSON can only be the text itself.
	if c.holdsJSON && jsontext.Value(raw).IsValid(jsontext.AllowDuplicateNames(true)) {
		w.text = append(w.text, raw...)
	} else {
		w.text = appendValue(w.text, raw, c.element)
	}
	w.checkRoom(0)
	c.advance()
}

func (w *rowWriter) checkRoom(more int) {
	if len(w.text)+w.nulls+more > w.limit {
		fail(fmt.Errorf("the row is larger than the limit of %d MiB; split it", w.limit>>20))
	}
}

// appendValue appends the JSON for a value in the plain encoding.
func appendValue(dst, raw []byte, e *format.SchemaElement) []byte {
	switch bits := littleEndian(raw); e.Type.V {
	case format.Boolean:
		return strconv.AppendBool(dst, bits != 0)
	case format.Int32, format.Int64:
		return appendInteger(dst, bits, e)
	case format.Float:
		return appendFloat(dst, float64(math.Float32frombits(uint32(bits))), 32)
	case format.Double:
		return appendFloat(dst, math.Float64frombits(bits), 64)
	case format.ByteArray:
		if quoted, err := jsontext.AppendQuote(dst, raw); err == nil {
			return quoted
		} else if isText(e) || isJSON(e) {
			fail(fmt.Errorf("column %q has text that is not valid UTF-8; write the file again", e.Name))
		}
	}
	return append(dst, "null"...)
}

func appendInteger(dst []byte, bits uint64, e *format.SchemaElement) []byte {
	n := int64(bits)
	if e.Type.V == format.Int32 {
		n = int64(int32(bits))
	}
	switch integer, _ := e.LogicalType.Value.(*format.IntType); {
	case integer != nil && !integer.IsSigned:
		return strconv.AppendUint(dst, bits, 10)
	case is[*format.DateType](e, deprecated.Date):
		return strconv.AppendQuote(dst, time.Unix(n*24*60*60, 0).UTC().Format(time.DateOnly))
	case is[*format.DecimalType](e, deprecated.Decimal):
		return append(dst, "null"...) // as for decimals stored in bytes
	}
	return strconv.AppendInt(dst, n, 10)
}

// appendFloat keeps a whole number a float, as Python does.
func appendFloat(dst []byte, x float64, bits int) []byte {
	switch {
	case !arith.IsFinite(x):
		return append(dst, "null"...)
	case x == math.Trunc(x) && math.Abs(x) < 1e16:
		return strconv.AppendFloat(dst, x, 'f', 1, bits)
	}
	return jsontext.AppendFloat(dst, x, bits)
}
