// Package safetensors reads and writes model weights in the safetensors format, as one
// file or as shards with an index. Tensors stream in both directions, so none has to be
// held whole.
package safetensors

import (
	"cmp"
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/shoal/shoal/tensor"
)

const (
	prefixBytes    = 8           // a file starts with the length of its JSON header
	maxHeaderBytes = 100_000_000 // the format's own limit
	maxRank        = 32
	metadataKey    = "__metadata__"

	lfsPointerStart = "version https://git-lfs"
)

var errLFSPointer = errors.New("a Git LFS pointer, not the file itself; run `git lfs pull` in that repository")

// Info describes a stored tensor.
type Info struct {
	Name  string
	DType tensor.DType // zero for a type that can only be moved as bytes, such as I64 or F8_E4M3
	Shape tensor.Shape
	Type  string // the file's name for such a type, and otherwise empty
}

// TypeName returns the format's name for the tensor's type, such as "BF16".
func (i Info) TypeName() string { return cmp.Or(typeNames[i.DType], i.Type) }

// Bytes returns the size of the tensor's data.
func (i Info) Bytes() int64 { return int64(i.Shape.Len()) * int64(typeBits[i.TypeName()]) / 8 }

// record is a tensor's entry in the JSON header.
type record struct {
	DType   string  `json:"dtype"`
	Shape   []int   `json:"shape"`
	Offsets []int64 `json:"data_offsets"`
}

// entry is a checked record.
type entry struct {
	Info
	begin, end int64 // in the file
}

var typeNames = map[tensor.DType]string{
	tensor.Float32: "F32", tensor.BFloat16: "BF16", tensor.Float16: "F16", tensor.Int32: "I32", tensor.Uint8: "U8",
}

var typeBits = map[string]int{
	"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6,
	"BOOL": 8, "U8": 8, "I8": 8,
	"F8_E4M3": 8, "F8_E5M2": 8, "F8_E8M0": 8, "F8_E4M3FNUZ": 8, "F8_E5M2FNUZ": 8,
	"U16": 16, "I16": 16, "F16": 16, "BF16": 16,
	"U32": 32, "I32": 32, "F32": 32,
	"U64": 64, "I64": 64, "F64": 64, "C64": 64,
}

// readHeader returns the tensors of a file of the given size, in file order.
func readHeader(file io.ReaderAt, size int64) ([]entry, error) {
	start := make([]byte, min(size, 32))
	if err := readAt(file, start, 0); err != nil {
		return nil, err
	}
	if size <= prefixBytes {
		return nil, damaged("truncated to %d bytes", size)
	}
	length := binary.LittleEndian.Uint64(start)
	if length > maxHeaderBytes || start[prefixBytes] != '{' {
		return nil, explainForeignFile(string(start), length)
	}
	dataStart := prefixBytes + int64(length)
	if dataStart > size {
		return nil, damaged("truncated: the header needs %d bytes but the file has %d", dataStart, size)
	}
	header := make([]byte, length)
	if err := readAt(file, header, prefixBytes); err != nil {
		return nil, err
	}
	entries, err := parseHeader(header, dataStart)
	if err == nil {
		err = checkTiling(entries, dataStart, size)
	}
	if err != nil {
		return nil, damaged("%w", err)
	}
	return entries, nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf(format+"; download or save the model again", args...)
}

// explainForeignFile names what a file that does not start like safetensors is instead.
func explainForeignFile(start string, headerLength uint64) error {
	switch {
	case strings.HasPrefix(start, lfsPointerStart):
		return errLFSPointer
	case strings.HasPrefix(start, "PK\x03\x04"), strings.HasPrefix(start, "\x80\x02\x8a"):
		return errors.New("a PyTorch pickle, not a safetensors file; " + PickleRemedy)
	case strings.HasPrefix(start, "GGUF"):
		return errors.New("a GGUF file; use the model's safetensors release")
	case start[prefixBytes] == '{':
		return damaged("the header claims %d bytes, over the limit of %d", headerLength, maxHeaderBytes)
	}
	return damaged("not a safetensors file: it starts with %.16q", start)
}

func parseHeader(header []byte, dataStart int64) ([]entry, error) {
	var members map[string]jsontext.Value
	if err := json.Unmarshal(header, &members); err != nil {
		return nil, fmt.Errorf("invalid header: %.200w", err)
	}
	delete(members, metadataKey)
	entries := make([]entry, 0, len(members))
	for _, name := range slices.Sorted(maps.Keys(members)) {
		e, err := parseEntry(name, members[name], dataStart)
		if err != nil {
			return nil, fmt.Errorf("tensor %.200q: %.200w", name, err)
		}
		entries = append(entries, e)
	}
	slices.SortStableFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.begin, b.begin), cmp.Compare(a.end, b.end))
	})
	return entries, nil
}

