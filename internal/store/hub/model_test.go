package hub

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/format/safetensors"
)

func TestFillsTheStandardCache(t *testing.T) {
	h := newFakeHub(t, files{"tokenizer.json": "[]", "merges.txt": "", weightsFile: weights})
	model, err := Resolve(t.Context(), testID, "", h.options())
	must(t, err)
	if model.Dir != h.cachePath("snapshots/"+oldCommit) || model.Commit != oldCommit || h.count(weightsFile) > 0 {
		t.Errorf("got %+v after %d requests for weights", model, h.count(weightsFile))
	}
	must(t, model.FetchWeights(t.Context()))
	wantFile(t, h.cachePath("refs/main"), oldCommit)
	wantFile(t, h.cachePath(".no_exist/"+oldCommit+"/vocab.json"), "")
	wantFile(t, filepath.Join(model.Dir, "tokenizer.json"), "[]")
	wantFile(t, filepath.Join(model.Dir, weightsFile), weights)
	const emptyGitBlob = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
	if link, err := os.Readlink(filepath.Join(model.Dir, "merges.txt")); link != "../../blobs/"+emptyGitBlob {
		t.Errorf("merges.txt links to %q (error %v)", link, err)
	}

	before := h.count(" /")
	must(t, h.model("").FetchWeights(t.Context()))
	if got := h.count(" /") - before; got != 2 || len(h.notices) > 0 {
		t.Errorf("a full cache took %d requests, with the redirect, and gave notices %q", got, h.notices)
	}
}

func TestRevisionsStayPinned(t *testing.T) {
	h := newFakeHub(t, files{weightsFile: "old"})
	early := h.model("")
	h.push("main", newCommit, files{weightsFile: "new"})
	h.push("refs/pr/1", oldCommit, files{weightsFile: "old"})
	must(t, early.FetchWeights(t.Context()))
	wantFile(t, filepath.Join(early.Dir, weightsFile), "old")
	for revision, want := range map[string]string{"main": "new", "refs/pr/1": "old", oldCommit: "old"} {
		model := h.model(revision)
		must(t, model.FetchWeights(t.Context()))
		wantFile(t, filepath.Join(model.Dir, weightsFile), want)
	}
	wantFile(t, h.cachePath("refs/main"), newCommit)
	wantFile(t, h.cachePath("refs/refs/pr/1"), oldCommit)
	if got := h.count("GET /blob/"); got != 3 {
		t.Errorf("three distinct contents took %d downloads", got)
	}
}

func TestInterruptedUpdateKeepsTheRef(t *testing.T) {
	h := newFakeHub(t, nil)
	h.model("")
	h.push("main", newCommit, files{"tokenizer.json": "[]"})
	h.inject(only(1000, "tokenizer.json", refuse(http.StatusBadGateway, "")))
	_, err := h.resolve(t.Context(), "")
	wantError(t, err, "tokenizer.json: cannot reach")
	wantFile(t, h.cachePath("refs/main"), oldCommit)
}

func TestWeightFormats(t *testing.T) {
	index := func(shard string) string { return `{"weight_map": {"a": "1.safetensors", "b": "` + shard + `"}}` }
	h := newFakeHub(t, files{safetensors.IndexFile: index("2.safetensors"), "1.safetensors": "1", "2.safetensors": "2"})
	h.inject(only(1, weightsFile, refuse(http.StatusNotFound, "")))
	must(t, h.model("").FetchWeights(t.Context()))
	h.env["HF_HUB_OFFLINE"] = "1"
	model := h.model("")
	must(t, model.FetchWeights(t.Context()))
	wantFile(t, filepath.Join(model.Dir, "2.safetensors"), "2")
	if isFile(h.cachePath(".no_exist/" + oldCommit + "/" + weightsFile)) {
		t.Error("a mirror's bare 404 was remembered")
	}

	for want, content := range map[string]files{
		"save_pretrained":        {"pytorch_model.bin": "pickle"},
		"reinit_weights":         {"model.gguf": "GGUF"},
		"same folder":            {safetensors.IndexFile: index("../2.safetensors")},
		"2.safetensors: no such": {safetensors.IndexFile: index("2.safetensors"), "1.safetensors": "1"},
	} {
		h := newFakeHub(t, content)
		wantError(t, h.model("").FetchWeights(t.Context()), want)
		if h.count("GET /blob/"+oldCommit+"/pytorch") > 0 {
			t.Error("a pickle was downloaded")
		}
	}
}

func hangUp(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) }

