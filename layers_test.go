package shoal_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
)

const module = "github.com/shoal/shoal/"

// layers is the architecture: a folder imports only from itself and from those above it.
var layers = []string{
	"internal/base",
	"tensor",
	"mesh",
	"internal/format",
	"internal/compiler",
	"graph",
	"foreach",
	"nn",
	"optim",
	"objective",
	"reward",
	"internal/cluster",
	"internal/backend",
	"engine",
	"internal/text",
	"internal/config",
	"internal/store",
	"internal/model",
	"internal/data",
	"internal/infer",
	"internal/run",
	"train",
	"internal/selfcheck",
	"internal/ui",
	"internal/release",
	"cmd",
	"examples",
}

func TestPackagesImportOnlyFromAbove(t *testing.T) {
	for _, fault := range layerFaults(t, os.DirFS(".")) {
		t.Error(fault)
	}
}

// The manual's table has a row for each layer, in order, which names the folders inside it.
func TestTheManualShowsTheTree(t *testing.T) {
	page, err := os.ReadFile("docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	inside := make([][]string, len(layers))
	for _, file := range sourceFiles(t, os.DirFS(".")) {
		if i := layerOf(path.Dir(file)); i >= 0 && path.Dir(file) != layers[i] {
			name, _, _ := strings.Cut(strings.TrimPrefix(file, layers[i]+"/"), "/")
			inside[i] = append(inside[i], "`"+name+"`")
		}
	}
	rows := regexp.MustCompile("(?m)^\\| `([a-z/]+)` \\|.*\\|(.*)\\|\r?$").FindAllStringSubmatch(string(page), -1)
	if len(rows) != len(layers) {
		t.Fatalf("the table has %d rows, but there are %d layers", len(rows), len(layers))
	}
	for i, row := range rows {
		if want := strings.Join(slices.Compact(inside[i]), ", "); row[1] != layers[i] || strings.TrimSpace(row[2]) != want {
			t.Errorf("row %d is for %s with%s, but should be for %s with %s", i+1, row[1], row[2], layers[i], want)
		}
	}
}

func TestLayerFaultsAreFound(t *testing.T) {
	importing := func(pkg string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte("package p; import " + strconv.Quote(module+pkg))}
	}
	got := layerFaults(t, fstest.MapFS{
		"graph/up.go":               importing("tensor"),
		"graph/down_windows.go":     importing("engine"),
		"graph/down_test.go":        importing("train"),
		"internal/ui/cli/beside.go": importing("internal/ui/console"),
		"stray/stray.go":            importing("tensor"),
	})
	want := []string{
		"graph/down_windows.go imports engine, which lies below graph",
		"package stray is in no layer; add it to layers",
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
		if layerOf(pkg) < 0 {
			faults["package "+pkg+" is in no layer; add it to layers"] = true
			continue
		}
		for _, imported := range ownImports(t, root, file) {
			if layerOf(imported) > layerOf(pkg) {
				faults[file+" imports "+imported+", which lies below "+pkg] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(faults))
}

// layerOf returns a package's index in layers, or -1.
func layerOf(pkg string) int {
	return slices.IndexFunc(layers, func(folder string) bool { return strings.HasPrefix(pkg+"/", folder+"/") })
}

// sourceFiles returns the Go files of every platform. Tests are left out, since they may use any layer: the packages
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
