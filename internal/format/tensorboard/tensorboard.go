// Package tensorboard writes the event files that TensorBoard reads.
//
// A file is a series of records, each a checksummed Event message in the wire format of protocol buffers. The few
// fields that are needed are encoded here, which spares the binary a protobuf runtime.
package tensorboard

import (
	"encoding/binary"
	"hash/crc32"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

// The numbers of the fields, from TensorBoard's event.proto, summary.proto and tensor.proto.
const (
	eventWallTime, eventStep, eventFileVersion, eventSummary, eventSessionLog = 1, 2, 3, 5, 7
	sessionStatus, statusStart                                                = 1, 1
	summaryValue                                                              = 1
	valueTag, valueScalar, valueTensor, valueMetadata                         = 1, 2, 8, 9
	metadataPlugin, pluginName                                                = 1, 1
	tensorType, tensorStrings, typeString                                     = 1, 8, 7
)

// Header returns the records that start a file. They tell a TensorBoard that has read an earlier file of the folder to
// forget it.
func Header(at time.Time) []byte {
	version := event(at, 0).bytes(eventFileVersion, []byte("brain.Event:2"))
	start := event(at, 0).bytes(eventSessionLog, message{}.integer(sessionStatus, statusStart))
	return append(record(version), record(start)...)
}

// Scalars returns the record of a step's values, by their tags.
func Scalars(at time.Time, step int, values map[string]float64) []byte {
	var summary message
	for _, tag := range slices.Sorted(maps.Keys(values)) {
		summary = summary.bytes(summaryValue, message{}.bytes(valueTag, []byte(tag)).float(valueScalar, values[tag]))
	}
	return record(event(at, step).bytes(eventSummary, summary))
}

// Text returns the record of a text, which TensorBoard shows as it is and not as Markdown.
func Text(at time.Time, tag, text string) []byte {
	indent := strings.NewReplacer("\r\n", "\n    ", "\r", "\n    ", "\n", "\n    ")
	tensor := message{}.integer(tensorType, typeString).bytes(tensorStrings, []byte(indent.Replace("\n" + text)[1:]))
	metadata := message{}.bytes(metadataPlugin, message{}.bytes(pluginName, []byte("text")))
	value := message{}.bytes(valueTag, []byte(tag)).bytes(valueTensor, tensor).bytes(valueMetadata, metadata)
	return record(event(at, 0).bytes(eventSummary, message{}.bytes(summaryValue, value)))
}

func event(at time.Time, step int) message {
	return message{}.double(eventWallTime, float64(at.UnixMicro())/1e6).integer(eventStep, uint64(step))
}

func record(m message) []byte {
	length := binary.LittleEndian.AppendUint64(nil, uint64(len(m)))
	return slices.Concat(length, checksum(length), m, checksum(m))
}

// checksum is TensorFlow's masked CRC-32C.
func checksum(data []byte) []byte {
	sum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
	return binary.LittleEndian.AppendUint32(nil, (sum>>15|sum<<17)+0xa282ead8)
}

// A message is an encoded protocol buffer. Its methods append a field.
type message []byte

const wireVarint, wire64, wireBytes, wire32 = 0, 1, 2, 5

func (m message) key(field, wire uint64) []byte { return binary.AppendUvarint(m, field<<3|wire) }

func (m message) integer(field, value uint64) message {
	if value == 0 {
		return m // as protobuf leaves out a default
	}
	return binary.AppendUvarint(m.key(field, wireVarint), value)
}

func (m message) double(field uint64, value float64) message {
	return binary.LittleEndian.AppendUint64(m.key(field, wire64), math.Float64bits(value))
}

func (m message) float(field uint64, value float64) message {
	return binary.LittleEndian.AppendUint32(m.key(field, wire32), math.Float32bits(float32(value)))
}

func (m message) bytes(field uint64, value []byte) message {
	return append(binary.AppendUvarint(m.key(field, wireBytes), uint64(len(value))), value...)
}
