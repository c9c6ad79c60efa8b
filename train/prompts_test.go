package train

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/tooltest"
)

func TestPromptsFollowTheirTransformAsItChanges(t *testing.T) {
	tooltest.Need(t, "python3", "apt-get install python3")
	rows := make([]settings, 300) // more than one batch
	for i := range rows {
		rows[i] = settings{"question": "Why?", "n": i}
	}
	path := writeConfig(t, settings{
		"base_model": textModel, "rl": "grpo", "chat_template": "chatml", "micro_batch_size": 8,
		"datasets": []settings{{"path": writeJSON(t, "rows.jsonl", rows...), "type": "own.transform"}},
	})
	preprocess := func(content string) (*Data, error) {
		source := "def transform(cfg, *args, **kwargs):\n" +
			"    return lambda row: {'prompt': [{'role': 'user', 'content': " + content + "}]}, {'remove_columns': ['question']}\n"
		check(t, os.WriteFile(filepath.Join(filepath.Dir(path), "own.py"), []byte(source), 0o666))
		return Preprocess(t.Context(), must(LoadConfig(path, nil)), Options{})
	}
	for content, want := range map[string]string{"row['question']": "Why?", "row['question'].upper()": "WHY?"} {
		data := must(preprocess(content))
		ids, _ := data.Splits[0].Row(299)
		_, columns := data.Splits[0].ForRewards(299)
		if got := data.Decode(ids); !strings.HasSuffix(got, want+"<|im_end|>\n<|im_start|>assistant\n") || string(columns) != `{"n":299}` {
			t.Errorf("the last row is %q with %s, want %q", got, columns, want)
		}
	}
	_, err := preprocess("str(1 / (row['n'] - 280))")
	wantError(t, err, "rows.jsonl: line 281: the transform own.transform", "ZeroDivisionError")
}
