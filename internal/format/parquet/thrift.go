package parquet

import "github.com/parquet-go/parquet-go/encoding/thrift"

const (
	maxThriftDepth   = 32
	maxThriftStructs = 1 << 21 // A column of a row group takes about six.
)

// decodeThrift decodes the struct that text starts with, and returns its length. It walks the struct first, because
// the decoder trusts the lengths and the nesting that it finds.
func decodeThrift(text []byte, v any) (n int, err error) {
	defer catch(&err)
	w := thriftWalker{cursor: cursor{text}}
	w.skip(thrift.STRUCT, 0)
	n = len(text) - len(w.rest)
	expect(thrift.Unmarshal(new(thrift.CompactProtocol), text[:n], v) == nil)
	return n, nil
}

// A thriftWalker passes over the parts of Thrift's compact protocol that Parquet uses.
type thriftWalker struct {
	cursor
	structs int
}

func (w *thriftWalker) skip(kind thrift.Type, depth int) {
	expect(depth <= maxThriftDepth && w.structs <= maxThriftStructs)
	switch kind {
	case thrift.TRUE, thrift.FALSE, thrift.I8:
		w.take(1)
	case thrift.I16, thrift.I32, thrift.I64:
		w.uvarint()
	case thrift.DOUBLE:
		w.take(8)
	case thrift.BINARY:
		w.take(w.uvarint())
	case thrift.LIST:
		w.skipList(depth)
	case thrift.STRUCT:
		w.skipStruct(depth)
	default:
		fail(errDamaged)
	}
}

func (w *thriftWalker) skipList(depth int) {
	header := w.fixed(1)
	n := header >> 4
	if n == 15 {
		n = w.uvarint()
	}
	for range n {
		w.skip(thrift.Type(header&15), depth+1)
	}
}

func (w *thriftWalker) skipStruct(depth int) {
	w.structs++
	for header := w.fixed(1); header != 0; header = w.fixed(1) {
		if header>>4 == 0 {
			w.uvarint() // the field's id
		}
		if kind := thrift.Type(header & 15); kind != thrift.TRUE && kind != thrift.FALSE { // A field's type is its truth.
			w.skip(kind, depth+1)
		}
	}
}
