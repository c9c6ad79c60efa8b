package plan

import (
	"fmt"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/run/loss"
)

// A Device is where a run computes, with what a plan must know of it.
type Device struct {
	engine.Device
	Bytes    int64 // the memory of each rank's own, or 0 if the ranks use the host's
	BFloat16 bool
}

// IsHost reports whether shoal's own kernels do the work.
func (d Device) IsHost() bool { return d.Device == engine.Device{} }

// OpenDevice opens the config's device or, unless target is empty, a stand-in for that GPU.
func OpenDevice(at site.Site, c *config.Config, target string) (_ Device, err error) {
	var d engine.Device
	manyProcesses := c.Errorf("device", "GPUs cannot be used under mpirun or srun, and so not across hosts; "+
		"use --ranks to train on the GPUs of one host, or set device: cpu")
	how := engine.DeviceOptions{
		Ranks: at.Ranks, MemoryFraction: c.GPUMemoryFraction, TF32: c.TF32, Notice: at.Notice, Warning: at.Warning,
	}
	switch {
	case target != "":
		d, err = how.OpenTarget(target)
		if err != nil {
			return Device{}, err
		}
	case c.Device == config.AutoDevice:
		d, err = how.OpenBest()
		if err != nil {
			at.Warning(fmt.Sprintf("this machine has a GPU, but shoal runs on the CPU, because %v", err))
		}
	case c.Device != d.String() && at.Processes.Size() > 1:
		return Device{}, manyProcesses
	default:
		d, err = how.Open(c.Device)
		if err != nil {
			return Device{}, c.Errorf("device", "%w", err)
		}
	}
	if d != (engine.Device{}) && at.Processes.Size() > 1 {
		return Device{}, manyProcesses
	}
	return Device{d, d.Memory(), d.HasBFloat16()}, nil
}

// Suit returns the config with bf16: auto settled for the device.
func (d Device) Suit(at site.Site, c *config.Config) (*config.Config, error) {
	if d.BFloat16 || !c.BF16 {
		return c, nil
	}
	if !c.BF16IsAuto || !c.MasterWeights {
		return nil, c.Errorf("bf16", "the GPU has no bfloat16, because it is older than Ampere; "+
			"set bf16: auto, and remove fp16 and master_weights: false")
	}
	at.Notice("the GPU has no bfloat16, so bf16: auto means float32")
	suited := *c
	suited.BF16 = false
	return &suited, nil
}

// Spec describes a config's model as it runs on the device, with its layers and experts split as the spread says.
func (d Device) Spec(c *config.Config, spread config.Spread) assemble.Spec {
	s := assemble.SpecOf(c)
	s.NarrowAdapters = !d.IsHost()
	s.TensorRanks, s.ExpertRanks = spread.Tensor, spread.Expert
	return s
}

// Loss returns a config's loss for a model and its teacher, which may be nil, as it runs on the device.
func (d Device) Loss(c *config.Config, m, teacher *assemble.Model) loss.Loss {
	return loss.Loss{Objective: loss.Of(c.Objective), Model: m, Teacher: teacher, ForksInAttention: d.IsHost()}
}
