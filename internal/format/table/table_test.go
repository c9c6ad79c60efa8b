package table

import (
	"bytes"
	"encoding/binary"
	"encoding/csv"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"
)

// read returns each record after its position.
func read(format Format, file string) (records []string, _ error) {
	r, err := NewReader(strings.NewReader(file), Options{Size: int64(len(file)), Format: format, Columns: []string{"text"}})
	for err == nil {
		var object []byte
		var position int
		object, position, err = r.Next()
		if err == nil {
			records = append(records, fmt.Sprintf("%d %s", position, object))
		}
	}
	if errors.Is(err, io.EOF) {
		return records, nil
	}
	return records, err
}

func gzipped(text string) string {
	var out strings.Builder
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func zstded(text string) string {
	w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	return string(w.EncodeAll([]byte(text), nil))
}

func wide(text string) string {
	b, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
	return string(b)
}

func TestEveryFormatInEveryEncoding(t *testing.T) {
	table := []string{`2 {"id":"1","text":"é, \"b\"\n\nc"}`, `5 {"id":null,"text":"5\" nail"}`}
	for _, c := range []struct {
		format Format
		text   string
		want   []string
	}{
		{CSV, "id,text\n1,\"é, \"\"b\"\"\n\nc\"\n,5\" nail\n", table},
		{TSV, "id\ttext\n1\t\"é, \"\"b\"\"\n\nc\"\n\t5\" nail\n", table},
		{Text, " é \"a\"\n\n \nb\n", []string{`1 {"text":" é \"a\""}`, `4 {"text":"b"}`}},
		{JSON, "{\"a\": \"é\"}\n\n{}\n", []string{`1 {"a": "é"}`, `3 {}`}},
	} {
		text := c.text
		for name, file := range map[string]string{
			"clean": text, "BOM": "\ufeff" + text, "UTF-16": wide(text), "no last newline": text[:len(text)-1],
			"CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "zstd": zstded(text), "gzip of UTF-16": gzipped(wide(text)),
			"two gzip members": gzipped(text[:3]) + gzipped(text[3:]),
		} {
			if got, err := read(c.format, file); err != nil || !slices.Equal(got, c.want) {
				t.Errorf("%s, %s: got %q and %v, want %q", c.format, name, got, err, c.want)
			}
		}
	}
}

func TestTablesAsSpreadsheetsSaveThem(t *testing.T) {
	for file, want := range map[string]string{
		"id;text\n1;a, b\n":                     `2 {"id":"1","text":"a, b"}`,
		"id\ttext\r1\ta; b\r":                   `2 {"id":"1","text":"a; b"}`,
		"sep=;\nid;text\n1;a\n":                 `3 {"id":"1","text":"a"}`,
		"Notes, May, 2026\n\nid, Text \n1,a\n":  `4 {"id":"1","Text":"a"}`,
		"Notes;;\n;;\nid;text;\n;;\n1;a;\n;;\n": `5 {"id":"1","text":"a","":null}`,
		"text\na, b\n":                          `2 {"text":"a, b"}`,
		"text,id\na\n":                          `2 {"text":"a","id":null}`,
		"text,id\na,1,,\n":                      `2 {"text":"a","id":"1"}`,
		"id,text\r1,\"a\nb\"\r":                 `2 {"id":"1","text":"a\nb"}`,
		"id, text\n1, \"a, b\"\n":               `2 {"id":"1","text":"a, b"}`,
		"id,text\n1, a\n":                       `2 {"id":"1","text":" a"}`,
		"```csv\nid,text\n1,a\n```\n":           `3 {"id":"1","text":"a"}`,
		"id,text\r\n1,\"a\r\nb\rc\"\r\n":        `2 {"id":"1","text":"a\nb\rc"}`,
		"id,text\r1,\"a\rb\"\r":                 `2 {"id":"1","text":"a\nb"}`,
		"id,text\n1\",say \"a\"\n":              `2 {"id":"1\"","text":"say \"a\""}`,
		"id\t text\n\ta\n":                      `2 {"id":null,"text":"a"}`,
		"a;b\n1;2\n":                            `2 {"a":"1","b":"2"}`,
	} {
		if got, err := read(CSV, file); err != nil || len(got) != 1 || got[0] != want {
			t.Errorf("%q: got %q and %v, want %s", file, got, err, want)
		}
	}
}

func TestCSVReadsWhatEncodingCSVWrites(t *testing.T) {
	cell := rapid.StringOf(rapid.SampledFrom([]rune("ab ,;\t|\"\né")))
	rapid.Check(t, func(t *rapid.T) {
		var file strings.Builder
		w := csv.NewWriter(&file)
		w.Comma = rapid.SampledFrom([]rune(",;\t|")).Draw(t, "separator")
		_ = w.Write([]string{"text", "id"})
		want := rapid.SliceOfN(cell, 1, 5).Draw(t, "cells")
		if w.Comma == '\t' { // Without an escaped quote, a few lines may be as good a table that quotes nothing.
			want = append(want, `"`)
		}
		for _, text := range want {
			_ = w.Write([]string{text, "1"})
		}
		w.Flush()
		records, err := read(CSV, file.String())
		var got []string
		for _, record := range records {
			var row map[string]string
			_, object, _ := strings.Cut(record, " ")
			err = errors.Join(err, json.Unmarshal([]byte(object), &row))
			got = append(got, row["text"])
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %q and %v", got, err)
		}
	})
}

func TestBadFiles(t *testing.T) {
	long := strings.Repeat("{\"a\": 1}\n", 1000)
	for _, c := range []struct {
		format     Format
		file, want string
	}{
		{CSV, "id,text\n1,a\n2,b,c\n", "line 3: the row has 3 cells but the header has 2"},
		{CSV, "id,text\n1,\"a\n2,b\n", "line 2: a quoted cell starts here and never ends"},
		{CSV, "id,text\n1,\"a\" b\n", "line 2: text or a space follows a quoted cell"},
		{CSV, "id,text\n\n1,\"a\n2,\"b\"\n3,c\n", "line 3: text or a space follows a quoted cell"},
		{CSV, "id,text\n1,\"a\"\"\n", "line 2: a quoted cell starts here and never ends"},
		{CSV, "id,text\n" + strings.Repeat(",", maxSeparators+1), "line 2: the row has more than the limit"},
		{CSV, "i\x00d\x00\n\x00", "line 1: found a zero byte"},
		{CSV, "text,text\n1,2\n", `line 1: the header has two columns named "text"`},
		{CSV, "id,text\n1,caf\xe9\n", "line 2: found byte 0xe9"},
		{CSV, "id,text\n" + strings.Repeat(",", maxColumns), "line 2: the row has more than the limit"},
		{CSV, "PK\x03\x04", "the format is zip or Excel"},
		{Text, "version https://git-lfs.github.com/spec/v1", "Git LFS pointer"},
		{Parquet, "{}", "does not start as Parquet does"},
		{JSON, gzipped(long)[:40], "the compressed data is damaged or cut short"},
		{Text, zstded(long)[:20], "the compressed data is damaged or cut short"},
		{JSON, gzipped(gzipped(long)), "compressed twice"},
	} {
		if _, err := read(c.format, c.file); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.30q: got %v, want %q", c.file, err, c.want)
		}
	}
}

