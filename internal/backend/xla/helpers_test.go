package xla

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend"
	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/internal/compiler/passes"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

func TestMain(m *testing.M) {
	if err := os.Setenv(CacheVariable, "off"); err != nil {
		panic(err)
	}
	m.Run()
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// A testDevice is XLA's CPU plugin, which remembers nothing of other tests.
type testDevice struct {
	*Device
	messages *[]string
}

func openCPU(t *testing.T) testDevice {
	t.Helper()
	messages := new([]string)
	keep := func(message string) { *messages = append(*messages, message) }
	d, err := Open(CPU, Options{Notice: keep, Warning: keep})
	if err != nil {
		tooltest.Missing(t, err.Error())
	}
	shared := d.hardware
	d.hardware = newHardware(CPU, shared.found, shared.plugin)
	d.client, d.units = shared.client, shared.units
	return testDevice{d, messages}
}

// wantMessages checks that the device has said one thing for each phrase, and nothing else.
func (d testDevice) wantMessages(t *testing.T, phrases ...string) {
	t.Helper()
	if !slices.EqualFunc(*d.messages, phrases, strings.Contains) {
		t.Errorf("the messages are %q, want %q", *d.messages, phrases)
	}
}

// A started program runs graphs on one rank, as the engine would.
type started struct {
	*Program
	machine backend.Machine
	placer  *passes.Placer
	funcs   map[*graph.Graph]*ir.Func
}

func startGraphs(t *testing.T, d *Device, recompute bool, graphs ...*graph.Graph) started {
	t.Helper()
	s := started{placer: passes.NewPlacer(passes.Sharding{}), funcs: map[*graph.Graph]*ir.Func{}}
	var funcs []*ir.Func
	for _, g := range graphs {
		options := passes.Options{Recompute: recompute, Placer: s.placer, Keeps: Keeps}
		s.funcs[g] = must(passes.Compile(must((*ir.Builder)(g).Func(), g.Err())(t), options))(t)
		funcs = append(funcs, s.funcs[g])
	}
	s.Program = must(Plan(d, funcs, backend.Variables{}, mesh.Mesh{}))(t)
	s.machine = must(s.Start(mesh.Mesh{}, comm.Alone()))(t)
	t.Cleanup(func() { must(0, s.machine.Close())(t) })
	return s
}

// run takes every dynamic dimension to have that many tokens.
func (s started) run(g *graph.Graph, tokens int, inputs map[string]*tensor.Tensor) (map[string]*tensor.Tensor, error) {
	return s.machine.Run(s.funcs[g], inputs, func(d ir.Dim) int {
		if d.Extent != nil {
			return tokens
		}
		return d.Size
	})
}

// modules returns the text of all that work compiles.
func modules(t *testing.T, work func()) (texts []string) {
	folder := t.TempDir()
	t.Setenv(dumpVariable, folder)
	work()
	for _, entry := range must(os.ReadDir(folder))(t) {
		texts = append(texts, string(must(os.ReadFile(folder+"/"+entry.Name()))(t)))
	}
	return texts
}
