package pjrt

import "cmp"

// A Topology describes devices that the machine need not have.
type Topology struct {
	Platform string
	Options  Options
}

// Measure compiles for a topology, and returns what Executable.Memory would. Nothing can be run.
func (p *Plugin) Measure(t Topology, s Source) (int64, error) {
	var pinned pins
	defer pinned.Unpin()
	created, err := p.call(topologyCreate, pin(&pinned, []byte(t.Platform)), uintptr(len(t.Platform)),
		t.Options.pin(&pinned), uintptr(len(t.Options)))
	if err != nil {
		return 0, err
	}
	topology := created[4]
	defer func() { _, _ = p.call(topologyDestroy, topology) }() // it fails only for a record that is too short
	compiled, err := p.call(topologyCompile, append([]uintptr{topology}, s.fields(&pinned)...)...)
	if err != nil {
		return 0, err
	}
	bytes, failure := p.memoryOf(compiled[5])
	_, err = p.call(executableDestroy, compiled[5])
	return bytes, cmp.Or(failure, err)
}
