package corpus

import (
	"cmp"
	"crypto/sha256"
	"encoding/json/v2"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoal/shoal/internal/store/hub"
)

const (
	testID     = "org/set"
	oldCommit  = "1111111111111111111111111111111111111111"
	mainCommit = "2222222222222222222222222222222222222222"
)

// A fakeHub serves one private data set by the Hub's API.
type fakeHub struct {
	env     map[string]string
	notices []string

	mu        sync.Mutex
	downloads []string
}

func newFakeHub(t *testing.T) *fakeHub {
	commits := map[string]files{
		mainCommit: {
			"README.md": testCard, ".gitattributes": "*",
			"x/a.txt": "a\nA", "y/b.txt": "b", "y/c d.txt": "c", "../out.txt": "!",
		},
		oldCommit: {
			"data/train-00000-of-00002-ab.txt": "0\n1", "data/train-00001-of-00002-cd.txt": "2\n3",
			"data/extra_hard-00000-of-00001.txt": "h",
		},
	}
	refs := map[string]string{"main": mainCommit, "refs/convert/text": oldCommit}
	h, mux := new(fakeHub), http.NewServeMux()
	handle := func(pattern string, serve func(http.ResponseWriter, *http.Request, string)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			switch commit := cmp.Or(refs[r.PathValue("revision")], r.PathValue("revision")); {
			case r.Header.Get("Authorization") != "Bearer hf_secret":
				w.WriteHeader(http.StatusUnauthorized)
			case commits[commit] == nil:
				w.Header().Set("X-Error-Code", "RevisionNotFound")
				w.WriteHeader(http.StatusNotFound)
			default:
				serve(w, r, commit)
			}
		})
	}
	handle("GET /api/datasets/"+testID+"/revision/{revision}", func(w http.ResponseWriter, _ *http.Request, commit string) {
		var siblings []map[string]string
		for name := range commits[commit] {
			siblings = append(siblings, map[string]string{"rfilename": name})
		}
		_ = json.MarshalWrite(w, map[string]any{"id": testID, "sha": commit, "siblings": siblings})
	})
	const download = "GET /datasets/" + testID + "/resolve/{revision}/{name...}"
	handle(download, func(w http.ResponseWriter, r *http.Request, commit string) {
		text := commits[commit][r.PathValue("name")]
		if r.Method == http.MethodGet {
			h.mu.Lock()
			h.downloads = append(h.downloads, r.PathValue("name"))
			h.mu.Unlock()
		}
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("Etag", fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(text))))
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(text))
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	h.env = map[string]string{"HF_ENDPOINT": server.URL, "HF_HUB_CACHE": t.TempDir(), "HF_TOKEN": "hf_secret"}
	return h
}

func (h *fakeHub) options() hub.Options {
	return hub.Options{
		Getenv: func(key string) string { return h.env[key] },
		Notice: func(message string) { h.notices = append(h.notices, message) },
	}
}

func (h *fakeHub) downloaded() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.downloads)
}

func TestHubDataSets(t *testing.T) {
	h := newFakeHub(t)
	expect(t, h.options(), []expectation{
		{Spec{Path: testID}, "aA"},
		{Spec{Path: testID, Name: "two", Split: "hard+train[:50%]"}, "cba"},
		{Spec{Path: testID, DataFiles: []string{"y/*", "x/a.txt"}}, "bcaA"},
		{Spec{Path: testID, Revision: "refs/convert/text", Split: "train[1:]"}, "123"},
		{Spec{Path: testID, Revision: oldCommit, Split: "extra_hard"}, "h"},
		{Spec{Path: testID, Revision: "v9"}, `no branch, tag or commit "v9"`},
		{Spec{Path: testID, DataFiles: []string{"z/*"}}, `data_files: no file matches "z/*"`},
		{Spec{Path: testID, DataFiles: []string{"../out.txt"}}, "is not a valid file name"},
		{Spec{Path: "org/typo"}, "check the spelling"},
	})
	delete(h.env, "HF_TOKEN")
	expect(t, h.options(), []expectation{{Spec{Path: testID}, "if it is private or gated, set HF_TOKEN"}})
}

func TestOnlyTheShardsThatAreReadAreDownloaded(t *testing.T) {
	h := newFakeHub(t)
	seen := map[string]bool{}
	for _, revision := range []string{"main", oldCommit, "refs/convert/text"} {
		c, err := Open(t.Context(), Spec{Path: testID, Revision: revision}, h.options())
		if err != nil {
			t.Fatal(err)
		}
		fingerprint, _ := c.Fingerprint(t.Context(), math.MaxInt64)
		seen[fingerprint] = true
	}
	firstShard := expectation{Spec{Path: testID, Revision: oldCommit, Split: "train[:2]"}, "01"}
	expect(t, h.options(), []expectation{firstShard, firstShard})
	want := []string{"README.md", "data/train-00000-of-00002-ab.txt"}
	if got := h.downloaded(); len(seen) != 2 || !slices.Equal(got, want) {
		t.Errorf("two commits have %d fingerprints, and downloaded %q", len(seen), got)
	}
}

func TestTheSharedCacheServesOffline(t *testing.T) {
	h := newFakeHub(t)
	cached := expectation{Spec{Path: testID}, "aA"}
	expect(t, h.options(), []expectation{cached})
	root := filepath.Join(h.env["HF_HUB_CACHE"], "datasets--org--set")
	for name, want := range (files{"refs/main": mainCommit, "snapshots/" + mainCommit + "/x/a.txt": "a\nA"}) {
		if got, err := os.ReadFile(filepath.Join(root, name)); string(got) != want {
			t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
		}
	}
	h.env["HF_HUB_OFFLINE"] = "1"
	expect(t, h.options(), []expectation{
		cached,
		{Spec{Path: testID, Name: "two"}, "y/b.txt is not in the cache"},
		{Spec{Path: testID, Revision: oldCommit}, "not cached at revision"},
	})
	if err := os.RemoveAll(filepath.Join(root, ".files")); err != nil { // as if Python had filled the cache
		t.Fatal(err)
	}
	expect(t, h.options(), []expectation{cached})
	if last := h.notices[len(h.notices)-1]; !strings.Contains(last, "only the 2 files that are cached") {
		t.Errorf("got notice %q", last)
	}
}

func TestNamedFilesNeedNoCardOffline(t *testing.T) {
	h := newFakeHub(t)
	named := expectation{Spec{Path: testID, DataFiles: []string{"x/a.txt"}}, "aA"}
	expect(t, h.options(), []expectation{named})
	card := filepath.Join(h.env["HF_HUB_CACHE"], "datasets--org--set", "snapshots", mainCommit, cardFile)
	if err := os.Remove(card); err != nil {
		t.Fatal(err)
	}
	h.env["HF_HUB_OFFLINE"] = "1"
	expect(t, h.options(), []expectation{named, {Spec{Path: testID}, "name the files to read with data_files"}})
}
