package dataset

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// A cached spec counts how often it tokenises, and keeps what it is told.
type cached struct {
	Spec
	loads   atomic.Int32
	notices []string
}

func newCached(t *testing.T, text string) *cached {
	c := &cached{Spec: specOf(t, Completion, text)}
	c.CacheDir, c.TokenizerDir = filepath.Join(t.TempDir(), "prepared"), filepath.Dir(write(t, "tokenizer.json", "{}"))
	c.LoadTokenizer = func() (Tokenizer, error) { c.loads.Add(1); return byteTokenizer{}, nil }
	c.Hub.Notice = func(message string) { c.notices = append(c.notices, message) }
	return c
}

func (c *cached) expect(t *testing.T, when string, hit bool) *Dataset {
	t.Helper()
	c.loads.Store(0)
	set := mustLoad(t, c.Spec)
	if set.Cached != hit || (c.loads.Load() == 0) != hit {
		t.Errorf("%s: Cached is %v after %d tokenizer loads, want %v", when, set.Cached, c.loads.Load(), hit)
	}
	return set
}

func (c *cached) files(pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(c.CacheDir, pattern))
	return paths
}

// replace gives path a new file, as one that is mapped must not be changed.
func replace(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.WriteFile(path+"~", []byte(text), 0o600), os.Rename(path+"~", path)); err != nil {
		t.Fatal(err)
	}
}

func TestAnyChangeThatMattersTokenisesAgain(t *testing.T) {
	const text = `{"text": "abc", "body": "d", "instruction": "i", "output": "", "note": "n"}`
	c := newCached(t, text)
	source, template := &c.Sources[0], write(t, "template.jinja", "a")
	beside := func(name string) func() { return func() { replace(t, filepath.Join(c.TokenizerDir, name), "1") } }
	for _, step := range []struct {
		name   string
		change func()
	}{
		{"the first run", func() {}},
		{"one byte of data", func() { replace(t, source.Path, strings.Replace(text+text, "c", "C", 1)) }},
		{"that byte back", func() { replace(t, source.Path, text+text) }},
		{"the tokenizer", beside("tokenizer.json")},
		{"its settings", beside("tokenizer_config.json")},
		{"its template", beside("chat_template.jinja")},
		{"one of its other templates", func() {
			if err := os.Mkdir(filepath.Join(c.TokenizerDir, "additional_chat_templates"), 0o777); err != nil {
				t.Fatal(err)
			}
			beside("additional_chat_templates/rag.jinja")()
		}},
		{"ignore_columns", func() { source.IgnoreColumns = []string{"note"} }},
		{"added tokens", func() { c.TokenizerEdits = "<tool>" }},
		{"the template's path", func() { source.Chat.Jinja = template }},
		{"the template's text", func() { replace(t, template, "b") }},
		{"the roles", func() { source.Chat.RolesToTrain = []string{"user"} }},
		{"the field", func() { source.Field = "body" }},
		{"the type", func() { source.Type, source.Field, source.Custom.FieldOutput = Custom, "", "body" }},
		{"the prompt", func() { source.Custom.SystemPrompt = "s" }},
		{"the slice", func() { source.Split = "train[-2:]" }},
		{"skip", func() { source.Skip = 1 }},
		{"sequence_len", func() { c.SequenceLen++ }},
		{"the length of pieces", func() { c.PieceLen = 100 }},
		{"the vocabulary", func() { c.VocabSize++ }},
		{"the excess", func() { c.Excess = Truncate }},
		{"train_on_inputs", func() { c.TrainOnInputs = true }},
		{"deduplication", func() { c.Deduplicate = true }},
		{"the limit", func() { c.Limit.Rows = 1 }},
	} {
		step.change()
		made, found := c.expect(t, step.name, false), c.expect(t, step.name, true)
		if !slices.Equal(show(made.Train), show(found.Train)) || !reflect.DeepEqual(made.Accounts, found.Accounts) {
			t.Errorf("%s: made %q, but found %q", step.name, show(made.Train), show(found.Train))
		}
	}
}

