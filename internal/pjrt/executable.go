package pjrt

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"slices"
)

// An Executable is a compiled program, of which each of the client's first devices runs a replica.
type Executable struct {
	client  *Client
	handle  uintptr
	results int
}

// Compile compiles a StableHLO module that has that many results. Flags are XLA's, each a bool or a string.
func (c *Client) Compile(module []byte, results, replicas int, flags map[string]any) (*Executable, error) {
	var pinned pins
	defer pinned.Unpin()
	format, options := []byte("mlir"), compileOptions(replicas, flags)
	program := pinned.record(pin(&pinned, module), uintptr(len(module)), pin(&pinned, format), uintptr(len(format)))
	compiled, err := c.call(clientCompile, c.handle, program, pin(&pinned, options), uintptr(len(options)))
	if err != nil {
		return nil, err
	}
	return &Executable{c, compiled[4], results}, nil
}

// compileOptions encodes a CompileOptionsProto. The numbers are those of the fields in compile_options.proto.
func compileOptions(replicas int, flags map[string]any) []byte {
	number := func(field, value uint64) []byte { return binary.AppendUvarint([]byte{byte(field << 3)}, value) }
	nested := func(field uint64, parts ...[]byte) []byte {
		content := slices.Concat(parts...)
		return append(binary.AppendUvarint([]byte{byte(field<<3 | 2)}, uint64(len(content))), content...)
	}
	const buildOptions, deviceOrdinal, replicaCount, partitionCount, anyDevice = 3, 1, 4, 5, math.MaxUint64
	const overrides, key, value, textValue, boolValue = 7, 1, 2, 1, 2
	options := nested(buildOptions,
		number(deviceOrdinal, anyDevice), number(replicaCount, uint64(replicas)), number(partitionCount, 1))
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		setting := number(boolValue, 0)
		if text, ok := flags[name].(string); ok {
			setting = nested(textValue, []byte(text))
		} else if flags[name] == true {
			setting = number(boolValue, 1)
		}
		options = append(options, nested(overrides, nested(key, []byte(name)), nested(value, setting))...)
	}
	return options
}

// Memory returns the bytes that a replica needs: for its arguments, for the results that do not overwrite those, and for
// its temporaries.
func (e *Executable) Memory() (int64, error) {
	got, err := e.client.call(loadedExecutableGetExecutable, e.handle)
	if err != nil {
		return 0, err
	}
	stats, statsErr := e.client.call(executableGetMemoryStats, got[1])
	_, err = e.client.call(executableDestroy, got[1])
	const arguments, results, aliased, temporaries = 2, 3, 4, 5
	return int64(stats[arguments] + stats[results] - stats[aliased] + stats[temporaries]), cmp.Or(statsErr, err)
}

// Execute starts a replica for each list of arguments, and returns their results at once. An argument that a result
// overwrites is spent, but must still be freed. The caller must call wait, once.
func (e *Executable) Execute(arguments [][]Buffer) (results [][]Buffer, wait func() error, err error) {
	var pinned pins
	defer pinned.Unpin()
	var argumentLists, resultLists []uintptr
	for i, list := range arguments {
		results = append(results, make([]Buffer, e.results))
		argumentLists, resultLists = append(argumentLists, pin(&pinned, list)), append(resultLists, pin(&pinned, results[i]))
	}
	events := make([]uintptr, len(arguments))
	_, err = e.client.call(loadedExecutableExecute, e.handle, pinned.record(), pin(&pinned, argumentLists),
		uintptr(len(arguments)), uintptr(len(arguments[0])), pin(&pinned, resultLists), pin(&pinned, events))
	return results, func() (err error) {
		for _, event := range events {
			err = cmp.Or(err, e.client.await(event))
		}
		return err
	}, err
}

// Free frees the executable, which must not be running.
func (e *Executable) Free() {
	_, _ = e.client.call(loadedExecutableDestroy, e.handle) // it fails only for a record that is too short
}
