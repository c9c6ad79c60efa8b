package dataset

import (
	"context"
	"encoding/binary"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/shoal/shoal/internal/base/mapped"
)

const bos, eos = '^', '$'

// byteTokenizer makes a token of each byte, after BOS.
type byteTokenizer struct{}

func (byteTokenizer) BOS() (int32, bool) { return bos, true }
func (byteTokenizer) EOS() (int32, bool) { return eos, true }

func (byteTokenizer) Token(id int32) string { return string(id) }

func (byteTokenizer) Decode(ids []int32, _ bool) string { return string(ids) }

func (byteTokenizer) AppendInput(dst []int32, text string, limit int) ([]int32, bool, error) {
	dst = append(dst, bos)
	for i := range min(len(text), limit-1) {
		dst = append(dst, int32(text[i]))
	}
	return dst, len(text) > limit-1, nil
}

func (byteTokenizer) Append(dst []int32, text string) ([]int32, error) {
	for _, b := range []byte(text) {
		dst = append(dst, int32(b))
	}
	return dst, nil
}

func write(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func specOf(t testing.TB, kind, text string) Spec {
	return Spec{
		Sources:       []Source{{Path: write(t, "rows.jsonl", text), Type: kind}},
		SequenceLen:   512,
		VocabSize:     256,
		LoadTokenizer: func() (Tokenizer, error) { return byteTokenizer{}, nil },
	}
}

func mustLoad(t testing.TB, spec Spec) *Dataset {
	t.Helper()
	set, err := Load(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// show spells each row as its ids, a bar, and its labels with _ for those ignored.
func show(rows Rows) (shown []string) {
	for i := range rows.Len() {
		ids, labels := rows.Row(i)
		for t, label := range labels {
			if label == Ignore {
				labels[t] = '_'
			}
		}
		shown = append(shown, string(ids)+"|"+string(labels))
	}
	return shown
}

// A tally is the numbers of rows in all the accounts of a data set's training rows.
type tally struct{ Kept, Truncated, TooLong, TooShort, NoLabel, Duplicate, Longest int }

// tallyOf also checks that each token is accounted for.
func tallyOf(t *testing.T, set *Dataset) (sum tally) {
	t.Helper()
	tokens := 0
	for _, a := range set.Accounts[:len(set.Accounts)-len(set.Tests)] {
		sum = tally{
			sum.Kept + a.Kept.Rows, sum.Truncated + a.Truncated.Rows, sum.TooLong + a.TooLong.Rows, sum.TooShort + a.TooShort.Rows,
			sum.NoLabel + a.NoLabel.Rows, sum.Duplicate + a.Duplicate.Rows, max(sum.Longest, a.Longest),
		}
		tokens += a.Kept.Tokens
		lost := a.Truncated.Tokens + a.TooLong.Tokens + a.TooShort.Tokens + a.NoLabel.Tokens + a.Duplicate.Tokens
		if a.Read.Tokens != a.Kept.Tokens+lost {
			t.Errorf("the tokens do not add up in %#v", a)
		}
	}
	if want := set.Train.Counts().Tokens + set.Validation.Counts().Tokens; tokens != want {
		t.Errorf("the accounts keep %d tokens, but the rows have %d", tokens, want)
	}
	return sum
}

func expect(t *testing.T, spec Spec, want tally, rows ...string) {
	t.Helper()
	set := mustLoad(t, spec)
	if got := show(set.Train); !slices.Equal(got, rows) {
		t.Errorf("got rows %q\nwant %q", got, rows)
	}
	if got := tallyOf(t, set); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func expectError(t *testing.T, spec Spec, want string) {
	t.Helper()
	if _, err := Load(t.Context(), spec); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v\nwant %q", err, want)
	}
}

// numbered returns n pretokenized rows of differing lengths. Each starts with its number, in two base-256 digits.
func numbered(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "{\"input_ids\": [%d, %d%s]}\n", i/256, i%256, strings.Repeat(", 7", i*i%41))
	}
	return text.String()
}

func TestPretokenized(t *testing.T) {
	spec := specOf(t, "", `{"input_ids": [97, 98.0], "labels": null}
		{"input_ids": [-1, 97, 98, 99, 0], "labels": [0, -100, -100, 99, 0], "attention_mask": [0, 1, 1, 1, 0]}
		{"input_ids": [97, 98, 99], "labels": [-100, 120, 99]}
		{"input_ids": [97, 98], "labels": [97, -100]}
		{"input_ids": [97]}
		{"input_ids": [ ]}
		{"input_ids": [97, 98, 99, 100]}`)
	spec.SequenceLen, spec.LoadTokenizer = 3, nil
	kept := []string{"ab|ab", "abc|__c", "abc|_xc"}
	expect(t, spec, tally{Kept: 3, TooLong: 1, TooShort: 2, NoLabel: 1, Longest: 4}, kept...)
	const summary = "rows.jsonl: kept 3 of 7 rows and 8 of 15 tokens; dropped 1 longer than sequence_len 3 (4 tokens), " +
		"2 shorter than 2 tokens (1 token), 1 with no label to learn from (2 tokens)"
	if got := mustLoad(t, spec).Accounts[0].String(); !strings.HasSuffix(got, summary) {
		t.Errorf("got %q", got)
	}
	spec.Excess = Truncate
	expect(t, spec, tally{Kept: 4, Truncated: 1, TooShort: 2, NoLabel: 1, Longest: 4}, append(kept, "abc|abc")...)
	spec.Excess = Raise
	expectError(t, spec, "line 7: the row has 4 tokens, which is more than sequence_len 3")
}

func TestAlpaca(t *testing.T) {
	const (
		plain = "^Below is an instruction that describes a task. Write a response that appropriately completes the " +
			"request.\n\n### Instruction:\nI\n\n### Response:\n"
		withInput = "^Below is an instruction that describes a task, paired with an input that provides further " +
			"context. Write a response that appropriately completes the request.\n\n### Instruction:\nI\n\n" +
			"### Input:\nX\n\n### Response:\n"
	)
	spec := specOf(t, "alpaca", `{"instruction": "I", "input": null, "output": "O$"}
		{"instruction": "I", " Input": "X", "output": 42}
		{"instruction": "I", "output": ""}`)
	masked := func(prompt, output string) string {
		return prompt + output + "|" + strings.Repeat("_", len(prompt)) + output
	}
	longest := len(withInput) + 3
	expect(t, spec, tally{Kept: 2, NoLabel: 1, Longest: longest}, masked(plain, "O$"), masked(withInput, "42$"))

	spec.TrainOnInputs = true
	trained := func(text string) string { return text + "|" + text }
	expect(t, spec, tally{Kept: 3, Longest: longest}, trained(plain+"O$"), trained(withInput+"42$"), trained(plain))

	spec.TrainOnInputs, spec.SequenceLen = false, 16
	expectError(t, spec, "3 of its 3 rows would be dropped as longer than sequence_len 16; raise sequence_len")
	spec.Excess = Truncate
	expectError(t, spec, fmt.Sprintf("tokens); raise sequence_len (the longest row has %d tokens)", longest))
}

func TestCompletion(t *testing.T) {
	long := strings.Repeat("x", 300)
	spec := specOf(t, "completion", `{"body": "abcde"} {"body": "abc"} {"body": ""} {"body": "`+long+`"}`)
	spec.Sources[0].Field, spec.SequenceLen = "body", 4
	rows := append([]string{"^abc|^abc", "de$|de$", "^abc|^abc", "^xxx|^xxx"}, slices.Repeat([]string{"xxxx|xxxx"}, 74)...)
	expect(t, spec, tally{Kept: 79, TooShort: 1, Longest: 4}, append(rows, "x$|x$")...)
	if got := mustLoad(t, spec).Accounts[0].String(); !strings.Contains(got, "made them from 4 rows by dividing 2") {
		t.Errorf("got %q", got)
	}
}

func TestSourcesAreConcatenatedAndShareATokenizer(t *testing.T) {
	spec, loads := specOf(t, "completion", `{"text": "a"}`), 0
	spec.Sources = append(spec.Sources, specOf(t, "", `{"input_ids": [98, 99]}`).Sources[0], spec.Sources[0])
	spec.LoadTokenizer = func() (Tokenizer, error) { loads++; return byteTokenizer{}, nil }
	expect(t, spec, tally{Kept: 3, Longest: 3}, "^a$|^a$", "bc|bc", "^a$|^a$")
	if loads != 1 {
		t.Errorf("loaded the tokenizer %d times", loads)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "{\"text\": \"a\\nb\"}\n{\"text\": \"c\"}\n"
	wide, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+clean)))
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		clean, "\ufeff" + clean, string(wide), strings.TrimSpace(clean),
		"\r\n" + strings.ReplaceAll(clean, "\n", "\r\n \r\n"),
		"[\n {\n  \"text\": \"a\\u000ab\"\n },\n {\"id\": [{}], \"te\\u0078t\": \"c\"}\n]\n",
	} {
		expect(t, specOf(t, "completion", text), tally{Kept: 2, Longest: 5}, "^a\nb$|^a\nb$", "^c$|^c$")
	}
}

