package pyjson

import (
	"bytes"
	"encoding/json/jsontext"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestAnObjectKeepsTheNumbersThatJSONLacks(t *testing.T) {
	file, err := Parse([]byte(`{"a": 1, "bias": [-Infinity, Infinity], "best": NaN, "a": "NaN"}`))
	if err != nil {
		t.Fatal(err)
	}
	const want = `{"a":"NaN","best":{"__float__":"NaN"},"bias":[-1e999,1e999]}`
	if got := strings.Join(strings.Fields(string(file.Text())), ""); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzMend(f *testing.F) {
	f.Add([]byte(`{"a\"": [NaN, -Infinity, -1], "b": "\ud83d\udc1f \ud83d \\"}` + "\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		whole, err := io.ReadAll(MendRows(bytes.NewReader(text)))
		trickled, _ := io.ReadAll(MendRows(iotest.OneByteReader(bytes.NewReader(text))))
		lineFeed := []byte("\n")
		if err != nil || !bytes.Equal(whole, trickled) || bytes.Count(whole, lineFeed) != bytes.Count(text, lineFeed) {
			t.Errorf("got %q at once (%v), and %q byte by byte", whole, err, trickled)
		}
		if jsontext.Value(text).IsValid() && (!bytes.Equal(whole, text) || !bytes.Equal(Mend(text), text)) {
			t.Errorf("valid JSON became %q as rows, and %q as settings", whole, Mend(text))
		}
	})
}
