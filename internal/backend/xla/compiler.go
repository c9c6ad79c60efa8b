package xla

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/shoal/shoal/internal/backend/xla/pjrt"
)

// flagsVariable holds the user's flags, which XLA reads itself.
const flagsVariable = "XLA_FLAGS"

const toolkitFlag = "xla_gpu_cuda_data_dir"

// neededFlags returns those without which results would be wrong.
func (h *hardware) neededFlags() pjrt.Flags {
	return pjrt.Flags{"xla_allow_excess_precision": false} // or XLA would drop roundings to 16 bits as it saw fit
}

// optionalFlags returns those that a plugin need not know, since their names change, and that the user's replace.
func (h *hardware) optionalFlags() pjrt.Flags {
	if h.Name == CPU {
		return pjrt.Flags{"xla_cpu_enable_concurrency_optimized_scheduler": false} // so that it schedules for memory
	}
	flags := pjrt.Flags{
		"xla_gpu_enable_latency_hiding_scheduler": true,
		// The vendor's products are as fast at these sizes, and need far less time to tune.
		"xla_gpu_enable_triton_gemm": false,
		// XLA would recompute without a word to fit the pool. shoal refuses such a run, and names the settings that help.
		"xla_disable_hlo_passes": "rematerialization",
		// Joining the products of one input would copy their weights, their results and their gradients.
		"xla_gpu_dot_merger_threshold_mb": "0",
		// This estimate assumes NVLink, and leaves collectives less time than their stage has for them.
		"xla_gpu_enable_analytical_sol_latency_estimator": false,
		// A stage has a gather and a sum under way, and tensor parallelism has its own.
		"xla_gpu_experimental_parallel_collective_overlap_limit": "4",
		"xla_gpu_reduce_scatter_combine_threshold_bytes":         fmt.Sprint(messageBytes),
		"xla_gpu_all_reduce_combine_threshold_bytes":             fmt.Sprint(messageBytes),
		"xla_gpu_all_gather_combine_threshold_bytes":             fmt.Sprint(messageBytes),
		// By default XLA ends the process if one GPU is 30 s later than another, as loading a large program can make it.
		"xla_gpu_executable_terminate_timeout_seconds":            "1800",
		"xla_gpu_first_collective_call_terminate_timeout_seconds": "1800",
	}
	if h.toolkit != "" {
		flags[toolkitFlag] = h.toolkit
	}
	if h.client == nil {
		maps.Copy(flags, targetFlags())
	}
	return flags
}

// messageBytes is the most that XLA may combine into one collective. It is meant to hold a stage's.
const messageBytes = 1 << 30

// A compiled module has an executable, unless it is for a target.
type compiled struct {
	executable *pjrt.Executable
	memory     int64 // as pjrt.Executable gives it
}

// compile returns a module from the cache, or else compiles it and adds it to that. Its arguments and results take about
// that many bytes.
func (d *Device) compile(module []byte, results, replicas, bytes int) (c compiled, err error) {
	if err := dump(module, replicas); err != nil {
		return c, err
	}
	source := pjrt.Source{Module: module, Results: results, Replicas: replicas, Memory: d.scheduledMemory(int64(bytes))}
	source.Flags = d.optionalFlags()
	maps.DeleteFunc(source.Flags, func(name string, _ any) bool { return strings.Contains(os.Getenv(flagsVariable), name) })
	maps.Copy(source.Flags, d.neededFlags())
	key := d.cache.key(module, source.Options())
	if entry := d.cache.get(key); entry != nil {
		c, err = d.restore(entry, results)
		if err == nil {
			return c, nil
		}
		d.say(d.options.Warning, "a program in %s does not load (%v), so it is compiled again", d.cache.folder, err)
	}
	c, err = d.compileWithKnownFlags(source)
	if err != nil {
		return c, err
	}
	if err := d.cache.put(key, c.entry); err != nil {
		d.say(d.options.Warning, "compiled programs are not kept for the next run (%v); set %s to another folder, or to off",
			err, CacheVariable)
	}
	return c, nil
}

// scheduledMemory rounds the pool down, so that the cache still serves when a little more or less of a card is free.
// A module that cannot fit even without temporaries is given room, or XLA would log errors before shoal's own.
func (d *Device) scheduledMemory(arguments int64) int64 {
	const unit = 256 << 20
	pool := d.Memory() / unit * unit
	if pool > 0 && arguments > pool-pool/32 {
		return 2 * arguments
	}
	return pool
}

func (d *Device) compileWithKnownFlags(source pjrt.Source) (compiled, error) {
	for {
		maps.DeleteFunc(source.Flags, func(name string, _ any) bool {
			_, unknown := d.unknownFlags.Load(name)
			return unknown
		})
		c, err := d.compileSource(source)
		unknown, ok := errors.AsType[pjrt.UnknownFlagError](err)
		if !ok || source.Flags[unknown.Name] == nil || d.neededFlags()[unknown.Name] != nil {
			return c, err
		}
		d.unknownFlags.Store(unknown.Name, true)
		d.say(d.options.Notice, "the XLA plugin does not know the flag %s, so shoal does without it", unknown.Name)
	}
}

func (d *Device) compileSource(source pjrt.Source) (c compiled, err error) {
	if d.client == nil {
		c.memory, err = d.measure(source)
		return c, err
	}
	c.executable, err = d.client.Compile(source)
	if err != nil {
		return c, err
	}
	c.memory, err = c.executable.Memory()
	if err != nil {
		c.executable.Free()
	}
	return c, err
}

// entry returns what the cache keeps: the memory, which a loaded executable may not know, and then any executable.
func (c compiled) entry() ([]byte, error) {
	entry := binary.LittleEndian.AppendUint64(nil, uint64(c.memory))
	if c.executable == nil {
		return entry, nil
	}
	serialized, err := c.executable.Serialize()
	return append(entry, serialized...), err
}

func (d *Device) restore(entry []byte, results int) (c compiled, err error) {
	n, err := binary.Decode(entry, binary.LittleEndian, &c.memory)
	if err == nil && d.client != nil {
		c.executable, err = d.client.Load(entry[n:], results)
	}
	return c, err
}

// dumpVariable names a folder that gets each module before it is compiled.
const dumpVariable = "SHOAL_XLA_DUMP"

func dump(module []byte, ranks int) error {
	folder := os.Getenv(dumpVariable)
	if folder == "" {
		return nil
	}
	err := os.MkdirAll(folder, 0o777)
	if err == nil {
		name := fmt.Sprintf("%d-ranks-%.6x.mlir", ranks, sha256.Sum256(module))
		err = os.WriteFile(filepath.Join(folder, name), module, 0o666)
	}
	if err != nil {
		return fmt.Errorf("%w; change or unset %s", err, dumpVariable)
	}
	return nil
}
