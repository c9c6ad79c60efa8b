package shoal_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
)

const module = "github.com/shoal/shoal/"

// layers is the architecture: a package imports only from its own row and those above it.
// An entry also covers the packages below its folder.
var layers = [][]string{
	{
		"tensor", "internal/durable", "internal/half", "internal/host", "internal/pool", "internal/quant",
		"internal/mapped", "internal/pyregex", "internal/splitmix", "internal/suggest", "internal/textfile",
		"internal/tooltest", "internal/units", "internal/dl",
	},
	{"mesh", "internal/profile"},
	{"internal/ir"},
	{"graph"},
	{"foreach", "nn", "optim", "internal/opcases"},
	{"internal/kernel", "internal/comm", "internal/hlo", "internal/pjrt", "internal/gpu"},
	{"internal/compile"},
	{"internal/backend"},
	{"engine"},
	{
		"internal/safetensors", "internal/gguf", "internal/hub", "internal/tokenizer",
		"internal/chat", "internal/config", "internal/examples", "internal/tensorboard",
	},
	{"internal/page", "internal/parquet", "internal/table", "internal/corpus"},
	{"internal/models", "internal/data", "internal/checkpoint"},
	{"internal/export", "internal/freeze", "internal/infer", "internal/peft", "internal/vocab"},
	{"train"},
	{"internal/selfcheck"},
	{"internal/report", "internal/cli", "cmd/shoal", "examples", "internal/dist"},
}

func TestPackagesImportOnlyFromAbove(t *testing.T) {
	for _, fault := range layerFaults(t, os.DirFS(".")) {
		t.Error(fault)
	}
}

func TestLayerFaultsAreFound(t *testing.T) {
	importing := func(pkg string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte("package p; import " + strconv.Quote(module+pkg))}
	}
	got := layerFaults(t, fstest.MapFS{
		"graph/up.go":           importing("tensor"),
		"graph/down_windows.go": importing("engine"),
		"graph/down_test.go":    importing("train"),
		"optim/beside.go":       importing("foreach"),
		"stray/stray.go":        importing("tensor"),
	})
	want := []string{
		"graph/down_windows.go imports engine, which is in a row below graph",
		"package stray is in no row; add it to layers",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// layerFaults returns the breaches of layers in a module, in order.
func layerFaults(t *testing.T, root fs.FS) []string {
	faults := map[string]bool{}
	for _, file := range sourceFiles(t, root) {
		pkg := path.Dir(file)
		if row(pkg) < 0 {
			faults["package "+pkg+" is in no row; add it to layers"] = true
			continue
		}
		for _, imported := range ownImports(t, root, file) {
			if row(imported) > row(pkg) {
				faults[file+" imports "+imported+", which is in a row below "+pkg] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(faults))
}

// row returns a package's index in layers, or -1.
func row(pkg string) int {
	covers := func(entry string) bool { return strings.HasPrefix(pkg+"/", entry+"/") }
	return slices.IndexFunc(layers, func(entries []string) bool { return slices.ContainsFunc(entries, covers) })
}

// sourceFiles returns the Go files of every platform. Tests are left out, since they may use any row: the packages
// that only build graphs need the engine to run them.
func sourceFiles(t *testing.T, root fs.FS) (files []string) {
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case entry.IsDir() && (entry.Name() == "testdata" || strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go"):
			files = append(files, name)
		}
		return nil
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d Go files, with error %v", len(files), err)
	}
	return files
}

// ownImports returns the packages of this module that a file imports.
func ownImports(t *testing.T, root fs.FS, file string) (pkgs []string) {
	source, err := fs.ReadFile(root, file)
	if err != nil {
		t.Fatal(err)
	}
	syntax, err := parser.ParseFile(token.NewFileSet(), file, source, parser.ImportsOnly)
	if err != nil {
		t.Fatal(err)
	}
	for _, spec := range syntax.Imports {
		if pkg, ok := strings.CutPrefix(strings.Trim(spec.Path.Value, "\"`"), module); ok {
			pkgs = append(pkgs, pkg)
		}
	}
	return pkgs
}
