package xla

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/shoal/shoal/internal/backend/xla/gpu"
	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/backend/xla/pjrt"
	"github.com/shoal/shoal/internal/base/dl"
	"github.com/shoal/shoal/internal/base/units"
)

// The names of the kinds of device.
const (
	CUDA = "cuda"
	ROCm = "rocm"
	CPU  = "xla:cpu"
)

// Names lists them.
func Names() []string { return []string{CUDA, ROCm, CPU} }

// leastVersion is the oldest PJRT that shoal has been tried on, by the name of the device.
var leastVersion = map[string]int{CUDA: 112, ROCm: 112, CPU: 81}

// process holds what lasts as long as the process, since a plugin cannot be unloaded.
var process = struct {
	sync.Mutex
	plugins  map[string]*pjrt.Plugin
	hardware map[string]*hardware
}{plugins: map[string]*pjrt.Plugin{}, hardware: map[string]*hardware{}}

// Open opens the devices with one of the Names.
func Open(name string, options Options) (*Device, error) {
	found, err := find(name)
	if err != nil {
		return nil, err
	}
	key := name + found.path // GPUs have a single client, which takes their memory
	if name == CPU {
		key += fmt.Sprint(max(1, options.Ranks))
	}
	process.Lock()
	defer process.Unlock()
	h := process.hardware[key]
	if h == nil {
		h, err = start(name, found, options)
		if err != nil {
			return nil, err
		}
		process.hardware[key] = h
	}
	if h.opened > 0 && options.Ranks > h.opened {
		return nil, fmt.Errorf("this process has opened %d of the GPUs, and XLA cannot add to those; "+
			"open the device for the most ranks first", h.opened)
	}
	return newDevice(h, options), nil
}

func find(name string) (found foundPlugin, err error) {
	if err := supported(); err != nil {
		return found, err
	}
	packages := map[string][]pluginPackage{CPU: {cpuPackage}, ROCm: rocmPackages}[name]
	if name == CUDA {
		packages, err = cudaPackages(gpu.CUDAVersion())
		if err != nil {
			return found, err
		}
	}
	return findPlugin(packages)
}

func supported() error {
	if !dl.Supported {
		return fmt.Errorf("shoal has XLA only on Linux, and this build is for %s/%s", runtime.GOOS, runtime.GOARCH)
	}
	return nil
}

// cudaPackages returns those that a driver can run, the latest first.
func cudaPackages(version int, err error) ([]pluginPackage, error) {
	remedy := "install NVIDIA's driver, version 580 or later, and then: " + cuda13Package.install
	switch {
	case gpu.IsMissing(err):
		return nil, fmt.Errorf("there is no driver for CUDA (%w); %s", err, remedy)
	case err != nil:
		return nil, err
	case version >= 13000:
		return []pluginPackage{cuda13Package, cuda12Package}, nil
	case version >= 12000:
		return []pluginPackage{cuda12Package}, nil
	}
	return nil, errors.New("the driver is too old for CUDA 12; " + remedy)
}

// load loads a plugin, unless the process has it. The caller holds the lock.
func load(name string, found foundPlugin) (*pjrt.Plugin, error) {
	path, err := filepath.EvalSymlinks(found.path)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err == nil && process.plugins[path] == nil {
		var plugin *pjrt.Plugin
		plugin, err = pjrt.Load(path, leastVersion[name])
		if err == nil {
			process.plugins[path] = plugin
		}
	}
	switch {
	case errors.Is(err, pjrt.ErrTooOld):
		return nil, fmt.Errorf("%s: %w; run `%s`", found.path, err, found.install)
	case err != nil && name == ROCm:
		return nil, fmt.Errorf("%s does not start (%w); "+
			"install the ROCm that it is for, and put its lib folder in LD_LIBRARY_PATH "+
			"unless that is /opt/rocm/lib", found.path, err)
	case err != nil:
		return nil, found.failure(err)
	}
	return process.plugins[path], nil
}

