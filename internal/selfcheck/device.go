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
}

// Open opens a device for up to that many ranks. An empty name means the machine's GPUs.
func Open(name string, ranks int) (Device, error) {
	const rehearse = "--device " + xla.CPU + " runs the check on XLA's CPU plugin"
	if name == "" {
		best, err := engine.BestDevice()
		if best == (engine.Device{}) {
			if err == nil {
				err = errors.New("the machine has none, or CUDA_VISIBLE_DEVICES hides them")
			}
			return Device{}, fmt.Errorf("there is no GPU to check: %w; %s", err, rehearse)
		}
		name = best.String()
	}
	d, err := engine.OpenDevice(name, ranks)
	if err != nil {
		return Device{}, err
	}
	if d == (engine.Device{}) {
		return Device{}, fmt.Errorf("%v is what devices are compared with, so it cannot be checked; %s", d, rehearse)
	}
	opened, err := xla.Open(name, ranks)
	if err != nil {
		return Device{}, err
	}
	return Device{d, len(opened.Units())}, nil
}
