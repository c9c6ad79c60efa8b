package pjrt

import (
	"errors"
	"slices"
	"sync"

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
	var pinned pins
	defer pinned.Unpin()
	created, err := p.call(clientCreate, options.pin(&pinned), uintptr(len(options)))
	if err != nil {
		return nil, err
	}
	c := &Client{Plugin: p, handle: created[6]}
	name, nameErr := p.call(clientPlatformName, c.handle)
	version, versionErr := p.call(clientPlatformVersion, c.handle)
	devices, err := p.call(clientAddressableDevices, c.handle)
	if err := errors.Join(nameErr, versionErr, err); err != nil {
		return nil, err
	}
	c.Platform = text(name[1], name[2])
	c.PlatformVersion = text(version[1], version[2])
	for _, handle := range dl.Slice[uintptr](devices[1], devices[2]) {
		d, err := p.describe(handle)
		if err != nil {
			return nil, err
		}
		c.Devices = append(c.Devices, d)
	}
	return c, nil
}

func (p *Plugin) describe(handle uintptr) (Device, error) {
	description, err := p.call(deviceGetDescription, handle)
	if err != nil {
		return Device{}, err
	}
	kind, kindErr := p.call(descriptionKind, description[1])
	attributes, err := p.call(descriptionAttributes, description[1])
	if err := errors.Join(kindErr, err); err != nil {
		return Device{}, err
	}
	d := Device{handle: handle, Kind: text(kind[1], kind[2])}
	for _, a := range dl.Slice[namedValue](attributes[2], attributes[1]) {
		if uint32(a.kind) == textKind && text(a.name, a.nameSize) == "compute_capability" {
			d.Capability = text(a.value, a.valueSize)
		}
	}
	d.Memory = p.statistic(d, limitAt)
	return d, nil
}

// The places of the memory statistics. Each is followed by whether it is set.
const peakAt, limitAt = 2, 8

// statistic returns 0 for one that is not known, as all of a CPU's are.
func (p *Plugin) statistic(d Device, at int) int64 {
	stats, err := p.call(deviceMemoryStats, d.handle)
	if err != nil || byte(stats[at+1]) == 0 {
		return 0
	}
	return int64(stats[at])
}

// PeakMemory returns the most bytes that have been in use on a device, or 0 if it has no memory of its own.
func (c *Client) PeakMemory(d Device) int64 { return c.statistic(d, peakAt) }

// A Buffer is an array on a device. The zero Buffer is none.
type Buffer uintptr

var elementTypes = map[tensor.DType]uintptr{
	tensor.Int32: 4, tensor.Uint8: 6, tensor.Float16: 10, tensor.Float32: 11, tensor.BFloat16: 13,
}

// Upload copies a tensor to the device with that index.
func (c *Client) Upload(device int, t *tensor.Tensor) (Buffer, error) {
	var pinned pins
	defer pinned.Unpin()
	const copyAtOnce = 0
	made, err := c.call(clientBufferFromHostBuffer, c.handle, pin(&pinned, t.Bytes()), elementTypes[t.DType()],
		pin(&pinned, t.Shape()), uintptr(len(t.Shape())), 0, 0, copyAtOnce, c.Devices[device].handle)
	if err != nil {
		return 0, err
	}
	return Buffer(made[12]), c.await(made[11])
}

// Download waits for a buffer to be computed, and copies it into a tensor of its type and shape.
func (c *Client) Download(dst *tensor.Tensor, b Buffer) error {
	if len(dst.Bytes()) == 0 {
		return nil
	}
	var pinned pins
	defer pinned.Unpin()
	layout := rowMajor(&pinned, len(dst.Shape())) // or the bytes would come in the device's own order
	started, err := c.call(bufferToHostBuffer, uintptr(b), layout, pin(&pinned, dst.Bytes()), uintptr(len(dst.Bytes())))
	if err != nil {
		return err
	}
	return c.await(started[4])
}

// rowMajor returns a layout of the tiled kind, with no tiles.
func rowMajor(pinned *pins, rank int) uintptr {
	minorToMajor := make([]int64, rank)
	for i := range minorToMajor {
		minorToMajor[i] = int64(i)
	}
	slices.Reverse(minorToMajor)
	const innerExtension = 0
	return pinned.record(recordSize, innerExtension, pin(pinned, minorToMajor), uintptr(rank))
}

// Free gives up buffers. Their memory goes once the work that uses them is done.
func (c *Client) Free(buffers ...Buffer) {
	for _, b := range buffers {
		if b != 0 {
			_, _ = c.call(bufferDestroy, uintptr(b)) // it fails only for a record that is too short
		}
	}
}
