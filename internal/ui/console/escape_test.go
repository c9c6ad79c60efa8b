package console

import (
	"encoding/json/v2"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/train"
)

func FuzzEscape(f *testing.F) {
	f.Add("a\x1b[0m\\\x7f\u009b\u202e\u2029\"\n")
	f.Add("\xc2\x1b\x9b")
	f.Fuzz(func(t *testing.T, text string) {
		shown := escapeName(text)
		if !utf8.ValidString(shown) || strings.ContainsFunc(shown, unicode.IsControl) || textfile.Escape(shown) != shown {
			t.Errorf("%q became %q", text, shown)
		}
		encoded, err := json.Marshal(text)
		if err != nil {
			return // it is not UTF-8
		}
		var decoded string
		if err := json.Unmarshal([]byte(textfile.Escape(string(encoded))), &decoded); err != nil || decoded != text {
			t.Errorf("as JSON, %q became %q, %v", text, decoded, err)
		}
	})
}

func TestEveryReportIsEscaped(t *testing.T) {
	const name = "x\x1b]0;\a\u202e"
	for _, terminal := range []bool{false, true} {
		var screen strings.Builder
		c := &Console{results: &screen, remarks: &screen, terminal: terminal}
		run := c.Callbacks()
		run.Download(train.Download{File: name, Total: 1 << 30})
		run.Notice(name)
		run.Warning(name)
		run.Start(train.Forecast{Model: name, Steps: 1})
		run.Evaluate(train.Evaluation{Tests: []train.TestLoss{{Name: name}}})
		run.Checkpoint(train.Checkpoint{Dir: name})
		run.Finish(train.Summary{OutputDir: name})
		if text := screen.String(); strings.ContainsAny(text, "\x1b\a\u202e") || strings.Count(text, textfile.Escape(name)) < 6 {
			t.Errorf("terminal %t: got %q", terminal, text)
		}
	}
}

func TestANameStaysInItsCell(t *testing.T) {
	table := Scores([]train.Comparison{{Name: "a\tb\nc", Rows: 7}})
	wantInOrder(t, table, "\n"+`a\tb\nc   7 `)
}
