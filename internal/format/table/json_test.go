package table

import (
	"slices"
	"strings"
	"testing"
)

func TestWhatPythonWritesIsRead(t *testing.T) {
	for file, want := range map[string]string{
		`{"a": NaN, "b": [Infinity,-Infinity, -1e5]}`: `{"a": null, "b": [null,null, -1e5]}`,
		`{"NaN": "\" NaN \\", "b":NaN}`:               `{"NaN": "\" NaN \\", "b":null}`,
		`{"a": "cut \ud83d"}`:                         `{"a": "cut \ufffd"}`,
		`{"a": "\uDC1F\uD83D\uD83D\uDC1F\ud83d\n"}`:   `{"a": "\ufffd\ufffd\uD83D\uDC1F\ufffd\n"}`,
		`{"a": "\\ud83d \ud55c"}`:                     `{"a": "\\ud83d \ud55c"}`,
	} {
		// The padding moves each word and escape across the end of a buffer.
		for padding := 4096 - len(file); padding <= 4096; padding++ {
			got, err := read(JSON, strings.Repeat(" ", padding)+"\n"+file)
			if err != nil || !slices.Equal(got, []string{"2 " + want}) {
				t.Fatalf("%s after %d spaces: got %q and %v, want %s", file, padding, got, err, want)
			}
		}
	}
}

func TestMendingMayStartAtAnyRow(t *testing.T) {
	for at := range 3 {
		rows, want := []string{`{"n":1}`, `{"n":1}`, `{"n":1}`}, []string{`1 {"n":1}`, `3 {"n":1}`, `5 {"n":1}`}
		rows[at], want[at] = `{"n":NaN}`, strings.Replace(want[at], ":1", ":null", 1)
		for _, file := range []string{strings.Join(rows, "\n\n"), "[" + strings.Join(rows, "\n,\n") + "]"} {
			if got, err := read(JSON, file); err != nil || !slices.Equal(got, want) {
				t.Errorf("%q: got %q and %v, want %q", file, got, err, want)
			}
		}
	}
}

func TestWhatIsNotJSONIsNamed(t *testing.T) {
	for row, want := range map[string]string{
		`{'text': 'a'}`:           "how Python prints",
		`{"text": 'a'}`:           "how Python prints",
		`{"text": None}`:          "how Python prints",
		`{"a": [True]}`:           "how Python prints",
		`{"a": nan}`:              "how Python prints",
		`{"a": -inf}`:             "how Python prints",
		`{"a": 1, }`:              "trailing comma",
		`{"a": [1,]}`:             "trailing comma",
		`[{"a": 1},]`:             "trailing comma",
		`{"a": 1},`:               "the comma after each row",
		`// more`:                 "no comments",
		`# more`:                  "no comments",
		`{"a": 1 /* one */}`:      "no comments",
		`{“a”: 1}`:                "curly quote",
		`{text: 1}`:               "no quotes",
		"```":                     "code fence",
		"{\"a\": \"b\tc\"}":       "raw tab",
		`{"a": "b}`:               "past the end of its line",
		`{"a": "C:\data"}`:        "backslash",
		`{"a": "C:\users"}`:       "backslash",
		`{"a": "it's" "b": "c'"}`: "stray or missing comma",
		`{"a": NaNa}`:             "stray or missing comma",
	} {
		_, err := read(JSON, "{}\n"+row+"\n{}\n")
		if err == nil || !strings.HasPrefix(err.Error(), "line 2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", row, err, want)
		}
	}
}
