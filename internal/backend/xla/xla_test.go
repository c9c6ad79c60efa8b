package xla

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/shoal/shoal/internal/backend/xla/gpu"
	"github.com/shoal/shoal/internal/backend/xla/pjrt"
	"github.com/shoal/shoal/internal/base/dl"
	"github.com/shoal/shoal/internal/compiler/ir"
)

func TestAFewBucketsHoldEveryLength(t *testing.T) {
	for _, bound := range []int{1, 100, 129, 1000, 4095, 4096, 100_000} {
		d := ir.Dim{Size: bound, Extent: &ir.Extent{Name: "tokens"}}
		b := ir.NewBuilder("f")
		b.EmitAll(ir.Input, ir.Port{Type: ir.Type{DType: 1, Shape: ir.Shape{d}}})
		f, sizes := b.Func(), map[int]bucket{}
		for count := 0; count <= bound; count += 1 + bound/500 {
			team := team{calls: []*call{{length: func(ir.Dim) int { return 0 }}, {length: func(ir.Dim) int { return count }}}}
			chosen := team.bucketFor(bucketedDims(f))
			size := chosen.size(d)
			if earlier := sizes[size]; size < count || size > max(2*count, bound/8)+bucketUnit || earlier != 0 && earlier != chosen {
				t.Fatalf("%d of %d is padded to %d, in the buckets %d and %d", count, bound, size, chosen, earlier)
			}
			if bound >= bucketUnit && size%bucketUnit != 0 {
				t.Fatalf("%d of %d is padded to %d", count, bound, size)
			}
			sizes[size] = chosen
		}
	}
}

func TestASteadyDimensionKeepsItsSizeAndChoosesNoBucket(t *testing.T) {
	steady := ir.Dim{Size: 1000, Extent: &ir.Extent{Steady: true}}
	dynamic := ir.Dim{Size: 1024, Extent: &ir.Extent{}}
	team := team{calls: []*call{{length: func(d ir.Dim) int { return map[ir.Dim]int{steady: 1000, dynamic: 1}[d] }}}}
	if got := team.bucketFor(ir.Shape{steady, dynamic}).sizes(ir.Shape{steady, dynamic}); !slices.Equal(got, []int{1000, 128}) {
		t.Errorf("the sizes are %v", got)
	}
	if got := team.bucketFor(ir.Shape{steady}); got != fullBucket {
		t.Errorf("alone it takes bucket %d, which is not the one that is compiled already", got)
	}
}

func TestPluginsAreFoundWherePipPutsThem(t *testing.T) {
	prefix, both := t.TempDir(), []pluginPackage{cuda13Package, cuda12Package}
	site := filepath.Join(prefix, "lib", "python3.12", "site-packages")
	for name, value := range map[string]string{"VIRTUAL_ENV": prefix, PluginVariable: "", "PATH": "", "PYTHONPATH": ""} {
		t.Setenv(name, value)
	}
	absent := []pluginPackage{{file: "absent.so", install: "pip install absent"}}
	if _, err := findPlugin(absent); err == nil || !strings.Contains(err.Error(), "`pip install absent`") {
		t.Errorf("a missing plugin: %v", err)
	}
	for _, name := range []string{cuda12Package.file, "nvidia/cuda_nvcc/nvvm/libdevice"} {
		path := filepath.Join(site, name)
		if os.MkdirAll(filepath.Dir(path), 0o777) != nil || os.WriteFile(path, nil, 0o666) != nil {
			t.Fatal("cannot write", path)
		}
	}
	for _, named := range []string{"", filepath.Join(site, cuda12Package.file)} {
		t.Setenv(PluginVariable, named)
		if toolkit, err := must(findPlugin(both))(t).findToolkit(); toolkit != filepath.Join(site, "nvidia/cuda_nvcc") {
			t.Errorf("found %q, %v", toolkit, err)
		}
	}
	if _, err := Open(CPU, Options{}); err == nil || dl.Supported && !strings.Contains(err.Error(), "does not start") {
		t.Errorf("an empty file as the plugin: %v", err)
	}
	t.Setenv(PluginVariable, site)
	if _, err := findPlugin(both); err == nil || !strings.Contains(err.Error(), "is no file") {
		t.Errorf("a folder as the plugin: %v", err)
	}
}

