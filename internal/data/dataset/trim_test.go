package dataset

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// plant makes a file in the cache that was last used that many hours ago.
func (c *cached) plant(t *testing.T, name string, hours int) {
	t.Helper()
	path, used := filepath.Join(c.CacheDir, name), time.Now().Add(-time.Duration(hours)*time.Hour)
	if err := errors.Join(os.MkdirAll(c.CacheDir, 0o777), os.WriteFile(path, nil, 0o666), os.Chtimes(path, used, used)); err != nil {
		t.Fatal(err)
	}
}

func entryName(digit string) string { return strings.Repeat(digit, 64) + ".rows" }

func TestTrimmingTakesOnlyIdleEntriesOfItsOwn(t *testing.T) {
	c := newCached(t, `{"text": "abc"}`)
	running := c.expect(t, "at first", false)
	if err := os.Chtimes(c.files("*.rows")[0], time.Time{}, time.Now().Add(-100*time.Hour)); err != nil {
		t.Fatal(err)
	}
	making := newMakingLock(filepath.Join(c.CacheDir, entryName("e")))
	if err := making.Lock(); err != nil {
		t.Fatal(err)
	}
	defer making.Close() //nolint:errcheck // It holds no data.
	for _, name := range []string{
		"notes.rows", "a.lock", "b.partial", entryName("c") + ".bak", entryName("c") + ".my own.partial", entryName("e") + ".WRITING2.partial",
	} {
		c.plant(t, name, 50)
	}
	c.plant(t, entryName("a"), 1)
	c.plant(t, entryName("b"), 2)
	c.plant(t, entryName("b")+".lock", 50)
	want := c.files("*")

	for _, name := range []string{
		entryName("c"), entryName("c") + ".lock", entryName("c") + ".CRASHED2.partial", entryName("b") + ".CRASHED2.partial",
		entryName("d") + ".lock",
	} {
		c.plant(t, name, 3)
	}
	trim(c.CacheDir, 2<<20)
	if got := c.files("*"); !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
	runtime.KeepAlive(running)
}

func TestMakingAnEntryTrimsAndUsingOneRenewsIt(t *testing.T) {
	c := newCached(t, `{"text": "abc"}`)
	c.plant(t, entryName("d")+".CRASHED2.partial", 3)
	c.expect(t, "at first", false)
	if left := c.files("ddd*"); len(left) > 0 {
		t.Errorf("%q is left", left)
	}
	own := c.files("*.rows")[0]
	if err := os.Chtimes(own, time.Time{}, time.Now().Add(-100*time.Hour)); err != nil {
		t.Fatal(err)
	}
	c.plant(t, entryName("a"), 1)
	c.expect(t, "again", true)
	if latest := listEntries(c.CacheDir)[0].path; latest != own {
		t.Errorf("the latest entry is %s, want %s", latest, own)
	}
}
