package xla

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/backend/xla/pjrt"
	"github.com/shoal/shoal/tensor"
)

func newCache(t *testing.T) *cache {
	return &cache{folder: filepath.Join(t.TempDir(), "xla"), limit: cacheBytes}
}

func (c *cache) mustPut(t *testing.T, key string, entry []byte) {
	t.Helper()
	if err := c.put(key, func() ([]byte, error) { return entry, nil }); err != nil {
		t.Error(err)
	}
}

func TestTheKeyChangesWithAllThatAProgramDependsOn(t *testing.T) {
	plugin := filepath.Join(t.TempDir(), "plugin.so")
	must(0, os.WriteFile(plugin, []byte("one"), 0o666))(t)
	h := &hardware{Name: CUDA, Plugin: plugin, units: []pjrt.Device{{Kind: "H100", Capability: "9.0"}}}
	s := pjrt.Source{Module: []byte("module"), Replicas: 1, Flags: pjrt.Flags{"a": true, "b": "1"}}
	key := func() string { return (&cache{identity: h.identity()}).key(s.Module, s.Options()) }
	seen := []string{key()}
	for i, change := range []func(){
		func() { s.Module = []byte("module ") },
		func() { s.Replicas++ },
		func() { s.Memory++ },
		func() { s.Flags["a"] = false },
		func() { h.Versions = "cuDNN 9.20.0" },
		func() { h.units[0].Kind = "H200" },
		func() { t.Setenv(flagsVariable, "--xla_gpu_autotune_level=0") },
		func() { must(0, os.Chtimes(plugin, time.Time{}, time.Now().Add(time.Hour)))(t) },
	} {
		if key() != seen[i] {
			t.Errorf("the key changes by itself before change %d", i)
		}
		change()
		if slices.Contains(seen, key()) {
			t.Errorf("change %d leaves the key", i)
		}
		seen = append(seen, key())
	}
}

func TestADamagedEntryIsMissing(t *testing.T) {
	c := newCache(t)
	key, other := c.key([]byte("a"), nil), c.key([]byte("b"), nil)
	c.mustPut(t, key, []byte("a program"))
	path := filepath.Join(c.folder, key)
	whole := must(os.ReadFile(path))(t)
	must(0, os.WriteFile(filepath.Join(c.folder, other), whole, 0o600))(t)
	if string(c.get(key)) != "a program" || c.get(other) != nil {
		t.Errorf("got %q, and %q under another's name", c.get(key), c.get(other))
	}
	for i := range whole {
		flipped := slices.Clone(whole)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{whole[:i], flipped} {
			must(0, os.WriteFile(path, damaged, 0o600))(t)
			if c.get(key) != nil {
				t.Fatalf("%q is taken for %q", damaged, whole)
			}
		}
	}
}

func TestWritersAndReadersShareAFolder(t *testing.T) {
	c, entry := newCache(t), bytes.Repeat([]byte("program"), 10_000)
	key := c.key(nil, nil)
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			for range 20 {
				c.mustPut(t, key, entry)
				if !bytes.Equal(c.get(key), entry) {
					t.Error("an entry that was put is not whole")
				}
			}
		})
	}
	all.Wait()
	if files := must(os.ReadDir(c.folder))(t); len(files) != 1 {
		t.Errorf("the folder holds %v", files)
	}
}

func TestTheLeastRecentlyUsedAreDropped(t *testing.T) {
	c := newCache(t)
	c.limit = 35_000
	key := func(i int) string { return c.key(fmt.Append(nil, i), nil) }
	for i := range 3 {
		c.mustPut(t, key(i), make([]byte, 10_000))
		must(0, os.Chtimes(filepath.Join(c.folder, key(i)), time.Time{}, time.Now().Add(time.Duration(i-9)*time.Hour)))(t)
	}
	abandoned, theirs := filepath.Join(c.folder, key(7)+".123"), filepath.Join(c.folder, "notes.xla")
	for _, path := range []string{abandoned, theirs} {
		must(0, os.WriteFile(path, make([]byte, 50_000), 0o600))(t)
		must(0, os.Chtimes(path, time.Time{}, time.Now().Add(-24*time.Hour)))(t)
	}
	c.get(key(0))
	c.mustPut(t, key(3), make([]byte, 10_000))
	got, want := must(filepath.Glob(filepath.Join(c.folder, "*")))(t), []string{theirs}
	for _, i := range []int{0, 2, 3} {
		want = append(want, filepath.Join(c.folder, key(i)))
	}
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("the folder holds %q, want %q", got, want)
	}
}

func TestTheCacheIsWhereTheEnvironmentSays(t *testing.T) {
	for settings, want := range map[string]string{
		"HOME=/h":                                 "/h/.cache/shoal/xla",
		"HOME=/h XDG_CACHE_HOME=/c":               "/c/shoal/xla",
		"HOME=/h SHOAL_XLA_CACHE=/x":              "/x",
		"HOME=/h XLA_FLAGS=--xla_gpu_a":           "/h/.cache/shoal/xla",
		"HOME=/h SHOAL_XLA_CACHE=off":             "",
		"HOME=/h XLA_FLAGS=--xla_dump_to=/d":      "",
		"HOME=/h XLA_FLAGS=/a/file/of/more/flags": "",
		"": "",
	} {
		variables := map[string]string{}
		for setting := range strings.FieldsSeq(settings) {
			name, value, _ := strings.Cut(setting, "=")
			variables[name] = value
		}
		got := ""
		if c := openCache(func(name string) string { return variables[name] }, ""); c != nil {
			got = filepath.ToSlash(c.folder)
		}
		if got != want {
			t.Errorf("%s gives %q, want %q", settings, got, want)
		}
	}
}

func scaling(factor float64) *graph.Graph {
	g := graph.New("scaling")
	g.Output("y", graph.Scale(g.Input("x", tensor.Float32), factor))
	return g
}

func scaledOne(t *testing.T, d *Device, factor float64) float32 {
	g := scaling(factor)
	return must(startGraphs(t, d, false, g).run(g, 0, map[string]*tensor.Tensor{"x": tensor.Scalar(1)}))(t)["y"].Float32s()[0]
}

func TestASecondStartRunsWhatTheCacheHolds(t *testing.T) {
	d := openCPU(t)
	d.cache = newCache(t)
	entryFor := func(factor float64) (key string) {
		before := must(filepath.Glob(filepath.Join(d.cache.folder, "*")))(t)
		scaledOne(t, d.Device, factor)
		after := must(filepath.Glob(filepath.Join(d.cache.folder, "*")))(t)
		return filepath.Base(slices.DeleteFunc(after, func(path string) bool { return slices.Contains(before, path) })[0])
	}
	two, three := entryFor(2), entryFor(3)
	d.cache.mustPut(t, two, d.cache.get(three))
	if scaledOne(t, d.Device, 2) != 3 {
		t.Error("the program was compiled again")
	}
	d.wantMessages(t)
	d.cache.mustPut(t, two, []byte("what a plugin cannot load"))
	if scaledOne(t, d.Device, 2) != 2 {
		t.Error("the program was not compiled again")
	}
	d.cache.folder = filepath.Join(d.cache.folder, two, "under a file")
	if scaledOne(t, d.Device, 2) != 2 || scaledOne(t, d.Device, 3) != 3 {
		t.Error("without a cache, results are wrong")
	}
	d.wantMessages(t, "does not load", "not kept for the next run")
}
