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
func (c *Client) Compile(source Source) (*Executable, error) {
	s := &series{Plugin: c.Plugin}
	defer s.Unpin()
	compiled := call(s, clientCompile, compileArgs{client: c.handle, program: source.pin(s), options: pin(s, source.Options())})
	return &Executable{c, compiled.loaded, source.Results}, s.err
}

// Load undoes Serialize. The bytes hold machine code, so they must be trusted.
func (c *Client) Load(serialized []byte, results int) (*Executable, error) {
	s := &series{Plugin: c.Plugin}
	defer s.Unpin()
	restored := call(s, executableDeserializeAndLoad, loadArgs{client: c.handle, serialized: pin(s, serialized)})
	return &Executable{c, restored.loaded, results}, s.err
}

// unbound returns the part of e that is not bound to devices, which the caller must destroy.
func (e *Executable) unbound(s *series) uintptr {
	return call(s, loadedExecutableGetExecutable, getArgs{handle: e.handle}).result
}

// Serialize returns bytes that only the same plugin, on the same kind of device, can load.
func (e *Executable) Serialize() ([]byte, error) {
	s := &series{Plugin: e.client.Plugin}
	got := call(s, executableSerialize, serializeArgs{executable: e.unbound(s)})
	defer s.destroy(executableDestroy, got.executable)
	if s.err != nil {
		return nil, s.err
	}
	defer dl.Call(got.deleter, got.holder)
	return slices.Clone(dl.Slice[byte](got.serialized.address, got.serialized.length)), nil
}

// Memory returns the bytes that a replica needs: for its arguments, for the results that do not overwrite those, and for
// its temporaries.
func (e *Executable) Memory() (int64, error) {
	s := &series{Plugin: e.client.Plugin}
	return s.measure(e.unbound(s))
}

// measure returns the memory of an unbound executable, and destroys it.
func (s *series) measure(unbound uintptr) (int64, error) {
	defer s.destroy(executableDestroy, unbound)
	stats := call(s, executableGetMemoryStats, compiledMemoryArgs{executable: unbound})
	return stats.arguments + stats.results - stats.aliased + stats.temporaries, s.err
}

// A Topology describes devices that the machine need not have.
type Topology struct {
	Platform string
	Options  Options
}

// Measure compiles for a topology, and returns what Executable.Memory would. Nothing can be run.
func (p *Plugin) Measure(t Topology, source Source) (int64, error) {
	s := &series{Plugin: p}
	defer s.Unpin()
	created := call(s, topologyCreate, topologyCreateArgs{platform: pin(s, []byte(t.Platform)), options: t.Options.pin(s)})
	defer p.destroy(topologyDestroy, created.topology)
	args := topologyCompileArgs{topology: created.topology, program: source.pin(s), options: pin(s, source.Options())}
	return s.measure(call(s, topologyCompile, args).executable)
}

// Execute starts a replica for each list of arguments, and returns their results at once. An argument that a result
// overwrites is spent, but must still be freed. The caller must call wait, once.
func (e *Executable) Execute(arguments [][]Buffer) (results [][]Buffer, wait func() error, err error) {
	s := &series{Plugin: e.client.Plugin}
	defer s.Unpin()
	var argumentLists, resultLists []uintptr
	for i, buffers := range arguments {
		results = append(results, make([]Buffer, e.results))
		argumentLists = append(argumentLists, pin(s, buffers).address)
		resultLists = append(resultLists, pin(s, results[i]).address)
	}
	events := make([]uintptr, len(arguments))
	if len(arguments) > 1 {
		e.client.starting.Lock()
		defer e.client.starting.Unlock()
	}
	call(s, loadedExecutableExecute, executeArgs{
		loaded: e.handle, options: pinRecord(s, struct{}{}), doneEvents: pin(s, events).address,
		deviceCount: uintptr(len(arguments)), argumentCount: uintptr(len(arguments[0])),
		argumentLists: pin(s, argumentLists).address, resultLists: pin(s, resultLists).address,
	})
	return results, func() (err error) {
		for _, event := range events {
			err = cmp.Or(err, e.client.await(event))
		}
		return err
	}, s.err
}

// Free frees the executable, which must not be running.
func (e *Executable) Free() { e.client.destroy(loadedExecutableDestroy, e.handle) }
