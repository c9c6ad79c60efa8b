package pjrt

import (
	"errors"
	"math"
	"unsafe"

	"github.com/shoal/shoal/tensor"
)

// A Client holds a plugin's devices. It stays for the life of the process, and is safe for concurrent use.
type Client struct {
	*Plugin
	handle uintptr
	// Platform is such as "cpu" or "cuda".
	Platform string
	Devices  []Device
}

// A Device is a GPU, or a virtual one.
type Device struct {
	handle uintptr
	Kind   string
	// Capability is CUDA's, such as "9.0", or empty.
	Capability string
	// Memory is the bytes that the client may take, or 0 if the device has none of its own.
	Memory int64
}

// A namedValue is an option or an attribute.
type namedValue struct{ size, _, name, nameSize, kind, value, valueSize uintptr }

const textKind, intKind, floatKind = 0, 1, 3

// NewClient starts a client. Each option is an int or a float32.
func (p *Plugin) NewClient(options map[string]any) (*Client, error) {
	var pinned pins
	defer pinned.Unpin()
	var list []namedValue
	for name, value := range options {
		option := namedValue{size: unsafe.Sizeof(namedValue{}), valueSize: 1}
		option.name, option.nameSize = pin(&pinned, []byte(name)), uintptr(len(name))
		switch value := value.(type) {
		case int:
			option.kind, option.value = intKind, uintptr(value)
		case float32:
			option.kind, option.value = floatKind, uintptr(math.Float32bits(value))
		}
		list = append(list, option)
	}
	created, err := p.call(clientCreate, pin(&pinned, list), uintptr(len(list)))
	if err != nil {
		return nil, err
	}
	c := &Client{Plugin: p, handle: created[6]}
	name, nameErr := p.call(clientPlatformName, c.handle)
	devices, err := p.call(clientAddressableDevices, c.handle)
	if err := errors.Join(nameErr, err); err != nil {
		return nil, err
	}
	c.Platform = text(name[1], name[2])
	for _, handle := range foreign[uintptr](devices[1], devices[2]) {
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
	for _, a := range foreign[namedValue](attributes[2], attributes[1]) {
		if uint32(a.kind) == textKind && text(a.name, a.nameSize) == "compute_capability" {
			d.Capability = text(a.value, a.valueSize)
		}
	}
	const limit, limitIsSet = 8, 9
	if stats, err := p.call(deviceMemoryStats, handle); err == nil && byte(stats[limitIsSet]) != 0 { // a CPU has none
		d.Memory = int64(stats[limit])
	}
	return d, nil
}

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
	started, err := c.call(bufferToHostBuffer, uintptr(b), 0, pin(&pinned, dst.Bytes()), uintptr(len(dst.Bytes())))
	if err != nil {
		return err
	}
	return c.await(started[4])
}

// Free gives up buffers. Their memory goes once the work that uses them is done.
func (c *Client) Free(buffers ...Buffer) {
	for _, b := range buffers {
		if b != 0 {
			_, _ = c.call(bufferDestroy, uintptr(b)) // it fails only for a record that is too short
		}
	}
}
