// Package xla runs compiled functions on GPUs, or on XLA's virtual CPU devices. It writes each as StableHLO, of which every
// rank runs a replica, and has a PJRT plugin compile that.
package xla

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/shoal/shoal/internal/hlo"
	"github.com/shoal/shoal/internal/ir"
	"github.com/shoal/shoal/internal/pjrt"
	"github.com/shoal/shoal/mesh"
)

// tuning bounds the temporaries of the blocked ops.
type tuning struct {
	attentionBlock    int // queries, and keys
	logits, leastRows int // in a block of the loss
}

var usualTuning = tuning{attentionBlock: 512, logits: 1 << 27, leastRows: bucketUnit}

// Program is functions that are compiled for the largest bucket, and for others as they are needed.
type Program struct {
	device               *Device
	grid                 mesh.Mesh
	variables, workspace int
	bucketed             map[*ir.Func]ir.Shape // the dimensions that choose a function's bucket

	mutex    sync.Mutex
	compiled map[variant][]*region
	teams    map[uint64]*team // that some ranks have yet to join
	started  uint64           // teams, ever
}

type variant struct {
	f *ir.Func
	bucket
}

// A region is the part of a function up to a call of Go, or up to the end.
type region struct {
	executable *pjrt.Executable // nil if there is nothing to compute
	sources    []source
	// The results are exports, then the new values of writes, and then a fault if there are checks.
	exports []*ir.Value
	writes  []*ir.Variable
	checks  []check
	then    *ir.Node // the Opaque that follows, if any
}

// A source is what a parameter is given. One of the fields is set.
type source struct {
	value    *ir.Value // an input, or from an earlier region or call
	variable *ir.Variable
	dim      ir.Dim // its length
}

// Plan compiles functions, in which the only composites are those that Keeps reports, for the ranks of a mesh.
func Plan(d *Device, funcs []*ir.Func, variables []*ir.Variable, grid mesh.Mesh) (*Program, error) {
	if have := len(d.client.Devices); grid.Size() > have {
		return nil, fmt.Errorf("%d ranks need a device each, but %s has %d; use fewer, or the CPU", grid.Size(), d.Name, have)
	}
	p := &Program{
		device: d, grid: grid, bucketed: map[*ir.Func]ir.Shape{},
		compiled: map[variant][]*region{}, teams: map[uint64]*team{},
	}
	runtime.AddCleanup(p, freeRegions, p.compiled)
	for _, v := range variables {
		p.variables += v.Type().Bytes()
	}
	for _, f := range funcs {
		regions, err := p.regions(variant{f, fullBucket})
		if err != nil {
			return nil, err
		}
		need, err := workspaceOf(regions)
		if err != nil {
			return nil, err
		}
		p.workspace, p.bucketed[f] = max(p.workspace, need), bucketedDims(f)
	}
	return p, nil
}

// Keeps reports whether a composite has a form of its own here, and so must not be decomposed.
func Keeps(op ir.Op) bool {
	return op == ir.Attention || op == ir.AttentionGrad || op == ir.LinearSoftmax || op == ir.LinearSoftmaxGrad
}

func freeRegions(compiled map[variant][]*region) {
	for _, regions := range compiled {
		for _, r := range regions {
			if r.executable != nil {
				r.executable.Free()
			}
		}
	}
}

// workspaceOf returns XLA's figure for the hungriest region, without the variables but with what others have left.
func workspaceOf(regions []*region) (most int, _ error) {
	left := 0
	for _, r := range regions {
		if r.executable == nil {
			continue
		}
		total, err := r.executable.Memory()
		if err != nil {
			return 0, err
		}
		need := int(total) + left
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
	return most, nil
}

// Kernels implements backend.Program.
func (p *Program) Kernels() string { return p.device.Name }

// Memory implements backend.Program.
func (p *Program) Memory() (variables, workspace int) { return p.variables, p.workspace }

// regions returns a function's, which it compiles on first use.
func (p *Program) regions(v variant) (regions []*region, err error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if regions = p.compiled[v]; regions != nil {
		return regions, nil
	}
	for first := 0; first <= len(v.f.Nodes); {
		end := slices.IndexFunc(v.f.Nodes[first:], func(n *ir.Node) bool { return n.Op == ir.Opaque })
		if end += first; end < first {
			end = len(v.f.Nodes)
		}
		r, err := p.compile(v, first, end, new(hlo.Module))
		if err != nil && strings.Contains(err.Error(), "unsupported operand type BF16") { // a rare fault of the CPU plugin's
			r, err = p.compile(v, first, end, &hlo.Module{WidenProducts: true})
		}
		if err != nil {
			freeRegions(map[variant][]*region{v: regions})
			return nil, fmt.Errorf("XLA cannot compile %s: %w", v.f.Name, err)
		}
		regions, first = append(regions, r), end+1
	}
	p.compiled[v] = regions
	return regions, nil
}

// compile compiles the nodes from first up to end.
func (p *Program) compile(v variant, first, end int, module *hlo.Module) (*region, error) {
	r, nodes := &region{}, v.f.Nodes
	l := &lowering{
		Module: module, region: r, bucket: v.bucket, grid: p.grid, tuning: p.device.tuning,
		values: map[*ir.Value]hlo.Value{},
	}
	if err := ir.Catch(func() { l.lowerAll(nodes[first:end]) }); err != nil {
		return nil, err
	}
	if end < len(nodes) {
		r.then = nodes[end]
	}
	r.exports = exportsOf(nodes, first, end)
	var results []hlo.Value
	for _, value := range r.exports {
		results = append(results, l.value(value))
	}
	overwrites := map[int]int{}
	for _, n := range nodes {
		if variable, ok := n.Attr.(*ir.Variable); ok && n.Op == ir.Write && r.then == nil {
			l.variable(variable)
			overwrites[slices.Index(r.sources, source{variable: variable})] = len(results)
			results, r.writes = append(results, l.value(n.Args[0])), append(r.writes, variable)
		}
	}
	if l.fault.Exists() {
		results = append(results, l.fault)
	}
	var err error
	if len(results) > 0 {
		text := l.Finish(results, overwrites, p.grid.Size())
		if err := dump(text, p.grid.Size()); err != nil {
			return nil, err
		}
		r.executable, err = p.device.client.Compile(text, len(results), p.grid.Size(), p.device.flags)
	}
	return r, err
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

// exportsOf returns the values that must outlast the region from first up to end: what it computes for later ones, and what
// goes to the host after it.
func exportsOf(nodes []*ir.Node, first, end int) (exports []*ir.Value) {
	inside := map[*ir.Node]bool{}
	for _, n := range nodes[first:end] {
		inside[n] = !n.Op.Is(ir.Leaf)
	}
	last, listed := end == len(nodes), map[*ir.Value]bool{}
	for i, n := range nodes {
		toHost := i == end || last && n.Op == ir.Output
		later := !last && (i > end || n.Op == ir.Output || n.Op == ir.Write)
		for arg := range n.Operands() {
			needsBuffer := arg.Node.Op == ir.Read || arg.Node.Op == ir.Constant
			if !listed[arg] && (toHost && needsBuffer || (toHost || later) && inside[arg.Node]) {
				exports, listed[arg] = append(exports, arg), true
			}
		}
	}
	return exports
}
