package config

import (
	"encoding/json"
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	for _, text := range []string{
		"", "optimizer: sgd\noptim_args: momentum=0.9,nesterov=1", "batch_size: 4\nmicro_batch_size: 2e0",
		"a: &a {seed: 1}\n<<: [*a]", "model_config:\n  ? a\n  : [1.5, !!str b, ~, {c: 'd'}]\n  e: |\n    f\n",
		"plugins:\n  - a.LigerPlugin\nspecial_tokens: {pad_token: \"\\u00e9\"}\n...\n%YAML 1.2\n---\n",
	} {
		f.Add(minimal+text, "{a: 0.5}")
	}
	f.Fuzz(func(t *testing.T, text, flag string) {
		for _, overrides := range []map[string]string{nil, {"model-config": flag}} {
			c, err := parse("c.yml", text, overrides)
			if err != nil {
				for line := range strings.SplitSeq(err.Error(), "\n") {
					if !strings.HasPrefix(line, "c.yml:") && !strings.HasPrefix(line, "--model-config: ") &&
						!strings.HasSuffix(line, " more problems") {
						t.Fatalf("a problem with no place: %q", line)
					}
				}
				continue
			}
			if _, err := json.Marshal(c); err != nil {
				t.Fatalf("a value that JSON cannot hold: %v", err)
			}
			if s := c.Steps(7, 1); s.Total < 1 || s.Logging < 1 || s.Warmup < 0 || s.Eval < 0 || len(c.Datasets) == 0 {
				t.Fatalf("accepted %+v, which resolves to %+v", c, s)
			}
		}
	})
}
