package pjrt

import (
	"cmp"
	"slices"

	"github.com/shoal/shoal/internal/base/dl"
)

// An Executable is a compiled program, of which each of the client's first devices runs a replica.
type Executable struct {
	client  *Client
	handle  uintptr
	results int
}

// Compile compiles for the client's devices.
func (c *Client) Compile(s Source) (*Executable, error) {
	var pinned pins
	defer pinned.Unpin()
	compiled, err := c.call(clientCompile, append([]uintptr{c.handle}, s.fields(&pinned)...)...)
	if err != nil {
		return nil, err
	}
	return &Executable{c, compiled[4], s.Results}, nil
}

// Load undoes Serialize. The bytes hold machine code, so they must be trusted.
func (c *Client) Load(serialized []byte, results int) (*Executable, error) {
	var pinned pins
	defer pinned.Unpin()
	loaded, err := c.call(executableDeserializeAndLoad, c.handle, pin(&pinned, serialized), uintptr(len(serialized)))
	if err != nil {
		return nil, err
	}
	return &Executable{c, loaded[3], results}, nil
}

// inspect lends out the part of e that is not bound to devices.
func (e *Executable) inspect(use func(unbound uintptr) error) error {
	got, err := e.client.call(loadedExecutableGetExecutable, e.handle)
	if err != nil {
		return err
	}
	failure := use(got[1])
	_, err = e.client.call(executableDestroy, got[1])
	return cmp.Or(failure, err)
}

// Serialize returns bytes that only the same plugin, on the same kind of device, can load.
func (e *Executable) Serialize() (serialized []byte, err error) {
	err = e.inspect(func(unbound uintptr) error {
		const bytes, size, holder, deleter = 1, 2, 3, 4
		fields, err := e.client.call(executableSerialize, unbound)
		if err == nil {
			serialized = slices.Clone(dl.Slice[byte](fields[bytes], fields[size]))
			dl.Call(fields[deleter], fields[holder])
		}
		return err
	})
	return serialized, err
}

// Memory returns the bytes that a replica needs: for its arguments, for the results that do not overwrite those, and for
// its temporaries.
func (e *Executable) Memory() (bytes int64, err error) {
	err = e.inspect(func(unbound uintptr) error {
		bytes, err = e.client.memoryOf(unbound)
		return err
	})
	return bytes, err
}

func (p *Plugin) memoryOf(unbound uintptr) (int64, error) {
	const arguments, results, aliased, temporaries = 2, 3, 4, 5
	stats, err := p.call(executableGetMemoryStats, unbound)
	return int64(stats[arguments] + stats[results] - stats[aliased] + stats[temporaries]), err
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
	if len(arguments) > 1 {
		e.client.starting.Lock()
		defer e.client.starting.Unlock()
	}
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
