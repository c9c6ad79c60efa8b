package table

import (
	"bytes"
	"encoding/json/jsontext"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/transform"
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

func FuzzMender(f *testing.F) {
	f.Add([]byte(`{"a\"": [NaN, -Infinity, -1], "b": "\ud83d\udc1f \ud83d \\"}` + "\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		whole, _, err := transform.Bytes(new(mender), text)
		trickled, _ := io.ReadAll(transform.NewReader(iotest.OneByteReader(bytes.NewReader(text)), new(mender)))
		lineFeed := []byte("\n")
		if err != nil || !bytes.Equal(whole, trickled) || bytes.Count(whole, lineFeed) != bytes.Count(text, lineFeed) {
			t.Errorf("got %q at once (%v), and %q byte by byte", whole, err, trickled)
		}
		if jsontext.Value(text).IsValid() && !bytes.Equal(whole, text) {
			t.Errorf("valid JSON became %q", whole)
		}
	})
}