func TestBadFilesNameTheLine(t *testing.T) {
	const good = `{"input_ids": [1, 2]}`
	for text, want := range map[string]string{
		" \n":                                  "the file has no rows",
		"[]":                                   "the file has no rows",
		"text,label\n":                         `line 1: found "text,label", but JSON rows start with`,
		"PAR1\x00":                             "the file does not end as Parquet does",
		good + "\n\n{\"input_ids\": [1, 2}\n":  "line 3: not valid JSON",
		good + "\n{\"a\": 1\n" + good:          "line 2: the row that starts here is not valid JSON: on line 3",
		good + ",\n" + good:                    "line 1: not valid JSON",
		"[\n" + good + "\n" + good + "]":       "line 3: not valid JSON",
		"[\n" + good + ",\n{\"input_ids\": [1": "line 3: the file ends in the middle",
		"[\n" + good:                           "line 2: the file ends in the middle",
		good + "\n{\"a\": \"caf\xe9\"}":        "line 2: found byte 0xe9",
		"[" + good + ",\n[1]]":                 "line 2: a row must be an object",
		"[" + good + ",\n{\n\"a\": 1,\n\"b\": 2}]":        `line 2: no column "input_ids" among ["a", "b"]`,
		`{"input_ids": "1,2"}`:                            `line 1: column "input_ids" must be a list`,
		`{"input_ids": [1, 2.5]}`:                         `line 1: column "input_ids" must list whole numbers`,
		`{"input_ids": [[1, 2]]}`:                         `line 1: column "input_ids" must list whole numbers`,
		`{"input_ids": [1, 256]}`:                         "line 1: token id 256 is outside",
		`{"input_ids": [1, 2], "labels": [1, -1]}`:        "line 1: label -1 is outside",
		`{"input_ids": [1, 2], "labels": []}`:             "line 1: labels has 0 entries but input_ids has 2",
		`{"input_ids": [1, 2], "attention_mask": [1, 2]}`: "line 1: attention_mask has 2",
		numbered(5000) + "{}\n" + numbered(5000) + "{":    "line 5001: no column",
	} {
		expectError(t, specOf(t, "", text), "rows.jsonl: "+want)
	}
}

