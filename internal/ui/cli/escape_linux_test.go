package cli

import (
	"encoding/json/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/textfile"
)

func TestUsersTextStaysText(t *testing.T) {
	const raw, shown = "a\x1b]0;b\a\r\x7f\u009b\u202e", `a\x1b]0;b\a\r\u007f\u009b\u202e`
	const inYAML = `"a\e]0;b\a\r\x7f\u009b\u202e"`
	for place, args := range map[string][]string{
		"a file's name in an error": {"train", raw + ".yml"},
		"a folder in a run's log":   {"train", "tiny.yml", "--output-dir", inYAML},
		"a model in a table":        {"plan", "tiny.yml", "--base-model", inYAML},
		"a model in JSON":           {"plan", "tiny.yml", "--base-model", inYAML, "--json"},
	} {
		c := newChild(t, append([]string{"shoal"}, args...)...)
		if args[0] == "plan" {
			check(t, os.Symlink(".", filepath.Join(c.Dir, raw)))
			c.Stderr = nil
		}
		<-c.start().ended
		output := c.output.String()
		var forecast struct {
			Model string `json:"model"`
		}
		if err := json.Unmarshal([]byte(output), &forecast); err == nil && forecast.Model == raw {
			output += shown
		}
		if strings.ContainsAny(output, "\x1b\a\r\x7f\u009b\u202e") || !strings.Contains(output, shown) {
			t.Errorf("%s: got %q, want %s in it and nothing raw", place, output, shown)
		}
	}
}

// An untrained model draws bytes of every kind.
func TestAnAnswerIsEscapedOnlyOnATerminal(t *testing.T) {
	const ask = "shoal init from-scratch >/dev/null && " +
		"exec shoal inference from-scratch.yml --base --prompt a --temperature 2 --seed 1 --max-tokens 100 2>/dev/null"
	piped := newChild(t, "sh", "-c", ask).start()
	piped.wantEnd("exit status 0")
	answer := strings.ReplaceAll(piped.output.String(), "\r", "")
	if textfile.Escape(answer) == answer {
		t.Fatalf("the piped answer has no control character: %q", answer)
	}
	shown := newChild(t, "sh", "-c", ask)
	shown.onTerminal()
	shown.start().awaitScreen(strings.ReplaceAll(textfile.Escape(answer), "\n", "\r\n"))
	shown.wantEnd("exit status 0")
}
