package parquet

import (
	"bytes"
	"encoding/binary"
	"encoding/json/jsontext"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go/format"
)

var (
	variants = []string{"default", "plain", "gzip", "brotli", "lz4", "zstd_v2", "delta_v2"}
	limits   = Limits{RowBytes: 1 << 20, PageBytes: 1 << 20}
)

func golden(t testing.TB, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// readRows returns up to a thousand rows, and fails the test if one is not JSON.
func readRows(t testing.TB, file []byte, limits Limits) (rows []string, _ error) {
	r, err := NewReader(bytes.NewReader(file), int64(len(file)), limits)
	for err == nil && len(rows) < 1000 {
		var row jsontext.Value
		row, err = r.Next()
		if err == nil {
			if !row.IsValid(jsontext.AllowDuplicateNames(true)) {
				t.Fatalf("not JSON: %s", row)
			}
			rows = append(rows, string(row))
		}
	}
	if errors.Is(err, io.EOF) {
		return rows, nil
	}
	return rows, err
}

func TestRowsAreThoseThatPyarrowWrote(t *testing.T) {
	want := strings.Split(strings.TrimSpace(strings.ReplaceAll(string(golden(t, "rows.jsonl")), "\r", "")), "\n")
	for _, name := range variants {
		got, err := readRows(t, golden(t, name+".parquet"), limits)
		if err != nil || len(got) != len(want) {
			t.Errorf("%s: got %d rows and error %v, want %d", name, len(got), err, len(want))
			continue
		}
		for i := range want {
			if got[i] != want[i] {
				t.Errorf("%s, row %d:\ngot  %s\nwant %s", name, i, got[i], want[i])
				break
			}
		}
	}
}

func TestColumnsOfJSONAreDecoded(t *testing.T) {
	want := strings.Split(strings.TrimSpace(string(golden(t, "json.jsonl"))), "\n")
	for _, name := range []string{"json", "json_by_type", "json_by_features"} {
		got, err := readRows(t, golden(t, name+".parquet"), limits)
		same := slices.EqualFunc(got, want, func(a, b string) bool {
			x, y := jsontext.Value(a), jsontext.Value(b)
			return x.Canonicalize() == nil && y.Canonicalize() == nil && bytes.Equal(x, y)
		})
		if err != nil || !same {
			t.Errorf("%s: got %s and %v, want %s", name, got, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	withFooter := func(footer string) []byte {
		return append(binary.LittleEndian.AppendUint32([]byte(Magic+footer), uint32(len(footer))), Magic...)
	}
	whole, summed := golden(t, "default.parquet"), golden(t, "gzip.parquet")
	summed[bytes.Index(summed, []byte("\x1f\x8b"))+4]++ // a time stamp, which only the page's checksum covers
	for name, c := range map[string]struct {
		file   []byte
		limits Limits
		want   string
	}{
		"cut short":          {whole[:len(whole)/2], limits, "was it cut short"},
		"a changed page":     {summed, limits, "damaged"},
		"a huge row":         {golden(t, "huge_row.parquet"), limits, "larger than the limit of 1 MiB"},
		"too many bytes":     {whole, Limits{RowBytes: 1 << 20, PageBytes: 1000}, "expand far more"},
		"a list of billions": {withFooter("\x29\xfc\xff\xff\xff\xff\x07"), limits, "damaged"},
		"deep nesting":       {withFooter(strings.Repeat("\xfc", 1<<20)), limits, "damaged"},
	} {
		if _, err := readRows(t, c.file, c.limits); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

// readWithinBounds fails the test if a file costs more memory than its limits and the decompressors' windows explain.
func readWithinBounds(t *testing.T, file []byte) error {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	rows, err := readRows(t, file, limits)
	runtime.ReadMemStats(&after)
	if used := int(after.TotalAlloc - before.TotalAlloc); used > 64<<20+1000*len(file)+2*len(strings.Join(rows, "")) {
		t.Errorf("reading %d bytes took %d MiB", len(file), used>>20)
	}
	return err
}

// The count of a run lies within its page, where no header tells of it.
func TestARunOfBillionsCostsNoMemory(t *testing.T) {
	whole := golden(t, "plain.parquet")
	for at := 0; at < len(whole)/2; at += 7 {
		_ = readWithinBounds(t, slices.Concat(whole[:at], []byte("\xfe\xff\xff\xff\x0f\x01"), whole[at+6:]))
	}
}

func TestAnLZ4PageThatClaimsToBeEmpty(t *testing.T) {
	body := append([]byte{0x40}, make([]byte, 100)...)
	if got := new(pageSource).decompress(format.Lz4Raw, body, 0, new([]byte)); len(got) != 0 {
		t.Errorf("got %q", got)
	}
}

func TestDamageGivesRowsOrAnError(t *testing.T) {
	random, refused := rand.New(rand.NewPCG(1, 2)), 0
	for _, name := range variants {
		whole := golden(t, name+".parquet")
		for range 150 {
			file := bytes.Clone(whole)
			file[random.IntN(len(file))] = byte(random.Uint32())
			if err := readWithinBounds(t, file); err != nil {
				refused++
			}
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}

func FuzzReader(f *testing.F) {
	for _, name := range variants {
		f.Add(golden(f, name+".parquet"))
	}
	f.Add(golden(f, "json_by_features.parquet"))
	f.Fuzz(func(t *testing.T, file []byte) { _ = readWithinBounds(t, file) })
}
