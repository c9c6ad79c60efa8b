package engine

import (
	"cmp"
	"fmt"

	"github.com/shoal/shoal/internal/backend"
	"github.com/shoal/shoal/internal/backend/cpu"
	"github.com/shoal/shoal/internal/backend/xla"
	"github.com/shoal/shoal/internal/host"
	"github.com/shoal/shoal/internal/ir"
	"github.com/shoal/shoal/internal/kernel"
)

// Device is where a program runs. The zero value is the CPU, with shoal's own kernels.
//
// On any other, each rank has a device of its own, all ranks must be in one process, and Options.Threads has no effect.
type Device struct{ xla *xla.Device }

// OpenDevice opens "cpu", "cuda" or "xla:cpu", which is XLA with a virtual device for each rank. It needs no closing.
func OpenDevice(name string, ranks int) (Device, error) {
	switch name {
	case "cpu":
		return Device{}, nil
	case xla.CUDA, xla.CPU:
		d, err := xla.Open(name, ranks)
		if err != nil {
			return Device{}, fmt.Errorf("%s cannot be used: %w", name, err)
		}
		return Device{d}, nil
	}
	return Device{}, fmt.Errorf("there is no device %.40q; choose cpu, %s or %s", name, xla.CUDA, xla.CPU)
}

// BestDevice opens the machine's GPUs, if it has any, and otherwise the CPU. If it has some that cannot be used, it returns
// the CPU together with the reason.
func BestDevice() (d Device, unusable error) {
	if !xla.SeesGPU() {
		return Device{}, nil
	}
	return OpenDevice(xla.CUDA, 0)
}

// String returns the name that OpenDevice takes.
func (d Device) String() string {
	if d.xla == nil {
		return "cpu"
	}
	return d.xla.Name
}

// Memory returns the bytes that each rank may take, or 0 if the ranks use the host's memory.
func (d Device) Memory() (least int64) {
	if d.xla != nil {
		for _, unit := range d.xla.Units() {
			least = min(cmp.Or(least, unit.Memory), unit.Memory)
		}
	}
	return least
}

// HasBFloat16 reports whether the device computes well with bfloat16.
func (d Device) HasBFloat16() bool { return d.xla == nil || d.xla.HasBFloat16() }

// keeps returns, for a device with a compiler of its own, which composites that takes.
func (d Device) keeps() func(ir.Op) bool {
	if d.xla == nil {
		return nil
	}
	return xla.Keeps
}

func (d Device) plan(options Options, funcs []*ir.Func, variables []*ir.Variable) (backend.Program, error) {
	if d.xla != nil {
		return xla.Plan(d.xla, funcs, variables, options.Mesh)
	}
	kernels, err := kernel.Chosen()
	if err != nil {
		return nil, err
	}
	return cpu.Plan(funcs, variables, kernels.Set, cmp.Or(options.Threads, max(1, host.Cores()/options.Mesh.Size()))), nil
}