func (f foundPlugin) failure(err error) error {
	return fmt.Errorf("%s does not start (%w); to install it with all that it needs: %s", f.path, err, f.install)
}

func start(name string, found foundPlugin, options Options) (*hardware, error) {
	plugin, err := load(name, found)
	if err != nil {
		return nil, err
	}
	h := newHardware(name, found, plugin)
	settings, platform := pjrt.Options{"cpu_device_count": max(1, options.Ranks)}, "cpu"
	if name != CPU {
		platform = name
		settings, err = h.prepareGPUs(options)
		if err != nil {
			return nil, err
		}
	}
	h.client, err = plugin.NewClient(settings)
	if err != nil {
		return nil, found.failure(err)
	}
	if h.client.Platform != platform {
		return nil, fmt.Errorf("%s is a plugin for %s; change %s", found.path, h.client.Platform, PluginVariable)
	}
	h.units = h.client.Devices
	platformVersion := strings.Join(strings.Fields(h.client.PlatformVersion), " ") // it has several lines
	h.Versions = strings.TrimSuffix(platformVersion+", "+h.Versions, ", ")
	h.cache = openCache(os.Getenv, h.identity())
	return h, nil
}

// prepareGPUs checks the cards, loads their libraries, and returns the options of their client.
func (h *hardware) prepareGPUs(options Options) (pjrt.Options, error) {
	askDriver := gpu.CUDACards
	if h.Name == ROCm {
		askDriver = gpu.ROCmCards
	}
	cards, err := askDriver(options.Ranks)
	if err != nil {
		return nil, err
	}
	if h.Name == CUDA {
		if err := h.loadCUDA(len(cards)); err != nil {
			return nil, err
		}
	}
	if len(cards) == options.Ranks {
		h.opened = len(cards)
	}
	fraction, crowding := poolFraction(cards, cmp.Or(options.MemoryFraction, DefaultMemoryFraction))
	h.Crowding = crowding
	if fraction <= 0 {
		return nil, errors.New(crowding)
	}
	return pjrt.Options{
		"platform_name":   strings.ToUpper(h.Name),
		"visible_devices": hlo.Run(0, len(cards)),
		"allocator":       "bfc", // the one that keeps statistics and a limit
		"preallocate":     true,  // a pool that grew in pieces might have none large enough for a step's temporaries
		"memory_fraction": float32(fraction),
	}, nil
}

func (h *hardware) loadCUDA(cards int) (err error) {
	libraries := h.found.libraries()
	h.Versions, err = libraries.Load()
	if err == nil && cards > 1 {
		err = libraries.LoadNCCL()
	}
	if err != nil {
		return fmt.Errorf("%w; run `%s`", err, h.found.install)
	}
	h.toolkit, err = h.found.findToolkit()
	return err
}

// DefaultMemoryFraction is the share of a GPU's memory that XLA's pool takes.
const DefaultMemoryFraction = 0.9

// poolFraction returns the wanted share of each card, or less if the fullest has less free. Then it also says why.
func poolFraction(cards []gpu.Card, wanted float64) (fraction float64, crowding string) {
	// The libraries keep their code outside the pool, and NCCL its buffers too.
	spare := int64(512 << 20)
	if len(cards) > 1 {
		spare += 1 << 30
	}
	const ownUse = 1 << 30 // more than a context and the driver take
	fraction = wanted
	for i, c := range cards {
		free := float64(c.Free-spare) / float64(c.Total)
		if free >= fraction {
			continue
		}
		fraction, crowding = free, ""
		if c.Total-c.Free > ownUse || free <= 0 {
			crowding = fmt.Sprintf("GPU %d is partly in use, with %s of its %s free; stop the other programs, "+
				"or choose other GPUs with CUDA_VISIBLE_DEVICES", i, units.Bytes(c.Free), units.Bytes(c.Total))
		}
	}
	return fraction, crowding
}
