package xla

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/shoal/shoal/internal/ir"
	"github.com/shoal/shoal/internal/pjrt"
)

func TestAFewBucketsHoldEveryLength(t *testing.T) {
	for _, bound := range []int{1, 100, 129, 1000, 4096, 100_000} {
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
			sizes[size] = chosen
		}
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
	for _, name := range []string{cuda12Package.file, cuda12Package.compiler + "/nvvm/libdevice"} {
		path := filepath.Join(site, name)
		if os.MkdirAll(filepath.Dir(path), 0o777) != nil || os.WriteFile(path, nil, 0o666) != nil {
			t.Fatal("cannot write", path)
		}
	}
	for _, named := range []string{"", filepath.Join(site, cuda12Package.file)} {
		t.Setenv(PluginVariable, named)
		if found, err := findPlugin(both); err != nil || found.toolkit() != filepath.Join(site, cuda12Package.compiler) {
			t.Errorf("found %+v, %v", found, err)
		}
	}
	if _, err := Open(CPU, 1); err == nil || pjrt.Supported && !strings.Contains(err.Error(), "does not start") {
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
	for i, root := range []fstest.MapFS{
		{"dev/nvidia3": {}}, card("0x10de\n", "0x030200\n"),
		{"dev/nvidiactl": {}}, card("0x10de\n", "0x040300\n"), card("0x8086\n", "0x030000\n"),
	} {
		if hasGPU(root) != (i < 2) {
			t.Errorf("machine %d: %v", i, hasGPU(root))
		}
	}
}

func TestVoltaHasNoBFloat16(t *testing.T) {
	for capability, want := range map[string]bool{"": true, "7.0": false, "7.5": false, "8.0": true, "10.0": true} {
		if d := (Device{client: &pjrt.Client{Devices: []pjrt.Device{{Capability: capability}}}}); d.HasBFloat16() != want {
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
