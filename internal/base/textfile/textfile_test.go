package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"
	"unicode/utf8"
)

func toUTF16(s string, order binary.AppendByteOrder) (b []byte) {
	for _, unit := range utf16.Encode([]rune(s)) {
		b = order.AppendUint16(b, unit)
	}
	return b
}

func TestEncodingsReadAlike(t *testing.T) {
	for _, text := range []string{"", "a", "k: v\n", "a\nb\x00c", strings.Repeat("{\"text\": \"é 日本語 🙂\"}\r\n", 999)} {
		for name, saved := range map[string][]byte{
			"UTF-8":         []byte(text),
			"UTF-8, BOM":    []byte("\ufeff" + text),
			"UTF-16LE, BOM": toUTF16("\ufeff"+text, binary.LittleEndian),
			"UTF-16BE, BOM": toUTF16("\ufeff"+text, binary.BigEndian),
		} {
			for _, r := range []io.Reader{bytes.NewReader(saved), iotest.OneByteReader(bytes.NewReader(saved))} {
				if got, err := io.ReadAll(NewReader(r)); err != nil || string(got) != text {
					t.Errorf("%s: got %.40q, %v; want %.40q", name, got, err, text)
				}
			}
		}
	}
}

func TestUTF8MayHoldTheReplacementCharacter(t *testing.T) {
	for _, saved := range []string{"a\ufffd", "\ufeffa\ufffd"} {
		if got, err := io.ReadAll(NewReader(strings.NewReader(saved))); err != nil || string(got) != "a\ufffd" {
			t.Errorf("%q: got %q, %v", saved, got, err)
		}
	}
}

func TestReadNamesTheFault(t *testing.T) {
	for saved, want := range map[string]string{
		"a\nb\ncaf\xe9\n":                        "f.txt: line 3: found byte 0xe9",
		strings.Repeat("é\n", 3000) + "\xe6":     "line 3001: found byte 0xe6",
		"\xff\xfea\x00\n\x00\x00\xd8b\x00":       "line 2: found half of a UTF-16 character",
		"\ufeffa\ncaf\xe9\n":                     "line 2: found byte 0xe9",
		"a\x00\n\x00":                            "line 1: found a zero byte, as in UTF-16 without a byte order mark",
		"\n\x00a\x00":                            "line 2: found a zero byte, as in UTF-16 without a byte order mark",
		"\x00a\x00\n":                            "line 1: found a zero byte, as in UTF-16 without a byte order mark",
		"\xfe\xff\xdc\x00\x00a":                  "line 1: found half of a UTF-16 character",
		"\xff\xfea\x00b":                         "line 1: found half of a UTF-16 character",
		"\xff\xfe\x00\x00a\x00\x00\x00":          "UTF-32",
		strings.Repeat("0123456789", 1000) + "x": "f.txt: larger than the limit of 10000 bytes",
	} {
		path := filepath.Join(t.TempDir(), "f.txt")
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Read(path, 10000); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %q", saved, err, want)
		}
	}
	if _, err := Read(filepath.Join(t.TempDir(), "absent"), 1); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("absent file: got %v", err)
	}
}

func FuzzNewReader(f *testing.F) {
	f.Add([]byte("\xef\xbb\xbfé\n"))
	f.Add(toUTF16("\ufeffa🙂\n", binary.BigEndian))
	f.Fuzz(func(t *testing.T, saved []byte) {
		if got, _ := io.ReadAll(NewReader(bytes.NewReader(saved))); !utf8.Valid(got) {
			t.Errorf("%q gave invalid UTF-8 %q", saved, got)
		}
	})
}
