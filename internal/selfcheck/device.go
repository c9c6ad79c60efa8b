package selfcheck

import (
	"errors"
	"fmt"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/backend/xla"
)

// MostDevices is the most that any of Cases needs.
const MostDevices = 8

// A Device is what is checked.
type Device struct {
	engine.Device
	// Count is how many ranks it can have.
	Count int
	// warnings holds those since the last case. Each says that something fails on the device, and was done another way.
	warnings *[]string
}

// Open opens a device for up to that many ranks. An empty name means the machine's GPUs.
func Open(name string, ranks int) (Device, error) {
	const rehearse = "--device " + xla.CPU + " runs the check on XLA's CPU plugin"
	if name == "" {
		best, err := engine.DeviceOptions{}.OpenBest()
		if best == (engine.Device{}) {
			if err == nil {
				err = errors.New("the machine has none, or CUDA_VISIBLE_DEVICES hides them")
			}
			return Device{}, fmt.Errorf("there is no GPU to check: %w; %s", err, rehearse)
		}
		name = best.String()
	}
	warnings := new([]string)
	keep := func(message string) { *warnings = append(*warnings, message) }
	d, err := engine.DeviceOptions{Ranks: ranks, Warning: keep}.Open(name)
	if err != nil {
		return Device{}, err
	}
	if d == (engine.Device{}) {
		return Device{}, fmt.Errorf("%v is what devices are compared with, so it cannot be checked; %s", d, rehearse)
	}
	// An engine.Device does not tell its count. This finds the devices that were just opened, and opens none again.
	opened, err := xla.Open(name, xla.Options{Ranks: ranks})
	if err != nil {
		return Device{}, err
	}
	return Device{d, len(opened.Units()), warnings}, nil
}
