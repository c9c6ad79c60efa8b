package pjrt

import (
	"cmp"
	"sync"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/base/dl"
	"github.com/shoal/shoal/tensor"
)

// A Client holds a plugin's devices. It stays for the life of the process, and is safe for concurrent use.
type Client struct {
	*Plugin
	handle uintptr
	// Platform is such as "cpu" or "cuda", and PlatformVersion names what the plugin was built with.
	Platform, PlatformVersion string
	Devices                   []Device

	// starting has all devices queue programs in one order. In different orders their collectives would deadlock.
	starting sync.Mutex
}

// A Device is a GPU, or a virtual one.
type Device struct {
	handle uintptr
	Kind   string
	// Capability is CUDA's, such as "9.0", or AMD's, such as "gfx942", or empty.
	Capability string
	// Memory is the bytes that the client may take, or 0 if the device has none of its own.
	Memory int64
}

// NewClient starts a client.
func (p *Plugin) NewClient(options Options) (*Client, error) {
	s := &series{Plugin: p}
	defer s.Unpin()
	c := &Client{Plugin: p, handle: call(s, clientCreate, clientCreateArgs{options: options.pin(s)}).client}
	c.Platform = call(s, clientPlatformName, listArgs{handle: c.handle}).result.text()
	c.PlatformVersion = call(s, clientPlatformVersion, listArgs{handle: c.handle}).result.text()
	devices := call(s, clientAddressableDevices, listArgs{handle: c.handle}).result
	for _, handle := range dl.Slice[uintptr](devices.address, devices.length) {
		c.Devices = append(c.Devices, s.describe(handle))
	}
	return c, s.err
}

func (s *series) describe(handle uintptr) Device {
	description := call(s, deviceGetDescription, getArgs{handle: handle}).result
	d := Device{handle: handle, Kind: call(s, descriptionKind, listArgs{handle: description}).result.text()}
	found := call(s, descriptionAttributes, attributesArgs{description: description})
	for _, a := range dl.Slice[namedValue](found.attributes, found.count) {
		if a.kind == textKind && a.name.text() == "compute_capability" {
			d.Capability = a.value.text()
		}
	}
	d.Memory = s.memoryStats(d).limit.orZero()
	return d
}

func (p *Plugin) memoryStats(d Device) memoryStatsArgs {
	stats, _ := invoke(p, deviceMemoryStats, memoryStatsArgs{device: d.handle}) // it fails for a CPU, and then none is set
	return stats
}

func (s statistic) orZero() int64 {
	if !s.isSet {
		return 0
	}
	return s.value
}

// PeakMemory returns the most bytes that have been in use on a device, or 0 if it has no memory of its own.
func (c *Client) PeakMemory(d Device) int64 { return c.memoryStats(d).peak.orZero() }

// A Buffer is an array on a device. The zero Buffer is none.
type Buffer uintptr

var elementTypes = map[tensor.DType]uint32{
	tensor.Int32: 4, tensor.Uint8: 6, tensor.Float16: 10, tensor.Float32: 11, tensor.BFloat16: 13,
}

// Upload copies a tensor to the device with that index.
func (c *Client) Upload(device int, t *tensor.Tensor) (Buffer, error) {
	s := &series{Plugin: c.Plugin}
	defer s.Unpin()
	made := call(s, clientBufferFromHostBuffer, uploadArgs{
		client: c.handle, device: c.Devices[device].handle,
		data: pin(s, t.Bytes()).address, elementType: elementTypes[t.DType()], dims: pin(s, t.Shape()),
	})
	return Buffer(made.buffer), cmp.Or(s.err, c.await(made.done))
}

// Download waits for a buffer to be computed, and copies it into a tensor of its type and shape.
func (c *Client) Download(dst *tensor.Tensor, b Buffer) error {
	if len(dst.Bytes()) == 0 {
		return nil
	}
	s := &series{Plugin: c.Plugin}
	defer s.Unpin()
	// Without a layout, the bytes would come in the device's own order.
	layout := pinRecord(s, tiledLayout{tiled: header{size: recordSize}, minorToMajor: pin(s, hlo.RowMajor(len(dst.Shape())))})
	started := call(s, bufferToHostBuffer, downloadArgs{buffer: uintptr(b), layout: layout, destination: pin(s, dst.Bytes())})
	return cmp.Or(s.err, c.await(started.done))
}

// Free gives up buffers. Their memory goes once the work that uses them is done.
func (c *Client) Free(buffers ...Buffer) {
	for _, b := range buffers {
		c.destroy(bufferDestroy, uintptr(b))
	}
}
