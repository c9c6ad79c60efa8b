package safetensors

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
)

// fileWith returns a file of the given header members and that many bytes of data.
func fileWith(dataBytes int, members ...string) string {
	header := "{" + strings.Join(members, ",") + "}"
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + strings.Repeat("x", dataBytes)
}

func member(name, dtype, shape string, begin, end int64) string {
	return fmt.Sprintf(`%q:{"dtype":%q,"shape":[%s],"data_offsets":[%d,%d]}`, name, dtype, shape, begin, end)
}

func oneFloat(name string, begin int64) string { return member(name, "F32", "1", begin, begin+4) }

// badFiles maps a part of the expected error to a file.
func badFiles() map[string]string {
	return map[string]string{
		"truncated to 0 bytes":        "",
		"truncated: the header":       fileWith(4, oneFloat("a", 0))[:20],
		"truncated: the tensors":      fileWith(3, oneFloat("a", 0)),
		"1 stray bytes":               fileWith(5, oneFloat("a", 0)),
		`"a" and "b" overlap`:         fileWith(6, oneFloat("a", 0), oneFloat("b", 2)),
		"gap of 4 bytes":              fileWith(12, oneFloat("a", 0), oneFloat("b", 8)),
		"duplicate":                   fileWith(8, oneFloat("a", 0), oneFloat("a", 4)),
		"takes 8 bytes":               fileWith(4, member("a", "F32", "2", 0, 4)),
		"[-4 0] are not a range":      fileWith(4, oneFloat("a", -4)),
		"807] are not a range":        fileWith(4, oneFloat("a", 1<<63-5)),
		"[-1 -1] is negative":         fileWith(4, member("a", "F32", "-1,-1", 0, 4)),
		"too large":                   fileWith(0, member("a", "F32", "4294967296,4294967296", 0, 0)),
		"33 dimensions":               fileWith(4, member("a", "F32", strings.Repeat("1,", 32)+"1", 0, 4)),
		`unknown dtype "F31"`:         fileWith(4, member("a", "F31", "1", 0, 4)),
		"whole bytes":                 fileWith(1, member("a", "F4", "3", 0, 1)),
		"needs a dtype":               fileWith(4, `"a":{"dtype":"F32","data_offsets":[0,4]}`),
		`tensor "fraction"`:           fileWith(4, member("fraction", "F32", "1.5", 0, 4)),
		"invalid header":              fileWith(0, `"a":`+strings.Repeat("[", 20_000)),
		"over the limit of 100000000": "\xff\xff\xff\xff\xff\xff\xff\xff{}",
		"git lfs pull":                "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
		"PyTorch pickle":              "PK\x03\x04 and an archive",
		"a GGUF file":                 "GGUF and its tensors",
		`starts with "<!DOCTYPE`:      "<!DOCTYPE html><html>",
	}
}

func TestBadFiles(t *testing.T) {
	for want, file := range badFiles() {
		folder := folderWith(t, map[string]string{ModelFile: file})
		_, err := Open(folder)
		wantError(t, err, want)
		wantError(t, err, ModelFile)
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	file := fileWith(8, oneFloat("b", 4), member("none", "F16", "0", 4, 4), oneFloat("a", 0))
	for size := range len(file) + 1 {
		_, err := readHeader(strings.NewReader(file[:size]), int64(size))
		if whole := size == len(file); whole != (err == nil) {
			t.Errorf("%d of %d bytes: error %v", size, len(file), err)
		}
	}
}

func FuzzHeader(f *testing.F) {
	f.Add([]byte(fileWith(10, oneFloat("a", 0), member("b", "BF16", "1,3", 4, 10))))
	for _, file := range badFiles() {
		f.Add([]byte(file[:min(len(file), 200)]))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		entries, _ := readHeader(bytes.NewReader(file), int64(len(file)))
		for _, e := range entries {
			inside := prefixBytes < e.begin && e.begin <= e.end && e.end <= int64(len(file))
			if !inside || int(e.end-e.begin)*8 != e.Shape.Len()*typeBits[e.TypeName()] {
				t.Errorf("accepted %+v in %d bytes", e, len(file))
			}
		}
	})
}