func TestGPUsAreSeenWithOrWithoutADriver(t *testing.T) {
	card := func(vendor, class string) fstest.MapFS {
		return fstest.MapFS{
			"sys/bus/pci/devices/0/vendor": {Data: []byte(vendor)},
			"sys/bus/pci/devices/0/class":  {Data: []byte(class)},
		}
	}
	for i, c := range []struct {
		root       fstest.MapFS
		rocmPlugin bool
		want       string
	}{
		{root: fstest.MapFS{"dev/nvidia3": {}}, want: CUDA},
		{root: card("0x10de\n", "0x030200\n"), want: CUDA},
		{root: card("0x1002\n", "0x120000\n"), want: ROCm},
		{root: fstest.MapFS{"dev/kfd": {}}, rocmPlugin: true, want: ROCm},
		{root: fstest.MapFS{"dev/kfd": {}}},
		{root: fstest.MapFS{"dev/nvidiactl": {}}, rocmPlugin: true},
		{root: card("0x10de\n", "0x040300\n")},
		{root: card("0x8086\n", "0x030000\n")},
	} {
		if got := gpuIn(c.root, func() bool { return c.rocmPlugin }); got != c.want {
			t.Errorf("machine %d has %q, want %q", i, got, c.want)
		}
	}
}

func TestThePoolLeavesRoomOnTheFullestCard(t *testing.T) {
	card := func(freeMiB, totalMiB int64) gpu.Card { return gpu.Card{Total: totalMiB << 20, Free: freeMiB << 20} }
	for _, c := range []struct {
		cards    []gpu.Card
		wantMiB  float64
		crowding string
	}{
		{[]gpu.Card{card(79500, 80000)}, 72000, ""},
		{[]gpu.Card{card(3700, 4000)}, 3700 - 512, ""}, // a small card, which nothing else uses
		{[]gpu.Card{card(20000, 24000)}, 20000 - 512, "GPU 0 is partly in use"},
		{[]gpu.Card{card(79500, 80000), card(40000, 80000), card(60000, 80000)}, 40000 - 1536, "GPU 1 is partly in use"},
		{[]gpu.Card{card(100, 24000)}, 100 - 512, "100 MiB of its 23.4 GiB free"},
	} {
		fraction, crowding := poolFraction(c.cards, DefaultMemoryFraction)
		got := fraction * float64(c.cards[0].Total>>20)
		if !(math.Abs(got-c.wantMiB) <= 1) || !strings.Contains(crowding, c.crowding) || (crowding == "") != (c.crowding == "") {
			t.Errorf("%v gives %.0f MiB and %q, want %.0f and %q", c.cards, got, crowding, c.wantMiB, c.crowding)
		}
	}
}

func TestVoltaHasNoBFloat16(t *testing.T) {
	for capability, want := range map[string]bool{"": true, "7.0": false, "7.5": false, "8.0": true, "10.0": true, "gfx942": true} {
		if h := (hardware{units: []pjrt.Device{{Capability: capability}}}); h.HasBFloat16() != want {
			t.Errorf("%q: %v", capability, !want)
		}
	}
}

func TestModulesAreDumpedOnRequest(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "new")
	t.Setenv(dumpVariable, folder)
	for _, module := range []string{"one", "two", "one"} {
		if err := dump([]byte(module), 4); err != nil {
			t.Fatal(err)
		}
	}
	files, _ := filepath.Glob(filepath.Join(folder, "4-ranks-*.mlir"))
	if len(files) != 2 {
		t.Fatalf("two modules made %q", files)
	}
	t.Setenv(dumpVariable, files[0])
	if err := dump(nil, 1); err == nil || !strings.Contains(err.Error(), dumpVariable) {
		t.Errorf("with a file for a folder: %v", err)
	}
}
