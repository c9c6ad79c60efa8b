package pjrt

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"unsafe"
)

// Options configures a client or a topology. Each value is a string, an int, an []int, a float32 or a bool.
type Options map[string]any

func (o Options) pin(s *series) list {
	var options []namedValue
	for name, value := range o {
		option := namedValue{header: header{size: unsafe.Sizeof(namedValue{})}, name: pin(s, []byte(name))}
		switch value := value.(type) {
		case string:
			option.kind, option.value = textKind, pin(s, []byte(value))
		case int:
			option.kind, option.value = intKind, list{uintptr(value), 1}
		case []int:
			option.kind, option.value = listKind, pin(s, value)
		case float32:
			option.kind, option.value = floatKind, list{uintptr(math.Float32bits(value)), 1}
		case bool:
			option.kind, option.value = boolKind, list{uintptr(bit(value)), 1}
		default:
			panic(fmt.Sprintf("pjrt: the option %s is a %T", name, value))
		}
		options = append(options, option)
	}
	return pin(s, options)
}

func bit(on bool) uint64 {
	if on {
		return 1
	}
	return 0
}

// Flags are XLA's. Each is a bool, or else a string, which also serves for numbers.
type Flags map[string]any

// A Source is what a compiler is given.
type Source struct {
	// Module is StableHLO, as text.
	Module            []byte
	Results, Replicas int
	// Memory is the bytes of each device that the schedule may use. With 0, XLA assumes 80% of the card.
	Memory int64
	Flags  Flags
}

// Options returns all but the module as a CompileOptionsProto. Equal sources give equal bytes.
func (s Source) Options() []byte {
	number := func(field, value uint64) []byte { return binary.AppendUvarint([]byte{byte(field << 3)}, value) }
	nested := func(field uint64, parts ...[]byte) []byte {
		content := slices.Concat(parts...)
		return append(binary.AppendUvarint([]byte{byte(field<<3 | 2)}, uint64(len(content))), content...)
	}
	// These are the numbers of the fields in compile_options.proto.
	const buildOptions, deviceOrdinal, replicaCount, partitionCount, deviceMemorySize = 3, 1, 4, 5, 15
	const overrides, key, value, textValue, boolValue = 7, 1, 2, 1, 2
	const anyDevice = math.MaxUint64
	options := nested(buildOptions, number(deviceOrdinal, anyDevice), number(replicaCount, uint64(s.Replicas)),
		number(partitionCount, 1), number(deviceMemorySize, uint64(s.Memory)))
	for _, name := range slices.Sorted(maps.Keys(s.Flags)) {
		setting := number(boolValue, bit(s.Flags[name] == true))
		if text, ok := s.Flags[name].(string); ok {
			setting = nested(textValue, []byte(text))
		}
		options = append(options, nested(overrides, nested(key, []byte(name)), nested(value, setting))...)
	}
	return options
}

// pin returns the address of the module as a PJRT_Program.
func (s Source) pin(in *series) uintptr {
	return pinRecord(in, program{code: pin(in, s.Module), format: pin(in, []byte("mlir"))})
}
