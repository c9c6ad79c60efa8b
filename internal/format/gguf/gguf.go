// Package gguf writes version 3 of GGUF, the file format of llama.cpp and Ollama.
package gguf

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

// Magic starts every file.
const Magic = "GGUF"

const (
	version   = 3
	alignment = 32
)

// A Field is an entry of the metadata. Its value is a bool, an int that is not negative, a float64, a string, or a slice
// of bool, int32, float32 or string. An int is stored as a uint32, and a float64 as a float32.
type Field struct {
	Key   string
	Value any
}

// A Tensor has up to four dimensions. Its rows lie along the last.
type Tensor struct {
	Name  string
	Type  Type
	Shape []int // outermost first
	// Rows passes all the values to emit, in order and in whole rows.
	Rows func(emit func(values []float32) error) error
}

func (t *Tensor) elements() int {
	count := 1
	for _, size := range t.Shape {
		count *= size
	}
	return count
}

// A File is what Write writes.
type File struct {
	Fields  []Field
	Tensors []Tensor
}

// Size returns the bytes that Write will write.
func (f *File) Size() int64 {
	size := int64(len(f.header()))
	for _, t := range f.Tensors {
		size += aligned(t.Type.bytes(t.elements()))
	}
	return size
}

func aligned(size int64) int64 { return (size + alignment - 1) / alignment * alignment }

// Write streams the file.
func (f *File) Write(w io.Writer) error {
	out := bufio.NewWriterSize(w, 1<<20)
	if _, err := out.Write(f.header()); err != nil {
		return err
	}
	var encoded []byte
	for _, t := range f.Tensors {
		written := int64(0)
		err := t.Rows(func(values []float32) (err error) {
			encoded, err = t.Type.encode(encoded[:0], values)
			if err == nil {
				_, err = out.Write(encoded)
			}
			written += int64(len(encoded))
			return err
		})
		if want := t.Type.bytes(t.elements()); err == nil && written != want {
			err = fmt.Errorf("it came to %d bytes, not %d", written, want)
		}
		if err == nil {
			_, err = out.Write(make([]byte, aligned(written)-written))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", t.Name, err)
		}
	}
	return out.Flush()
}

var order = binary.LittleEndian

func (f *File) header() []byte {
	b := order.AppendUint32([]byte(Magic), version)
	b = order.AppendUint64(order.AppendUint64(b, uint64(len(f.Tensors))), uint64(len(f.Fields)))
	for _, field := range f.Fields {
		b = appendValue(appendText(b, field.Key), field.Value)
	}
	offset := int64(0)
	for _, t := range f.Tensors {
		b = order.AppendUint32(appendText(b, t.Name), uint32(len(t.Shape)))
		for _, size := range slices.Backward(t.Shape) {
			b = order.AppendUint64(b, uint64(size))
		}
		b = order.AppendUint64(order.AppendUint32(b, uint32(t.Type)), uint64(offset))
		offset += aligned(t.Type.bytes(t.elements()))
	}
	return append(b, make([]byte, aligned(int64(len(b)))-int64(len(b)))...)
}

func appendText(b []byte, text string) []byte {
	return append(order.AppendUint64(b, uint64(len(text))), text...)
}

// The codes of the kinds of value.
const kindUint32, kindInt32, kindFloat32, kindBool, kindText, kindArray = 4, 5, 6, 7, 8, 9

func appendValue(b []byte, value any) []byte {
	array := func(kind uint32, length int) []byte {
		return order.AppendUint64(order.AppendUint32(order.AppendUint32(b, kindArray), kind), uint64(length))
	}
	switch v := value.(type) {
	case string:
		return appendText(order.AppendUint32(b, kindText), v)
	case []string:
		b = array(kindText, len(v))
		for _, text := range v {
			b = appendText(b, text)
		}
		return b
	case bool:
		b = order.AppendUint32(b, kindBool)
	case int:
		b, value = order.AppendUint32(b, kindUint32), uint32(v)
	case float64:
		b, value = order.AppendUint32(b, kindFloat32), float32(v)
	case []bool:
		b = array(kindBool, len(v))
	case []int32:
		b = array(kindInt32, len(v))
	case []float32:
		b = array(kindFloat32, len(v))
	default:
		panic(fmt.Sprintf("gguf: a field cannot hold a %T", value))
	}
	b, _ = binary.Append(b, order, value) // these types all have a fixed size
	return b
}
