package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json/v2"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	testID      = "org/tiny"
	testToken   = "hf_secret"
	weightsFile = "model.safetensors"
	oldCommit   = "1111111111111111111111111111111111111111"
	newCommit   = "2222222222222222222222222222222222222222"
)

var weights = strings.Repeat("0123456789", 1000)

type files map[string]string

// fault may answer a request in the Hub's place, and says whether it did.
type fault func(w http.ResponseWriter, r *http.Request) bool

// fakeHub serves one repository as the Hub does: weights by a redirect to a second
// server, and other files by a redirect within the first.
type fakeHub struct {
	t            *testing.T
	hub, storage *httptest.Server
	env          map[string]string
	notices      []string
	waits        []time.Duration // between attempts
	progress     func(Progress)

	mutex    sync.Mutex
	commits  map[string]files
	refs     map[string]string
	fault    fault
	requests []string
}

func newFakeHub(t *testing.T, content files) *fakeHub {
	h := &fakeHub{t: t, commits: map[string]files{}, refs: map[string]string{}}
	h.push("main", oldCommit, content)
	h.hub, h.storage = httptest.NewServer(h), httptest.NewServer(h)
	t.Cleanup(h.hub.Close)
	t.Cleanup(h.storage.Close)
	h.env = map[string]string{"HF_ENDPOINT": h.hub.URL + "/", "HF_HUB_CACHE": t.TempDir(), "HF_TOKEN": testToken}
	return h
}

func (h *fakeHub) push(ref, commit string, content files) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.commits[commit], h.refs[ref] = files{configFile: "{}"}, commit
	maps.Copy(h.commits[commit], content)
}

func (h *fakeHub) inject(f fault) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.fault = f
}

// count returns how many requests so far contain part, as in "GET /blob/... bytes=5-".
func (h *fakeHub) count(part string) int {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return strings.Count(strings.Join(h.requests, "\n"), part)
}

func (h *fakeHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mutex.Lock()
	h.requests = append(h.requests, r.Method+" "+r.URL.Path+" "+r.Header.Get("Range"))
	fault, commits, refs := h.fault, maps.Clone(h.commits), maps.Clone(h.refs)
	h.mutex.Unlock()
	if atHub := "http://"+r.Host == h.hub.URL; atHub != (r.Header.Get("Authorization") == "Bearer "+testToken) {
		h.t.Errorf("%s%s: the token must go to the Hub, and nowhere else", r.Host, r.URL)
	}
	if fault != nil && fault(w, r) {
		return
	}
	if rest, ok := strings.CutPrefix(r.URL.Path, "/blob/"); ok {
		commit, name, _ := strings.Cut(rest, "/")
		w.Header().Set("Etag", `"not-a-checksum"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(commits[commit][name]))
		return
	}
	if commit, ok := strings.CutPrefix(r.URL.Path, "/api/models/"+testID+"/revision/"); ok {
		var siblings []map[string]string
		for name := range commits[commit] {
			siblings = append(siblings, map[string]string{"rfilename": name})
		}
		_ = json.MarshalWrite(w, map[string]any{"sha": commit, "siblings": siblings})
		return
	}
	rest, known := strings.CutPrefix(r.URL.EscapedPath(), "/"+testID+"/resolve/")
	revision, name, _ := strings.Cut(rest, "/")
	revision, _ = url.PathUnescape(revision)
	commit := cmp.Or(refs[revision], revision)
	text, found := commits[commit][name]
	switch {
	case !known:
		refuse(http.StatusUnauthorized, "RepoNotFound")(w, r)
	case commits[commit] == nil:
		refuse(http.StatusNotFound, codeNoRevision)(w, r)
	case !found:
		refuse(http.StatusNotFound, codeNoFile)(w, r)
	default:
		target := "/blob/" + commit + "/" + name
		if strings.HasSuffix(name, ".safetensors") {
			target = h.storage.URL + target + "?signature=" + testToken
			w.Header().Set("X-Linked-Size", strconv.Itoa(len(text)))
		}
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("X-Linked-Etag", strconv.Quote(etagOf(name, text)))
		http.Redirect(w, r, target, http.StatusFound)
	}
}

func etagOf(name, text string) string {
	if strings.HasSuffix(name, ".safetensors") {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(text), text)))
}

func refuse(status int, code string) fault {
	return func(w http.ResponseWriter, r *http.Request) bool {
		w.Header().Set("X-Error-Code", code)
		http.Error(w, r.Header.Get("Authorization"), status)
		return true
	}
}

// only limits a fault to the first n requests whose method and path contain part.
func only(n int, part string, f fault) fault {
	tickets := make(chan struct{}, n)
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.Method+" "+r.URL.Path, part) {
			return false
		}
		select {
		case tickets <- struct{}{}:
			return f(w, r)
		default:
			return false
		}
	}
}

func (h *fakeHub) options() Options {
	return Options{
		Getenv:   func(key string) string { return h.env[key] },
		Notice:   func(message string) { h.notices = append(h.notices, message) },
		Progress: h.progress,
	}.WithDefaults()
}

// resolve is Resolve for the fake's repository, without the waits between attempts.
func (h *fakeHub) resolve(ctx context.Context, revision string) (*Model, error) {
	c, err := newClient(h.options())
	if err != nil {
		return nil, err
	}
	c.sleep = func(ctx context.Context, wait time.Duration) error {
		h.waits = append(h.waits, wait)
		return ctx.Err()
	}
	return c.model(ctx, testID, revision)
}

func (h *fakeHub) model(revision string) *Model {
	h.t.Helper()
	model, err := h.resolve(h.t.Context(), revision)
	must(h.t, err)
	return model
}

func (h *fakeHub) cachePath(name string) string {
	return filepath.Join(h.env["HF_HUB_CACHE"], "models--org--tiny", name)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), testToken) {
		t.Errorf("got error %v, want one with %q and no token", err, part)
	}
}

func wantFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %.40q (error %v), want %.40q", path, got, err, want)
	}
}