func parseEntry(name string, text jsontext.Value, dataStart int64) (entry, error) {
	var r record
	if err := json.Unmarshal(text, &r); err != nil {
		return entry{}, err
	}
	if r.DType == "" || r.Shape == nil || len(r.Offsets) != 2 {
		return entry{}, errors.New("needs a dtype, a shape and two data_offsets")
	}
	size, err := byteSize(r.DType, r.Shape)
	if err != nil {
		return entry{}, err
	}
	begin, end := r.Offsets[0], r.Offsets[1]
	if begin < 0 || end < begin || end > math.MaxInt64-dataStart {
		return entry{}, fmt.Errorf("data_offsets %v are not a range", r.Offsets)
	}
	if end-begin != size {
		return entry{}, fmt.Errorf("%s%v takes %d bytes but data_offsets span %d", r.DType, r.Shape, size, end-begin)
	}
	e := entry{Info{Name: name, Shape: r.Shape, Type: r.DType}, dataStart + begin, dataStart + end}
	for dtype, typeName := range typeNames {
		if typeName == r.DType {
			e.DType, e.Type = dtype, ""
		}
	}
	return e, nil
}

// byteSize returns the space that a tensor takes, and refuses shapes that could overflow.
func byteSize(typeName string, shape tensor.Shape) (int64, error) {
	bits, known := typeBits[typeName]
	if !known {
		return 0, fmt.Errorf("unknown dtype %.20q", typeName)
	}
	if len(shape) > maxRank {
		return 0, fmt.Errorf("%d dimensions are over the limit of %d", len(shape), maxRank)
	}
	bound := bits
	for _, size := range shape {
		if size < 0 || size > math.MaxInt/bound {
			return 0, fmt.Errorf("shape %v is negative or too large", shape)
		}
		bound *= max(size, 1)
	}
	bits *= shape.Len()
	if bits%8 != 0 {
		return 0, fmt.Errorf("%s%v does not fill whole bytes", typeName, shape)
	}
	return int64(bits / 8), nil
}

// checkTiling confirms that sorted entries cover the file's data exactly once.
func checkTiling(entries []entry, dataStart, fileSize int64) error {
	end := dataStart
	for i, e := range entries {
		if e.begin < end {
			return fmt.Errorf("tensors %.200q and %.200q overlap", entries[i-1].Name, e.Name)
		}
		if e.begin > end {
			return fmt.Errorf("a gap of %d bytes precedes tensor %.200q", e.begin-end, e.Name)
		}
		end = e.end
	}
	if end > fileSize {
		return fmt.Errorf("truncated: the tensors need %d bytes but the file has %d", end, fileSize)
	}
	if end < fileSize {
		return fmt.Errorf("%d stray bytes follow the last tensor", fileSize-end)
	}
	return nil
}

// encodeHeader sorts entries, lays them out back to back and returns the bytes that precede their
// data. It turns each entry's range from 0..size into its place in the file.
func encodeHeader(entries []*pending) ([]byte, error) {
	// Widest type first, after a header padded to 8 bytes, keeps every tensor aligned.
	slices.SortStableFunc(entries, func(a, b *pending) int { return typeBits[b.TypeName()] - typeBits[a.TypeName()] })
	members := map[string]any{metadataKey: map[string]string{"format": "pt"}}
	var offset int64
	for _, e := range entries {
		e.begin, e.end = offset, offset+e.end
		offset = e.end
		members[e.Name] = record{e.TypeName(), e.Shape, []int64{e.begin, e.end}}
	}
	text, err := json.Marshal(members, json.Deterministic(true))
	if err != nil {
		return nil, err
	}
	text = append(text, strings.Repeat(" ", -len(text)&7)...)
	header := append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)
	for _, e := range entries {
		e.begin += int64(len(header))
		e.end += int64(len(header))
	}
	return header, nil
}

// readAt fills buffer from a range that is known to be inside the file.
func readAt(file io.ReaderAt, buffer []byte, offset int64) error {
	n, err := file.ReadAt(buffer, offset)
	if n == len(buffer) {
		return nil
	}
	if errors.Is(err, io.EOF) {
		return errors.New("the file was truncated while in use")
	}
	return err
}
