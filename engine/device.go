package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/backend"
	"github.com/shoal/shoal/internal/backend/cpu"
	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/backend/xla"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/compiler/ir"
)

// Device is where a program runs. The zero value is the CPU, with shoal's own kernels.
//
// On any other, each rank has a device of its own, all ranks must be in one process, and Options.Threads has no effect.
type Device struct{ xla *xla.Device }

// DeviceOptions adjusts a device. The zero value is ready to use.
type DeviceOptions struct {
	// Ranks is how many GPUs to open, from the first. Zero means all. A process cannot add to those that it first opens.
	Ranks int
	// MemoryFraction is the most of each GPU's memory to take, or 0 for nine tenths. Less is taken if less is free. It counts
	// when a process first opens the GPUs.
	MemoryFraction float64
	// TF32 lets a GPU round the operands of float32 products to ten bits, which makes them several times as fast.
	TF32 bool
	// Notice gets what a user should know, and Warning what a user may have to act on. Either may be nil.
	Notice, Warning func(message string)
}

// OpenDevice is Open with only a number of ranks.
func OpenDevice(name string, ranks int) (Device, error) {
	return DeviceOptions{Ranks: ranks}.Open(name)
}

// Open opens "cpu", "cuda", "rocm" or "xla:cpu", which is XLA with a virtual device for each rank. It needs no closing.
func (o DeviceOptions) Open(name string) (Device, error) {
	if name == "cpu" {
		return Device{}, nil
	}
	if !slices.Contains(xla.Names(), name) {
		return Device{}, fmt.Errorf("there is no device %.40q; choose from cpu, %s", name, strings.Join(xla.Names(), ", "))
	}
	return o.open(xla.Open, name)
}

// OpenBest opens the machine's GPUs, if it has any, and otherwise the CPU. If it has some that cannot be used, it returns
// the CPU together with the reason.
func (o DeviceOptions) OpenBest() (d Device, unusable error) {
	return o.Open(cmp.Or(xla.SeenGPU(), "cpu"))
}

// Targets lists the names that OpenTarget takes.
func Targets() []string { return xla.Targets() }

// OpenTarget stands in for GPUs that the machine need not have, such as "h100". It needs only XLA's plugin for CUDA. A program
// for a target tells its memory, but cannot start.
func (o DeviceOptions) OpenTarget(name string) (Device, error) {
	if !slices.Contains(Targets(), name) {
		return Device{}, fmt.Errorf("there is no target %.40q; choose from %s", name, strings.Join(Targets(), ", "))
	}
	return o.open(xla.OpenTarget, name)
}

func (o DeviceOptions) open(how func(string, xla.Options) (*xla.Device, error), name string) (Device, error) {
	if o.Ranks < 0 || !(o.MemoryFraction >= 0 && o.MemoryFraction <= 1) {
		return Device{}, fmt.Errorf("MemoryFraction (%v) must be 0 to 1, and Ranks (%d) at least 0", o.MemoryFraction, o.Ranks)
	}
	d, err := how(name, xla.Options(o))
	if err != nil {
		return Device{}, fmt.Errorf("%s cannot be used: %w", name, err)
	}
	return Device{d}, nil
}

// String returns the name that OpenDevice takes.
func (d Device) String() string {
	if d.xla == nil {
		return "cpu"
	}
	return d.xla.Name
}

// Memory returns the bytes that each rank may take, or 0 if the ranks use the host's memory.
func (d Device) Memory() int64 {
	if d.xla == nil {
		return 0
	}
	return d.xla.Memory()
}

// Crowding says which GPU other programs are using, if that has made Memory less than was asked for, and is otherwise empty.
func (d Device) Crowding() string {
	if d.xla == nil {
		return ""
	}
	return d.xla.Crowding
}

// PeakMemory returns the most bytes that this process has had in use on any one GPU, or 0 if the ranks use the host's memory.
func (d Device) PeakMemory() int64 {
	if d.xla == nil {
		return 0
	}
	return d.xla.PeakMemory()
}

// HasBFloat16 reports whether the device computes well with bfloat16.
func (d Device) HasBFloat16() bool { return d.xla == nil || d.xla.HasBFloat16() }

func (d Device) plan(options Options, funcs []*ir.Func, variables backend.Variables) (backend.Program, error) {
	if d.xla != nil && options.EstimateFrom != nil {
		if similar, ok := options.EstimateFrom.backend.(*xla.Program); ok {
			return xla.Estimate(similar, funcs, variables, options.Mesh), nil
		}
	}
	if d.xla != nil {
		return xla.Plan(d.xla, funcs, variables, options.Mesh)
	}
	kernels, err := kernel.Chosen()
	if err != nil {
		return nil, err
	}
	return cpu.Plan(funcs, variables, kernels.Set, cmp.Or(options.Threads, max(1, host.Cores()/options.Mesh.Size()))), nil
}
