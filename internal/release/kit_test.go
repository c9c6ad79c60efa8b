package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"testing/fstest"
)

func TestTheKitHasEveryModuleThatItsScriptsImport(t *testing.T) {
	root := os.DirFS("../..")
	files, err := kitSources(root)
	if err != nil {
		t.Fatal(err)
	}
	imports, local := regexp.MustCompile(`(?m)^\s*(?:from|import) (\w+)`), 0
	for name, f := range files {
		for _, match := range imports.FindAllSubmatch(f.Data, -1) {
			module := string(match[1]) + ".py"
			if _, err := fs.Stat(root, "reference/"+module); err != nil {
				continue // Python's own, or pip's
			}
			local++
			if files[module] == nil {
				t.Errorf("%s imports %s, which is not in the kit", name, module)
			}
		}
	}
	if local == 0 {
		t.Error("no import was found")
	}
}

func TestAKitReplacesTheLastAndMustBeSmall(t *testing.T) {
	dir := filepath.Join(t.TempDir(), kitFolder)
	for _, name := range []string{"old", "new"} {
		if err := writeKit(dir, fstest.MapFS{name: {Data: []byte("abc")}}, 4); err != nil {
			t.Fatal(err)
		}
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) != 1 || entries[0].Name() != "new" {
		t.Errorf("the folder has %v, %v", entries, err)
	}
	if writeKit(dir, fstest.MapFS{"a": {Data: []byte("ab")}, "b": {Data: []byte("cd")}}, 4) == nil {
		t.Error("a kit at the limit was written")
	}
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the old kit is still there: %v", err)
	}
}
