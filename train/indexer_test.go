package train

import (
	"bytes"
	"strings"
	"testing"
)

// Rows within the indexer's budget need no picks, and longer ones do. Its weights are saved as they came in either case.
func TestAnIndexerIsSavedAndNeverTrained(t *testing.T) {
	const base = "../internal/model/family/testdata/qwen4_text"
	before := readWeights(t, base)
	for _, tokens := range []int{8, 30} {
		o := succeed(t, settings{"base_model": base, "max_steps": 1, "weight_decay": 0.1, "datasets": dataOf(t, row(tokens, 5))})
		after := readWeights(t, o.dir)
		for name, was := range before {
			if kept := bytes.Equal(after[name].Bytes(), was.Bytes()); kept != strings.Contains(name, ".indexer.") {
				t.Errorf("with %d tokens, %s is unchanged: %v", tokens, name, kept)
			}
		}
	}
}