func TestCacheStandsInForTheHub(t *testing.T) {
	for cause, disconnect := range map[string]func(*fakeHub){
		"HF_HUB_OFFLINE": func(h *fakeHub) { h.env["HF_HUB_OFFLINE"] = "True" },
		"503":            func(h *fakeHub) { h.inject(refuse(http.StatusServiceUnavailable, "")) },
		"any proxy":      func(h *fakeHub) { h.inject(func(http.ResponseWriter, *http.Request) bool { return true }) },
		"EOF":            func(h *fakeHub) { h.inject(hangUp) },
		"HF_HUB_ETAG_TIMEOUT": func(h *fakeHub) {
			h.env["HF_HUB_ETAG_TIMEOUT"] = "0.01"
			h.inject(func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true })
		},
	} {
		h := newFakeHub(t, files{weightsFile: weights, "vocab.json": "[]", tokenizerFile: "[]"})
		online := h.model("")
		must(t, os.Remove(filepath.Join(online.Dir, "vocab.json")))
		disconnect(h)
		model := h.model("")
		if model.Dir != online.Dir || len(h.notices) != 2 ||
			!strings.Contains(h.notices[0], cause) || !strings.HasSuffix(h.notices[1], ": vocab.json") {
			t.Errorf("%s: got %s and notices %q", cause, model.Dir, h.notices)
		}
		_, revisionErr := h.resolve(t.Context(), "v2")
		for _, err := range []error{revisionErr, model.FetchWeights(t.Context())} {
			wantError(t, err, cause)
			if !errors.Is(err, ErrUnreachable) {
				t.Errorf("%v is not ErrUnreachable", err)
			}
		}
	}
}

func TestRefusalsNameTheRemedy(t *testing.T) {
	h := newFakeHub(t, files{weightsFile: weights})
	_, err := Resolve(t.Context(), "org/typo", "", h.options())
	wantError(t, err, "model org/typo: the server answered 401 Unauthorized: check the spelling")
	_, err = h.resolve(t.Context(), "v9")
	wantError(t, err, `no branch, tag or commit "v9"`)
	_, err = h.resolve(t.Context(), "../../x")
	wantError(t, err, "is not a branch")

	model := h.model("")
	for want, f := range map[string]fault{
		"accept its terms":   refuse(http.StatusForbidden, codeGated),
		"is valid":           refuse(http.StatusForbidden, ""),
		"has no config.json": refuse(http.StatusNotFound, codeNoFile),
		"HF_HUB_OFFLINE=1":   refuse(http.StatusNotFound, ""),
	} {
		h.inject(f)
		_, err := h.resolve(t.Context(), "")
		wantError(t, err, want)
		if errors.Is(err, ErrUnreachable) {
			t.Errorf("%v passed for ErrUnreachable", err)
		}
	}
	h.inject(refuse(http.StatusForbidden, codeGated))
	wantError(t, model.FetchWeights(t.Context()), "model.safetensors: the server answered 403 Forbidden: it is gated")
}

func TestUntrustedAnswers(t *testing.T) {
	for _, c := range []struct{ revision, commit, etag, size, want string }{
		{"main", "../../escape", "abc", "2", "valid commit"},
		{"main", oldCommit, "../../escape", "2", "valid commit"},
		{"main", oldCommit, "abc", "-2", "valid commit"},
		{"main", oldCommit, "abc", "999999999999", "over the limit"},
		{oldCommit, newCommit, "abc", "2", "in place of"},
	} {
		h := newFakeHub(t, nil)
		h.inject(func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("X-Repo-Commit", c.commit)
			w.Header().Set("Etag", c.etag)
			w.Header().Set("X-Linked-Size", c.size)
			return true
		})
		_, err := h.resolve(t.Context(), c.revision)
		wantError(t, err, c.want)
		if listing, err := os.ReadDir(h.env["HF_HUB_CACHE"]); err != nil || len(listing) > 0 {
			t.Errorf("%+v left %v in the cache (error %v)", c, listing, err)
		}
	}
}

func TestLocalFolders(t *testing.T) {
	h, home := newFakeHub(t, nil), t.TempDir()
	h.env["HOME"] = home
	t.Chdir(home)
	must(t, os.MkdirAll(testID, 0o777))
	must(t, os.WriteFile(filepath.Join(testID, configFile), []byte("local"), 0o666))
	for _, name := range []string{testID, "~/" + testID} {
		model, err := Resolve(t.Context(), name, "v1", h.options())
		must(t, err)
		must(t, model.FetchWeights(t.Context()))
		wantFile(t, filepath.Join(model.Dir, configFile), "local")
	}
	for _, name := range []string{"", "./gone", "../gone", "/gone", "~/gone", "a/b/c", "gone/", `C:\gone`, "a--b"} {
		_, err := Resolve(t.Context(), name, "", h.options())
		wantError(t, err, "no such folder")
	}
	_, err := Resolve(t.Context(), "org", "", h.options())
	wantError(t, err, "needs a config.json")
	_, err = Resolve(t.Context(), testID+"/"+configFile, "", h.options())
	wantError(t, err, "is a file")
	if h.count("/") > 0 || len(h.notices) != 2 {
		t.Errorf("local names made requests %q and notices %q", h.requests, h.notices)
	}
}

func FuzzNamesStayInTheCache(f *testing.F) {
	for _, name := range []string{testID, "refs/pr/1", "../x", "a/../..", oldCommit} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		accepted := IsRepoID(name) || isRelativeName(name) || etagPattern.MatchString(name)
		if accepted && !strings.HasPrefix(filepath.Join("cache", name), "cache"+string(filepath.Separator)) {
			t.Errorf("accepted %q", name)
		}
	})
}