func TestBadSpecs(t *testing.T) {
	for want, change := range map[string]func(*Spec){
		"datasets is empty":             func(s *Spec) { s.Sources = nil },
		"data/rows.json does not exist": func(s *Spec) { s.Sources[0].Path = "data/rows.json" },
		"found no JSON":                 func(s *Spec) { s.Sources[0].Path = t.TempDir() },
		`ds_type "arrow" is not`:        func(s *Spec) { s.Sources[0].Format = "arrow" },
		`type "sharegpt" is not`:        func(s *Spec) { s.Sources[0].Type = "sharegpt" },
		"field applies only":            func(s *Spec) { s.Sources[0].Field = "text" },
		"sequence_len is 1":             func(s *Spec) { s.SequenceLen = 1 },
		"use drop, truncate or raise":   func(s *Spec) { s.Excess = "wrap" },
		"val_set_size is 1.5":           func(s *Spec) { s.ValSetSize = 1.5 },
		"val_set_size 10 leaves none":   func(s *Spec) { s.ValSetSize = 10 },
		"val_set_size 0.95 leaves none": func(s *Spec) { s.ValSetSize = 0.95 },
	} {
		spec := specOf(t, "", numbered(10))
		change(&spec)
		expectError(t, spec, want)
	}
}

func TestLoadStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Load(ctx, specOf(t, "", numbered(1))); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestValidationIsTheTailAfterShuffling(t *testing.T) {
	spec := specOf(t, "", numbered(50))
	inFile := show(mustLoad(t, spec).Train)
	spec.ShuffleMerged = true
	shuffled := show(mustLoad(t, spec).Train)
	if slices.Equal(shuffled, inFile) || !slices.Equal(slices.Sorted(slices.Values(shuffled)), inFile) {
		t.Fatal("the shuffled rows are not a reordering of the file's")
	}
	for size, held := range map[float64]int{0.001: 1, 0.25: 13, 1: 1, 49: 49} {
		spec.ValSetSize = size
		set := mustLoad(t, spec)
		if !slices.Equal(show(set.Train), shuffled[:50-held]) || !slices.Equal(show(set.Validation), shuffled[50-held:]) {
			t.Errorf("val_set_size %v: want the last %d rows held out, got %d", size, held, set.Validation.Len())
		}
	}
	spec.ValSetSize, spec.Seed = 0, 1
	if slices.Equal(show(mustLoad(t, spec).Train), shuffled) {
		t.Error("the seed does not change the order")
	}
}

