package hub

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// asPython fills the cache as huggingface_hub does, with some of the files that it may also list.
func asPython(t *testing.T, h *fakeHub, kind, cached, listed string) {
	root := filepath.Join(h.env["HF_HUB_CACHE"], kind+"--org--tiny")
	must(t, placeText(filepath.Join(root, "refs/main"), oldCommit))
	for name := range strings.FieldsSeq(cached) {
		must(t, placeText(filepath.Join(root, "snapshots", oldCommit, name), "{}"))
	}
	if listed != "" {
		const facts = `": {"size": 2, "blob_id": "ab", "xet_hash": "cd"}`
		entries := `"` + strings.Join(strings.Fields(cached+" "+listed), facts+`, "`) + facts
		must(t, placeText(filepath.Join(root, "trees", oldCommit+".json"), `{"format_version": 1, "files": {`+entries+`}}`))
	}
}

func TestADataSetIsNotTakenInPart(t *testing.T) {
	for _, c := range []struct{ cached, listed, missing string }{
		{"a.csv", "b.csv", "b.csv"},
		{"x-00000-of-00003.csv x-00002-of-00003.csv y-00000-of-00001.csv", "", "x-00001-of-00003.csv"},
		{"x-00002-of-00002.csv y-00001-of-00001.csv", "", "x-00001-of-00002.csv"},
	} {
		h := newFakeHub(t, nil)
		h.env["HF_DATASETS_OFFLINE"] = "1"
		asPython(t, h, "datasets", c.cached, c.listed)
		set, err := ResolveDataset(t.Context(), testID, "", h.options())
		must(t, err)
		if want := slices.Sorted(strings.FieldsSeq(c.cached + " " + c.missing)); !slices.Equal(set.Files, want) {
			t.Errorf("got %q, want %q", set.Files, want)
		}
		_, err = set.Fetch(t.Context(), c.missing)
		wantError(t, err, c.missing+" is not in the cache, and cannot reach the Hugging Face Hub (HF_DATASETS_OFFLINE")
	}
}

func TestAModelIsNotTakenInPart(t *testing.T) {
	for listed, needed := range map[string]bool{
		"chat_template.jinja": true, TemplateFolder + "rag.jinja": true, "generation_config.json": true,
		"README.md": false, "merges.txt": false,
	} {
		h := newFakeHub(t, nil)
		h.env["HF_HUB_OFFLINE"] = "1"
		asPython(t, h, "models", "config.json tokenizer.json", listed)
		_, err := h.resolve(t.Context(), "")
		if needed {
			wantError(t, err, listed+" is not in the cache")
		} else if err != nil || strings.Contains(strings.Join(h.notices, ""), "vocab.json") {
			t.Errorf("without %s: got %v and notices %q", listed, err, h.notices)
		}
	}
}

func TestADataSetsTreeIsSavedForPythonOnlyIfWhole(t *testing.T) {
	const (
		small = `{"type": "file", "path": "a.csv", "oid": "0a", "size": 0}, {"type": "directory", "path": "d", "oid": "0d"}`
		large = `{"type": "file", "path": "d/b.csv", "oid": "0b", "size": 9, "lfs": {"oid": "5b", "size": 9}}`
	)
	for answer, want := range map[string]string{
		small: "",
		small + "," + large: `{"format_version":1,"files":{"a.csv":{"size":0,"blob_id":"0a"},` +
			`"d/b.csv":{"size":9,"blob_id":"0b","lfs_sha256":"5b","lfs_size":9}}}`,
	} {
		h := newFakeHub(t, nil)
		h.inject(func(w http.ResponseWriter, r *http.Request) bool {
			_, _ = io.WriteString(w, map[string]string{
				"revision/main":     `{"sha": "` + oldCommit + `", "siblings": [{"rfilename": "d/b.csv"}, {"rfilename": "a.csv"}]}`,
				"tree/" + oldCommit: "[" + answer + "]",
			}[strings.TrimPrefix(r.URL.Path, "/api/datasets/"+testID+"/")])
			return true
		})
		_, err := ResolveDataset(t.Context(), testID, "", h.options())
		must(t, err)
		if got, _ := os.ReadFile(h.cachePath("../datasets--org--tiny/trees/" + oldCommit + ".json")); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAdditionalChatTemplatesAreFetched(t *testing.T) {
	content := files{}
	for _, name := range []string{"rag.jinja", "tool_use.jinja", "notes.txt", "deep/a.jinja", "../up.jinja", `..\up.jinja`} {
		content[TemplateFolder+name] = name
	}
	for want, f := range map[string]fault{
		"rag.jinja tool_use.jinja": nil,
		"tool_use.jinja":           only(1, "/api/", refuse(http.StatusNotFound, "")),
	} {
		h := newFakeHub(t, content)
		h.inject(f)
		dir := h.model("").Dir
		entries, err := os.ReadDir(filepath.Join(dir, TemplateFolder))
		var got []string
		for _, entry := range entries {
			got = append(got, entry.Name())
			wantFile(t, filepath.Join(dir, TemplateFolder, entry.Name()), entry.Name())
		}
		if err != nil || strings.Join(got, " ") != want || h.count("up.jinja") > 0 {
			t.Errorf("got %q and %v after %q, want %s", got, err, h.requests, want)
		}
	}
}

func TestSymbolicLinksCanBeTurnedOff(t *testing.T) {
	h := newFakeHub(t, nil)
	h.env["HF_HUB_DISABLE_SYMLINKS"] = "1"
	info, err := os.Lstat(filepath.Join(h.model("").Dir, configFile))
	if err != nil || !info.Mode().IsRegular() {
		t.Errorf("got %v and %v", info, err)
	}
}
