// Package xla runs compiled functions on GPUs, or on XLA's virtual CPU devices. It writes each as StableHLO, of which every
// rank runs a replica, and has a PJRT plugin compile that.
package xla

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/shoal/shoal/internal/backend"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
)

// tuning bounds the temporaries of the blocked ops.
type tuning struct {
	attentionBlock      int // queries, and keys
	logits, leastRows   int // in a block of the loss
	routed, largeExpert int // elements in a turn of a routed op, and in a matrix that repays a kernel of its own
}

var usualTuning = tuning{attentionBlock: 512, logits: 1 << 27, leastRows: bucketUnit, routed: 1 << 25, largeExpert: 1 << 18}

// Program is functions that are compiled for the largest bucket, and for others as they are needed.
type Program struct {
	device     *Device
	grid       mesh.Mesh
	variables  backend.Variables
	workspace  backend.Workspace
	bucketed   map[*ir.Func]ir.Shape // the dimensions that choose a function's bucket
	roundings  map[*ir.Func]*region
	attention  []string
	estimated  backend.Workspace // what Estimate makes of the workspace
	isEstimate bool

	mutex    sync.Mutex
	compiled map[variant][]*region
	zeros    map[string]*region // by type

	teams   sync.Map      // those that some ranks have yet to join, by their first rank's key
	started atomic.Uint64 // gives out the keys
}

type variant struct {
	f *ir.Func
	bucket
}

func newProgram(d *Device, grid mesh.Mesh, funcs []*ir.Func, variables backend.Variables) *Program {
	p := &Program{
		device: d, grid: grid, variables: variables, bucketed: map[*ir.Func]ir.Shape{}, roundings: map[*ir.Func]*region{},
		compiled: map[variant][]*region{}, zeros: map[string]*region{},
	}
	p.estimated = variables.Workspace(funcs, bytesOf(variables.Transient), p.estimate)
	compiled, roundings, zeros := p.compiled, p.roundings, p.zeros
	runtime.AddCleanup(p, func(struct{}) {
		for _, regions := range compiled {
			free(regions)
		}
		free(slices.Collect(maps.Values(roundings)))
		free(slices.Collect(maps.Values(zeros)))
	}, struct{}{})
	return p
}

func bytesOf(variables []*ir.Variable) (bytes int) {
	for _, v := range variables {
		bytes += v.Type().Bytes()
	}
	return bytes
}

// Plan compiles functions, in which the only composites are those that Keeps reports, for the ranks of a mesh.
func Plan(d *Device, funcs []*ir.Func, variables backend.Variables, grid mesh.Mesh) (*Program, error) {
	if have := len(d.units); grid.Size() > have {
		return nil, fmt.Errorf("%d ranks need a device each, but %s has %d; use fewer, or the CPU", grid.Size(), d.Name, have)
	}
	p := newProgram(d, grid, funcs, variables)
	for _, f := range funcs {
		rounding, err := p.compileRounding(f)
		if err != nil {
			return nil, fmt.Errorf("XLA cannot compile %s: %w", f.Name, err)
		}
		p.roundings[f], p.bucketed[f] = rounding, bucketedDims(f)
		regions, err := p.regions(variant{f, fullBucket})
		if err != nil {
			return nil, err
		}
		for _, r := range regions {
			p.attention = append(p.attention, r.attentions...)
		}
	}
	p.workspace = variables.Workspace(funcs, bytesOf(variables.Transient), func(f *ir.Func) int {
		return workspaceOf(append([]*region{p.roundings[f]}, p.compiled[variant{f, fullBucket}]...))
	})
	slices.Sort(p.attention)
	p.attention = slices.Compact(p.attention)
	return p, nil
}

// workspaceOf returns XLA's figure for the hungriest region, without the variables but with what others have left.
func workspaceOf(regions []*region) (most int) {
	left := 0
	for _, r := range regions {
		need := int(r.memory) + left
		for _, s := range r.sources {
			if s.variable != nil {
				need -= s.variable.Type().Bytes()
			} else if s.value != nil && !s.value.Node.Op.Is(ir.Leaf|ir.Effect) {
				need -= s.value.Bytes()
			}
		}
		for _, v := range r.exports {
			left += v.Bytes()
		}
		most = max(most, need)
	}
	return most
}

// Kernels implements backend.Program.
func (p *Program) Kernels() string { return p.device.Name }

// Memory implements backend.Program.
func (p *Program) Memory() (variables int, workspace backend.Workspace) {
	return bytesOf(p.variables.Lasting), p.workspace
}

// Attention says which forms the program's attention takes, and why, or is empty if it has none.
func (p *Program) Attention() string { return strings.Join(p.attention, "; ") }

// regions returns a function's, which it compiles on first use.
func (p *Program) regions(v variant) ([]*region, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.compiled[v] == nil {
		regions, err := p.compileOrFallBack(v)
		if err != nil {
			return nil, fmt.Errorf("XLA cannot compile %s: %w", v.f.Name, err)
		}
		p.compiled[v] = regions
	}
	return p.compiled[v], nil
}

// compileOrFallBack tries a plainer approach if XLA refuses the usual one. That is the way to learn what was at fault, since
// XLA's errors have no type. If both fail, the fault lies elsewhere, and the first error is the one to report.
func (p *Program) compileOrFallBack(v variant) ([]*region, error) {
	d := p.device
	regions, refusal := p.compileRegions(v, approach{fusion: d.fusion})
	if refusal == nil {
		return regions, nil
	}
	plainer := approach{fusion: d.fusion, widenProducts: d.Name == CPU} // that plugin refuses a few products of bfloat16s
	if d.fusion.kernel != nil {
		plainer.fusion = fusion{lack: "cuDNN refuses it"}
	}
	regions, err := p.compileRegions(v, plainer)
	if err != nil {
		return nil, refusal
	}
	if d.fusion.kernel != nil {
		d.say(d.options.Warning, "cuDNN refuses this attention (%v), so shoal uses the slower blocked form", refusal)
	}
	return regions, nil
}
