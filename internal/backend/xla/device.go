package xla

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"

	"github.com/shoal/shoal/internal/pjrt"
)

// The names of the kinds of device.
const (
	CUDA = "cuda"
	CPU  = "xla:cpu"
)

// A Device is all the devices of one kind.
type Device struct {
	Name   string
	Plugin string // its path

	client *pjrt.Client
	flags  map[string]any
	tuning tuning
}

// Units describes each of the devices.
func (d *Device) Units() []pjrt.Device { return d.client.Devices }

// HasBFloat16 reports whether all the devices multiply bfloat16s. NVIDIA's do from Ampere on.
func (d *Device) HasBFloat16() bool {
	const ampere = 8
	for _, unit := range d.Units() {
		if capability, err := strconv.ParseFloat(unit.Capability, 64); err == nil && capability < ampere {
			return false
		}
	}
	return true
}

// WithBlocks returns a copy of d whose attention and loss work in blocks of that many rows, so that a small test has many.
func (d *Device) WithBlocks(rows int) *Device {
	small := *d
	small.tuning = tuning{attentionBlock: rows, leastRows: rows}
	return &small
}

// Open opens the devices with one of the names. There are as many virtual ones as ranks.
func Open(name string, ranks int) (*Device, error) {
	if !pjrt.Supported {
		return nil, fmt.Errorf("shoal has XLA only on Linux, and this build is for %s/%s", runtime.GOOS, runtime.GOARCH)
	}
	// Without this flag, XLA would drop roundings to 16 bits as it saw fit.
	d := &Device{Name: name, flags: map[string]any{"xla_allow_excess_precision": false}, tuning: usualTuning}
	platform, options, packages := "cpu", map[string]any{"cpu_device_count": max(1, ranks)}, []pluginPackage{cpuPackage}
	var err error
	if name == CUDA {
		platform, options = CUDA, map[string]any{"memory_fraction": float32(memoryFraction)}
		if packages, err = cudaPackages(); err != nil {
			return nil, err
		}
	} else {
		d.flags["xla_cpu_enable_concurrency_optimized_scheduler"] = false // so that it schedules for memory
	}
	found, err := findPlugin(packages)
	if err != nil {
		return nil, err
	}
	d.Plugin = found.path
	if toolkit := found.toolkit(); toolkit != "" {
		d.flags["xla_gpu_cuda_data_dir"] = toolkit
	}
	if d.client, err = clientOf(d.Plugin, options); err != nil {
		return nil, fmt.Errorf("%s does not start (%w); to install it with all that it needs: %s",
			d.Plugin, err, found.install)
	}
	if d.client.Platform != platform {
		return nil, fmt.Errorf("%s is a plugin for %s; change %s", d.Plugin, d.client.Platform, PluginVariable)
	}
	return d, nil
}

// memoryFraction is the share of a GPU's memory that XLA takes. The rest is for NCCL and the driver.
const memoryFraction = 0.9

// loaded holds what lasts as long as the process, since a plugin cannot be unloaded.
var loaded = struct {
	sync.Mutex
	plugins map[string]*pjrt.Plugin
	clients map[string]*pjrt.Client
}{plugins: map[string]*pjrt.Plugin{}, clients: map[string]*pjrt.Client{}}

func clientOf(path string, options map[string]any) (*pjrt.Client, error) {
	path, err := filepath.EvalSymlinks(path)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return nil, err
	}
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.plugins[path] == nil {
		plugin, err := pjrt.Load(path)
		if err != nil {
			return nil, err
		}
		loaded.plugins[path] = plugin
	}
	key := fmt.Sprint(path, options)
	if loaded.clients[key] == nil {
		loaded.clients[key], err = loaded.plugins[path].NewClient(options)
	}
	return loaded.clients[key], err
}

// cudaPackages returns those that the driver can run, the latest first.
func cudaPackages() ([]pluginPackage, error) {
	const remedy = "install NVIDIA's driver, version 525 or later, and then: " + installCUDA12
	switch version, err := pjrt.CUDAVersion(); {
	case err != nil:
		return nil, fmt.Errorf("there is no driver for CUDA (%w); %s", err, remedy)
	case version >= 13000:
		return []pluginPackage{cuda13Package, cuda12Package}, nil
	case version >= 12000:
		return []pluginPackage{cuda12Package}, nil
	}
	return nil, errors.New("the driver is too old for CUDA 12; " + remedy)
}

// SeesGPU reports whether the machine has a GPU of NVIDIA's, with or without a driver, that the user has not hidden.
func SeesGPU() bool {
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set && (visible == "" || visible[0] == '-') {
		return false
	}
	return hasGPU(os.DirFS("/"))
}