func TestThreadsChangeNothingAndBytesAreTrue(t *testing.T) {
	heap := func() int64 {
		runtime.GC()
		runtime.GC() // Pools take two collections to empty.
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	spec := specOf(t, "", numbered(30000))
	spec.Threads = 1
	before := heap()
	one := mustLoad(t, spec)
	if held := heap() - before; max(held-one.Bytes, one.Bytes-held) > held/50 {
		t.Errorf("Bytes is %d, but the heap grew by %d", one.Bytes, held)
	}
	spec.Threads = 7
	if many := mustLoad(t, spec); tallyOf(t, many) != tallyOf(t, one) || many.Train.Digest() != one.Train.Digest() {
		t.Error("1 and 7 threads give different data sets")
	}
}

func FuzzFormats(f *testing.F) {
	f.Add([]byte(`{"input_ids": [1, 2, 3], "labels": "[-100, 5, 3]", "attention_mask": [1, 1, 0]}`))
	f.Add([]byte(`{"instruction": "\u00e9", "input": null, "output": 1, "text": "ab", "system": "s"}`))
	f.Add([]byte(`{"segments": [{"label": false, "text": "a"}, {"label": true, "text": "b"}]}`))
	f.Add([]byte(`{"input_ids": [1, 2, 3, 4], "completion_mask": [false, true, 1, 1], "seq_lengths": [2, 2], "id": 1}`))
	f.Add([]byte(`{"input_ids": [1, 2, 3], "position_ids": [0, 1, 0], "attention_mask": [1, 1, 0]}`))
	f.Add([]byte(`{"instruction": "i", "output": "o", "history": [["a", "b"]], "tools": [{"role": "x"}]}`))
	f.Add([]byte(`{"prompt": "^p", "completion": "c", "reasoning": "off"}`))
	spec := &Spec{
		SequenceLen: 200, VocabSize: 256, Excess: Truncate,
		LoadTokenizer: func() (Tokenizer, error) { return byteTokenizer{}, nil },
	}
	f.Fuzz(func(t *testing.T, object []byte) {
		if v := jsontext.Value(object); v.Kind() != '{' || !v.IsValid() {
			return // A table gives only objects.
		}
		for _, kind := range []string{"", Alpaca, Completion, Custom, InputOutput, Pretrain} {
			format, _ := newFormat(Source{Type: kind}, spec)
			c := newConverter(&input{Source: Source{Type: kind, IgnoreColumns: []string{"id"}}, asked: true}, spec)
			c.block = new(block)
			_ = c.convert(object, format)
			for _, r := range c.rows {
				if r.fate == kept && (r.labels < 1 || r.labels >= r.tokens || int(r.tokens) > spec.SequenceLen) {
					t.Errorf("kept a row of %d tokens and %d labels", r.tokens, r.labels)
				}
			}
		}
	})
}

func FuzzStore(f *testing.F) {
	noted := specOf(f, "", `{"prompt": "a", "b": 1}`)
	noted.Kind = Prompts
	for _, spec := range []Spec{specOf(f, "", numbered(3)), noted} {
		memory := mustLoad(f, spec).Train.store.memory
		whole := make([]byte, memory.Len())
		memory.Copy(whole, 0)
		f.Add(whole)
	}
	f.Fuzz(func(_ *testing.T, file []byte) {
		if end := len(file) - trailerBytes; end >= 0 { // Mend the checksum, or nothing would get past it.
			file = binary.LittleEndian.AppendUint32(slices.Clone(file[:end+4]), crc32.ChecksumIEEE(file[:end]))
		}
		if s, err := openStore(mapped.Of(file)); err == nil {
			show(Rows{store: s, n: s.Rows})
			queries(Rows{store: s, n: s.Rows})
		}
	})
}

func BenchmarkLoadPretokenized(b *testing.B) {
	text := numbered(60000)
	spec := specOf(b, "", text)
	b.SetBytes(int64(len(text)))
	b.ReportAllocs()
	for b.Loop() {
		mustLoad(b, spec)
	}
}
