package hub

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestAProcessorIsFetchedOnlyWhenAskedFor(t *testing.T) {
	const name = "preprocessor_config.json"
	h := newFakeHub(t, files{name: "{}"})
	h.model("")
	if h.count(name) > 0 {
		t.Error("it came with the tokenizer")
	}
	h.env["HF_HUB_OFFLINE"] = "1"
	must(t, h.model("").FetchProcessor(t.Context()))
	if notices := strings.Join(h.notices, "\n"); !strings.Contains(notices, name+", which is not cached") {
		t.Errorf("offline, the notices are %q", notices)
	}
	delete(h.env, "HF_HUB_OFFLINE")
	model := h.model("")
	must(t, model.FetchProcessor(t.Context()))
	wantFile(t, filepath.Join(model.Dir, name), "{}")
}
