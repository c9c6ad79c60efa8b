package train

import (
	"fmt"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/config"
)

// A device is where a job runs, with what the trainer must know of it.
type device struct {
	engine.Device
	memory      int64 // of each rank's own, or 0 if that is the host's
	hasBFloat16 bool
}

// isHost reports whether the job's state is in shoal's own memory, from which there is nowhere to offload it.
func (d device) isHost() bool { return d.Device == engine.Device{} }

// openDevice opens the config's device. The job's config must be its own copy, since bf16: auto depends on the device.
func (j *job) openDevice() (err error) {
	c, d := j.config, &j.device
	manyProcesses := c.Errorf("device", "GPUs cannot be used under mpirun or srun, and so not across hosts; "+
		"drive those of one host with --ranks, or set device: cpu")
	how := engine.DeviceOptions{
		Ranks: max(1, j.site.ranks), MemoryFraction: c.GPUMemoryFraction, TF32: c.TF32,
		Notice: j.options.Notice, Warning: j.options.Warning,
	}
	switch {
	case j.options.Target != "":
		d.Device, err = how.OpenTarget(j.options.Target)
		if err != nil {
			return err
		}
	case c.Device == config.AutoDevice:
		d.Device, err = how.OpenBest()
		if err != nil {
			j.options.Warning(fmt.Sprintf("this machine has a GPU, but shoal runs on the CPU, because %v", err))
		}
	case c.Device != d.String() && j.site.processes.Size() > 1:
		return manyProcesses
	default:
		d.Device, err = how.Open(c.Device)
		if err != nil {
			return c.Errorf("device", "%w", err)
		}
	}
	if !d.isHost() && j.site.processes.Size() > 1 {
		return manyProcesses
	}
	d.memory, d.hasBFloat16 = d.Memory(), d.HasBFloat16()
	if j.options.alterDevice != nil {
		j.options.alterDevice(d)
	}
	return j.suitDevice()
}

func (j *job) suitDevice() error {
	c := j.config
	if c.Reproducible && !j.device.isHost() {
		return c.Errorf("reproducible", "%v does not fix the order of its sums; remove the key, or set device: cpu", j.device)
	}
	if j.device.hasBFloat16 || !c.BF16 {
		return nil
	}
	if !c.BF16IsAuto || !c.MasterWeights {
		return c.Errorf("bf16", "the GPU has no bfloat16, which came with Ampere; set bf16: auto, without fp16 or "+
			"master_weights: false")
	}
	c.BF16 = false
	j.options.Notice("the GPU has no bfloat16, so bf16: auto means float32")
	return nil
}
