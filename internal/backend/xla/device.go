package xla

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"

	"golang.org/x/sys/cpu"

	"github.com/shoal/shoal/internal/backend/xla/pjrt"
)

// Options adjusts how devices are opened and used.
type Options struct {
	// Ranks is how many devices are wanted. Zero means all the GPUs, or one virtual device.
	Ranks int
	// MemoryFraction is the most of each GPU that XLA takes, or 0 for the default. It counts when a process first opens them.
	MemoryFraction float64
	// TF32 lets products of float32s keep only ten bits of their operands' mantissas, where that is faster.
	TF32 bool
	// Notice and Warning may be nil. Each message comes once in a process.
	Notice, Warning func(message string)
}

// A Device is some devices of one kind, and a way to use them.
type Device struct {
	*hardware
	options Options
	tuning  tuning
	fusion  fusion
}

// hardware is what all who open the same devices share.
type hardware struct {
	Name     string
	Plugin   string // its path
	Versions string // of the plugin's platform and libraries
	// Crowding, unless empty, says that other programs have left XLA less memory than was wanted, and what to do.
	Crowding string

	found   foundPlugin
	toolkit string // the folder of NVIDIA's compiler
	plugin  *pjrt.Plugin
	units   []pjrt.Device
	opened  int // the number of GPUs, if the machine may have more
	// A target has only a topology, and all others only a client.
	client   *pjrt.Client
	topology pjrt.Topology
	cache    *cache

	said         sync.Map // messages
	unknownFlags sync.Map
	trials       sync.Map // from an attentionKind to a function that returns its trial's error
}

func newHardware(name string, found foundPlugin, plugin *pjrt.Plugin) *hardware {
	return &hardware{Name: name, Plugin: found.path, found: found, plugin: plugin}
}

func newDevice(h *hardware, options Options) *Device {
	return &Device{hardware: h, options: options, tuning: usualTuning, fusion: h.usualFusion()}
}

// Units describes each of the devices.
func (h *hardware) Units() []pjrt.Device { return h.units }

// Version returns the plugin's version of PJRT.
func (h *hardware) Version() string { return fmt.Sprintf("0.%d", h.plugin.Version) }

// PeakMemory returns the most bytes that any of the devices has had in use, or 0 if they have no memory of their own.
func (h *hardware) PeakMemory() (most int64) {
	for _, unit := range h.units {
		if h.client != nil {
			most = max(most, h.client.PeakMemory(unit))
		}
	}
	return most
}

// Memory returns the bytes that XLA may take on each device, or 0 if they use the host's memory.
func (h *hardware) Memory() (least int64) {
	for i, unit := range h.units {
		if i == 0 || unit.Memory < least {
			least = unit.Memory
		}
	}
	return least
}

// The major compute capabilities of NVIDIA's generations.
const ampere, hopper = 8, 9

// isBefore reports whether any of the devices is NVIDIA's, and older than a generation.
func (h *hardware) isBefore(generation int) bool {
	for _, unit := range h.units {
		var major, minor int
		if _, err := fmt.Sscanf(unit.Capability, "%d.%d", &major, &minor); err == nil && major < generation {
			return true
		}
	}
	return false
}

// HasBFloat16 reports whether all the devices multiply bfloat16s.
func (h *hardware) HasBFloat16() bool { return !h.isBefore(ampere) }

// WithBlocks returns a copy of d whose attention and loss work in blocks of that many rows, so that a small test has many.
func (d *Device) WithBlocks(rows int) *Device {
	small := *d
	small.tuning = tuning{attentionBlock: rows, leastRows: rows}
	return &small
}

// say passes on a message, unless the process has had it.
func (d *Device) say(to func(string), format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if to == nil {
		return
	}
	if _, before := d.said.LoadOrStore(message, true); !before {
		to(message)
	}
}

// identity describes all that a compiled program depends on, besides its source.
func (h *hardware) identity() string {
	text := fmt.Sprintln(h.Name, h.Versions, runtime.GOARCH, strconv.Quote(os.Getenv(flagsVariable)))
	for _, path := range []string{h.Plugin, h.toolkit + "/bin/ptxas"} {
		if info, err := os.Stat(path); err == nil {
			text += fmt.Sprintln(path, info.Size(), info.ModTime().UnixNano())
		}
	}
	for _, unit := range h.units {
		text += fmt.Sprintln(unit.Kind, unit.Capability)
	}
	if h.Name == CPU { // machines that share a home folder may differ in their instructions
		text += fmt.Sprintln(cpu.X86, cpu.ARM64, processorFlags())
	}
	return text
}
