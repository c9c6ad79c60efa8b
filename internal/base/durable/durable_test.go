package durable_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/durable/durabletest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReplaceLeavesTheOldContentOrTheNew(t *testing.T) {
	for _, fault := range durabletest.Faults() {
		for at, struck := 0, true; struck; at++ {
			root := t.TempDir()
			path := filepath.Join(root, "file")
			must(t, durable.Replace(durable.OS{}, path, strings.NewReader("old")))
			disk, err := durabletest.New(root, fault, at)
			must(t, err)
			failure := durable.Replace(disk, path, strings.NewReader("new"))
			must(t, disk.Reboot())
			got, err := os.ReadFile(path)
			struck = disk.Operations() > at
			if struck != errors.Is(failure, durabletest.ErrInjected) || string(got) != "new" && (!struck || string(got) != "old") {
				t.Errorf("%v at %d: Replace gave %v, and the file holds %q, %v", fault, at, failure, got, err)
			}
		}
	}
}

func TestACrashLosesWhatWasNotSynced(t *testing.T) {
	for fault, want := range map[durabletest.Fault]string{
		durabletest.Kill: "named=1 synced=2", durabletest.LoseData: "named= synced=2", durabletest.LoseAll: "named=",
	} {
		root := t.TempDir()
		dir := filepath.Join(root, "a", "b")
		disk, err := durabletest.New(root, fault, -1)
		must(t, err)
		must(t, durable.MkdirAll(disk, dir))
		file, err := disk.Create(filepath.Join(dir, "named"))
		must(t, err)
		_, err = file.WriteAt([]byte("1"), 0)
		must(t, errors.Join(err, file.Close(), disk.SyncDir(dir)))
		must(t, durable.Write(disk, filepath.Join(dir, "synced"), func(w io.Writer) error {
			_, err := io.WriteString(w, "2")
			return err
		}))
		must(t, disk.Reboot())

		entries, err := os.ReadDir(dir)
		must(t, err)
		var got []string
		for _, entry := range entries {
			content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			must(t, err)
			got = append(got, entry.Name()+"="+string(content))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%v left %q, want %q", fault, got, want)
		}
	}
}

func TestAFolderHasOneLockAtATime(t *testing.T) {
	dir := t.TempDir()
	first, err := durable.Lock(dir)
	must(t, err)
	if _, err := durable.Lock(dir); !errors.Is(err, durable.ErrLocked) {
		t.Errorf("a second lock gave %v", err)
	}
	must(t, first.Close())
	second, err := durable.Lock(dir)
	must(t, err)
	must(t, second.Close())
}