func TestTheCacheChangesNothingAndGoesByContent(t *testing.T) {
	const text = `{"text": "abc"} {"text": "de"} {"text": ""} {"text": "f"}`
	c := newCached(t, text)
	c.expect(t, "at first", false)
	c.Sources[0].Path, c.Seed, c.ShuffleMerged, c.ValSetSize = write(t, "copy.json", text), 5, true, 1
	got := c.expect(t, "with a copy and another order", true)
	c.CacheDir = ""
	want := c.expect(t, "with no cache", false)
	if !slices.Equal(show(got.Train), show(want.Train)) || got.Validation.Digest() != want.Validation.Digest() {
		t.Errorf("got %q, want %q", show(got.Train), show(want.Train))
	}
}

func TestALimitedEntryDependsOnlyOnWhatWasRead(t *testing.T) {
	row := `{"text": "` + strings.Repeat("a", 400) + `"}` + "\n"
	text := strings.Repeat(row, 5000)
	c := newCached(t, text)
	c.Limit.Rows, c.Threads = 500, 1
	c.expect(t, "at first", false)
	changed := func(n int) string { return text[:n*len(row)] + strings.Replace(text[n*len(row):], "a", "b", 1) }
	replace(t, c.Sources[0].Path, changed(4999))
	c.expect(t, "after a change to the last row", true)
	replace(t, c.Sources[0].Path, changed(499))
	if ids, _ := c.expect(t, "after a change to the last row that is used", false).Train.Row(499); ids[1] != 'b' {
		t.Errorf("got %.5q", string(ids))
	}
}

func TestDamageAndDraftsAreClearedAway(t *testing.T) {
	c := newCached(t, `{"text": "abc"}`)
	c.expect(t, "at first", false)
	entry := c.files("*.rows")[0]
	whole, err := os.ReadFile(entry)
	if err != nil {
		t.Fatal(err)
	}
	for _, damaged := range []string{"", string(whole[:len(whole)-1]), "x" + string(whole[1:])} {
		replace(t, entry, damaged)
		replace(t, entry+".CRASHED2.partial", "half")
		c.notices = nil
		if got := show(c.expect(t, "after damage", false).Train); !slices.Equal(got, []string{"^abc$|^abc$"}) {
			t.Errorf("got %q", got)
		}
		c.expect(t, "after the repair", true)
		if len(c.notices) != 1 || len(c.files("*.partial")) > 0 {
			t.Errorf("got notices %q and drafts %q", c.notices, c.files("*.partial"))
		}
	}
}

func TestBadDataLeavesNoEntry(t *testing.T) {
	c := newCached(t, `{"text": "abc"} {"text": []}`)
	expectError(t, c.Spec, "must be text")
	if left := append(c.files("*.rows"), c.files("*.partial")...); len(left)+len(c.notices) > 0 {
		t.Errorf("left %q and said %q", left, c.notices)
	}
}

func TestAnUnwritableCacheIsOnlyANotice(t *testing.T) {
	c := newCached(t, `{"text": "abc"}`)
	c.CacheDir = filepath.Join(write(t, "file", ""), "below")
	c.expect(t, "with a file in the way", false)
	if len(c.notices) != 1 || !strings.Contains(c.notices[0], "in memory") {
		t.Errorf("got notices %q", c.notices)
	}
}

func TestConcurrentRanksTokeniseOnce(t *testing.T) {
	c := newCached(t, strings.Repeat(`{"text": "abc"}`, 5000))
	var ranks sync.WaitGroup
	for range 4 {
		ranks.Go(func() {
			if set, err := Load(t.Context(), c.Spec); err != nil || set.Train.Counts() != textCounts(5000, 25000, 20000, 5) {
				t.Errorf("got %+v and %v", set, err)
			}
		})
	}
	ranks.Wait()
	if c.loads.Load() != 1 {
		t.Errorf("%d ranks tokenised", c.loads.Load())
	}
}
