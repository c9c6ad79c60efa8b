package config

import (
	"encoding/json/v2"
	"math/rand/v2"
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	for _, text := range []string{
		"", "optimizer: sgd\noptim_args: momentum=0.9,nesterov=1", "batch_size: 4\nmicro_batch_size: 2e0",
		"a: &a {seed: 1}\n<<: [*a]", "model_config:\n  ? a\n  : [1.5, !!str b, ~, {c: 'd'}]\n  e: |\n    f\n",
		"rl: gdpo\ntrl: {reward_funcs: [a.b, o/m, {type: regex, pattern: a}], reward_weights: [1, 0, 2], beta: 0}",
		"plugins:\n  - a.LigerPlugin\nspecial_tokens: {pad_token: \"\\u00e9\"}\n...\n%YAML 1.2\n---\n",
	} {
		f.Add(minimal+text, "{a: 0.5}")
	}
	f.Fuzz(func(t *testing.T, text, flag string) {
		for _, overrides := range []map[string]string{nil, {"model-config": flag}} {
			c, err := parse(text, overrides)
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

// TestReaderSurvivesAnySyntax strings YAML's punctuation together at random, which reaches corners of the
// grammar far sooner than mutating bytes does.
func TestReaderSurvivesAnySyntax(t *testing.T) {
	pieces := []string{
		"a", "b: ", ":", ": ", "- ", "? ", "\n", "\n", "\n  ", " ", "\t", "[", "]", "{", "}", ",", "&a ", "&", "*a", "*",
		"<<: ", "!!str ", "!!map ", "!", "|", ">-", "|2", `"`, "'", `\`, `\u`, `\x`, "#",
		"---", "...", "%YAML 1.2", "%TAG ", "~",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		var text strings.Builder
		for range 1 + random.IntN(10) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		r := reader{origin: place{source: "c.yml"}, report: func(place, string, error) {}}
		n, err := r.read(text.String())
		if (n == nil) == (err == nil) || err != nil && strings.Contains(err.Error(), "\n") {
			t.Fatalf("%q: got %v, %q", text.String(), n, err)
		}
	}
}
