package xla

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/shoal/shoal/internal/backend/xla/pjrt"
)

// A card is what XLA's compiler must know of a GPU.
type card struct {
	kind            string
	major, minor    int     // of the compute capability
	memory          int64   // in MiB, that the driver offers
	bandwidth       int64   // in GB/s
	cores           int     // streaming multiprocessors
	clock           float64 // in GHz
	cache           int     // L2, in MiB
	shared, threads int     // of a core: KiB of shared memory, and resident threads
	lanes           int     // of a core, for float32
}

var cards = map[string]card{
	"a100":      {"NVIDIA A100-SXM4-80GB", 8, 0, 81157, 2039, 108, 1.41, 40, 164, 2048, 64},
	"a100-40gb": {"NVIDIA A100-SXM4-40GB", 8, 0, 40339, 1555, 108, 1.41, 40, 164, 2048, 64},
	"h100":      {"NVIDIA H100 80GB HBM3", 9, 0, 81007, 3352, 132, 1.98, 50, 228, 2048, 128},
	"h200":      {"NVIDIA H200", 9, 0, 143166, 4800, 132, 1.98, 50, 228, 2048, 128},
	"rtx3090":   {"NVIDIA GeForce RTX 3090", 8, 6, 24124, 936, 82, 1.695, 6, 100, 1536, 128},
	"rtx4090":   {"NVIDIA GeForce RTX 4090", 8, 9, 24080, 1008, 128, 2.52, 72, 100, 1536, 128},
}

// Targets lists the names of the GPUs that OpenTarget knows.
func Targets() []string { return slices.Sorted(maps.Keys(cards)) }

// config returns a GpuTargetConfigProto, as text. The numbers that are not the card's hold for all of NVIDIA's.
func (c card) config() string {
	return fmt.Sprintf(`platform_name: "CUDA" device_description_str: %q
		gpu_device_info {
			cuda_compute_capability { major: %d minor: %d }
			device_memory_size: %d memory_bandwidth: %d l2_cache_size: %d
			core_count: %d fpus_per_core: %d clock_rate_ghz: %g threads_per_core_limit: %d
			shared_memory_per_core: %d shared_memory_per_block_optin: %d shared_memory_per_block: 49152
			threads_per_block_limit: 1024 threads_per_warp: 32
			block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
			registers_per_core_limit: 65536 registers_per_block_limit: 65536
		}`,
		c.kind, c.major, c.minor, c.memory<<20, c.bandwidth*1e9, c.cache<<20,
		c.cores, c.lanes, c.clock, c.threads, c.shared<<10, (c.shared-1)<<10)
}

// maxTargetRanks is far more GPUs than a host has.
const maxTargetRanks = 1024

// OpenTarget opens one of the Targets. Programs compile for it and give their memory, but cannot start.
func OpenTarget(name string, options Options) (*Device, error) {
	c, ranks := cards[name], max(1, options.Ranks)
	if ranks > maxTargetRanks {
		return nil, fmt.Errorf("a target has at most %d GPUs, not %d", maxTargetRanks, ranks)
	}
	if err := supported(); err != nil {
		return nil, err
	}
	found, err := findPlugin([]pluginPackage{cuda13Package, cuda12Package})
	if err != nil {
		return nil, err
	}
	process.Lock()
	defer process.Unlock()
	plugin, err := load(CUDA, found)
	if err != nil {
		return nil, err
	}
	h := newHardware(CUDA, found, plugin)
	h.toolkit, err = found.findToolkit()
	if err != nil {
		return nil, err
	}
	h.topology = pjrt.Topology{
		Platform: CUDA, Options: pjrt.Options{"target_config": c.config(), "topology": fmt.Sprint("1x1x", ranks)},
	}
	pool := cmp.Or(options.MemoryFraction, DefaultMemoryFraction) * float64(c.memory<<20)
	unit := pjrt.Device{Kind: c.kind, Capability: fmt.Sprint(c.major, ".", c.minor), Memory: int64(pool)}
	h.units = slices.Repeat([]pjrt.Device{unit}, ranks)
	h.cache = openCache(os.Getenv, h.identity()+c.config())
	return newDevice(h, options), nil
}

// targetFlags leaves out the work that needs a GPU, or that does not bear on memory.
func targetFlags() pjrt.Flags {
	return pjrt.Flags{"xla_gpu_mock_custom_calls": true, "xla_gpu_disable_gpuasm_optimizations": true}
}

// measure compiles for a target. Later plugins than this one have cuDNN build its kernels as they compile, which takes a GPU,
// so they are given its calls under a name that they do not look into.
func (h *hardware) measure(source pjrt.Source) (int64, error) {
	const lastToLeaveCuDNN = 115
	if h.plugin.Version > lastToLeaveCuDNN {
		source.Module = bytes.ReplaceAll(source.Module, []byte(`"`+cudnnTarget), []byte(`"unbuilt`+cudnnTarget))
	}
	return h.plugin.Measure(h.topology, source)
}