func TestBombsAndHugeRowsAreRefused(t *testing.T) {
	const gigabyte = 1 << 10
	endless, blank := zstded(strings.Repeat("x", 1<<20)), zstded(strings.Repeat(" ", 1<<20-1)+"\n")
	for _, c := range []struct {
		format Format
		file   string
		want   error
	}{
		{JSON, zstded(`{"text": "`) + strings.Repeat(endless, gigabyte), errTooLarge},
		{Text, strings.Repeat(endless, gigabyte), errTooLarge},
		{CSV, zstded("text\n\"") + strings.Repeat(blank, gigabyte), errTooLarge},
		{Text, strings.Repeat(blank, gigabyte), errBomb},
	} {
		if _, err := read(c.format, c.file); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", c.format, err, c.want)
		}
	}
}

func TestFormatOf(t *testing.T) {
	for name, want := range map[string]Format{"a.JSONL.zst": JSON, "a.txt.gz": Text, "a.tsv": TSV, "a.gz": "", "csv": ""} {
		if got := FormatOf(name); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func FuzzReader(f *testing.F) {
	const table = "Title\r\nid;text\r\n1;\"a\"\"\r\nb\"\r\n"
	for _, file := range []string{table, wide(table), gzipped(table), zstded(table), `[{"text": "a"}, {"b": [1]}]`} {
		f.Add([]byte(file))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		for _, format := range []Format{JSON, CSV, TSV, Text} {
			r, err := NewReader(bytes.NewReader(file), Options{Size: int64(len(file)), Format: format, Columns: []string{"text"}})
			for n := 0; err == nil && n < 1000; n++ {
				var object jsontext.Value
				object, _, err = r.Next()
				if err == nil && (object.Kind() != '{' || !object.IsValid(jsontext.AllowDuplicateNames(true))) {
					t.Fatalf("%s: not an object: %s", format, object)
				}
			}
		}
	})
}
