package tokenizer

import (
	"encoding/json/v2"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

var styles = []string{"gpt2", "smollm2", "llama3", "llama2", "gemma"}

func randomText(rng *rand.Rand, fragments int) string {
	from := []string{
		" ", " ", "\n", "\r\n", "\t", "\u00a0", "\u3000", "'", "'s", "'ll", "r", "e", "the", "Word", "7", "½", "-", "!?",
		"é", "\u0301", "語", "🙂", "\x00", "\ufffd", "\U00010940",
	}
	var text strings.Builder
	for range fragments {
		text.WriteString(from[rng.IntN(len(from))])
	}
	return text.String()
}

func roundTrip(t *testing.T, tok *Tokenizer, text string) {
	t.Helper()
	ids, err := tok.Append(nil, text)
	if got := tok.Decode(ids, false); err != nil || got != text {
		t.Errorf("%+.60q came back as %+.60q, %v", text, got, err)
	}
}

func TestGPT2SplitEqualsItsPattern(t *testing.T) {
	pattern := `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	c := component{Behavior: "Isolated"}
	c.Pattern.Regex = &pattern
	byPattern, err := newSplitter(&c)
	if err != nil {
		t.Fatal(err)
	}
	words := func(s func(string, sink) error, text string) (words []string) {
		if err := s(text, func(word string, _ int) error { words = append(words, word); return nil }); err != nil {
			t.Fatal(err)
		}
		return words
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		text := randomText(rng, 1+rng.IntN(8))
		if got, want := words(splitBy(gpt2WordLen).split, text), words(byPattern.split, text); !slices.Equal(got, want) {
			t.Fatalf("%+q: got %+q, want %+q", text, got, want)
		}
	}
}

func TestConcurrentRoundTrips(t *testing.T) {
	g := readGolden(t)
	for _, style := range styles {
		tok := g.load(t, style)
		var threads sync.WaitGroup
		for seed := range uint64(4) {
			threads.Go(func() {
				rng := rand.New(rand.NewPCG(seed, 0))
				for range 200 {
					roundTrip(t, tok, randomText(rng, 30))
				}
			})
		}
		threads.Wait()
	}
}

// Where nothing is lost, the ids up to any end that falls between characters decode to the text up to there.
func TestLocateAgreesWithDecoding(t *testing.T) {
	g := readGolden(t)
	rng := rand.New(rand.NewPCG(3, 4))
	for _, style := range append([]string{"digits after bytes", "Contiguous", "NFD"}, styles...) {
		tok := g.load(t, style)
		for range 100 {
			text := randomText(rng, 12)
			ids, ends, err := tok.Locate(text)
			if err != nil || !slices.IsSorted(ends) || ends[len(ends)-1] != len(text) {
				t.Fatalf("%s, %+q: ends %v, %v", style, text, ends, err)
			}
			for i, end := range ends {
				want := text[:end]
				if !utf8.ValidString(want) || i+1 < len(ends) && ends[i+1] == end {
					continue
				}
				got := tok.Decode(ids[:i+1], false)
				if style == "NFD" { // A token that ends among combining marks is taken to end after them all.
					want = norm.NFD.String(want)
					if strings.HasPrefix(want, got) && len(want)-len(got) < 8 {
						continue
					}
				}
				if got != want {
					t.Fatalf("%s, %+q: token %d ends at %d, but up to it is %+q", style, text, i, end, got)
				}
			}
		}
	}
}

// Quadratic work on any of these would outlast the test's time limit.
func TestHugeWordsAndManyWords(t *testing.T) {
	g := readGolden(t)
	var distinct strings.Builder
	for i := range maxCachedWords + 10 {
		distinct.WriteString(" " + strconv.Itoa(i))
	}
	for _, style := range []string{"gpt2", "llama3", "llama2"} {
		tok := g.load(t, style)
		for _, text := range []string{strings.Repeat(" ", 1<<19) + "x", strings.Repeat("the", 1<<17), distinct.String()} {
			roundTrip(t, tok, text)
		}
	}
}

func TestAppendInputReportsACut(t *testing.T) {
	tok := readGolden(t).load(t, "bos and eos")
	const text = "the word is 42"
	whole, _, err := tok.AppendInput(nil, text, math.MaxInt)
	if err != nil {
		t.Fatal(err)
	}
	for limit := 2; limit <= len(whole)+1; limit++ {
		ids, cut, err := tok.AppendInput(nil, text, limit)
		if err != nil || len(ids) != min(limit, len(whole)) || cut != (limit < len(whole)) {
			t.Errorf("limit %d: got %v, %v, %v of %v", limit, ids, cut, err, whole)
		}
	}
}

func TestNamedTokensFallBackOnTheModelConfig(t *testing.T) {
	tok := mustLoad(t, object{
		"tokenizer.json":        readGolden(t).Base,
		"tokenizer_config.json": "\ufeff{\"bos_token\": null}\r\n",
		"config.json":           `{"bos_token_id": 1, "eos_token_id": [2, 3], "pad_token_id": 99999}`,
	})
	_, hasBOS := tok.BOS()
	_, hasPad := tok.Pad()
	if eos, _ := tok.EOS(); hasBOS || eos != 2 || hasPad {
		t.Errorf("has BOS %v, EOS %d, has padding %v; want false, 2, false", hasBOS, eos, hasPad)
	}
	if got := tok.Decode([]int32{-1, int32(tok.Size())}, false); got != "" {
		t.Errorf("ids with no token decoded to %q", got)
	}
}

func TestRefusals(t *testing.T) {
	g := readGolden(t)
	part := func(name, kind string) object { return g.file(object{name: object{"type": kind}}) }
	model := func(field string, value any) object { return g.file(object{"model": object{field: value}}) }
	split := func(pattern, behavior string) object {
		c := object{"type": "Split", "pattern": object{"Regex": pattern}, "behavior": behavior}
		return g.file(object{"pre_tokenizer": c})
	}
	lengthy := object{"type": "Replace", "content": strings.Repeat("a", maxGrowth+1)}
	for want, content := range map[string]any{
		`model "Unigram" is not`:             part("model", "Unigram"),
		`normalizer "Precompiled" is not`:    part("normalizer", "Precompiled"),
		`pre_tokenizer "Whitespace" is not`:  part("pre_tokenizer", "Whitespace"),
		"must be one character":              part("pre_tokenizer", "Metaspace"),
		"only with a String pattern":         part("normalizer", "Replace"),
		`post_processor "BertProcessing" is`: part("post_processor", "BertProcessing"),
		`decoder "WordPiece" is not`:         part("decoder", "WordPiece"),
		"exactly once":                       part("post_processor", "TemplateProcessing"),
		"may lengthen a text":                g.file(object{"decoder": lengthy}),
		"dropout is not":                     model("dropout", 0.1),
		`merge 1 needs "nope"`:               model("merges", []string{"a nope"}),
		"merge 1 has 3 tokens":               model("merges", []string{"a b c"}),
		"has id 2000000000":                  `{"model": {"vocab": {"a": 2000000000}, "merges": []}}`,
		"two tokens have id 0":               `{"model": {"vocab": {"a": 0, "b": 0}, "merges": []}}`,
		`behavior "Sideways" is not`:         split("a", "Sideways"),
		"is not valid":                       split("(", "Isolated"),
		`\w in the Split`:                    split(`\\b\w`, "Isolated"),
		"{1,3}+ in the Split":                split(`\p{L}+\p{N}{1,3}+`, "Isolated"),
		"(?m in the Split":                   split(`(?i:a)(?m:.)`, "Isolated"),
		"[ in the Split":                     split(`[[:alpha:]]`, "Isolated"),
		"line 2: not valid JSON":             "{\n\"model\": {",
		`line 2: the value at "/normalizer"`: "{\n\"normalizer\": 3}",
		"Git LFS pointer":                    "version https://git-lfs.github.com/spec/v1\n",
	} {
		_, err := Load(folder(t, object{"tokenizer.json": content}))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "tokenizer.json") {
			t.Errorf("got %v, want the file's name and %q", err, want)
		}
	}
	if _, err := Load(t.TempDir()); err == nil || !strings.Contains(err.Error(), "has no tokenizer.json") {
		t.Errorf("empty folder: got %v", err)
	}
}

func FuzzLoad(f *testing.F) {
	g := readGolden(f)
	for _, c := range g.Cases {
		small := g.file(c.Parts)
		small["model"] = object{"vocab": object{"a": 0, "b": 1, "ab": 2}, "merges": []string{"a b"}, "unk_token": "b"}
		text, err := json.Marshal(small, json.Deterministic(true))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(text, []byte(`{"eos_token": {"content": "</s>"}, "extra_special_tokens": {"x": "<r>"}}`))
	}
	f.Fuzz(func(t *testing.T, tokenizerJSON, configJSON []byte) {
		var content file
		var s settings
		if unmarshal(tokenizerJSON, &content) != nil || unmarshal(configJSON, &s) != nil {
			return
		}
		tok, err := assemble(&content, &s)
		if err != nil {
			return
		}
		const sample = "<s>ab -- 12é <r> \t"
		ids, ends, _ := tok.Locate(sample)
		if len(ends) != len(ids) || len(ends) > 0 && (slices.Min(ends) < 0 || slices.Max(ends) > len(sample)) {
			t.Errorf("ids %v end at %v", ids, ends)
		}
		if slices.ContainsFunc(ids, func(id int32) bool { return id < 0 || int(id) >= tok.Size() }) {
			t.Errorf("ids %v are outside a vocabulary of %d", ids, tok.Size())
		}
		if text := tok.Decode(ids, false); !utf8.ValidString(text) {
			t.Errorf("decoded to invalid UTF-8 %q", text)
		}
	})
}

func FuzzEncode(f *testing.F) {
	g := readGolden(f)
	for _, text := range g.Texts {
		f.Add(text)
	}
	f.Add("\xff")
	lossless := []*Tokenizer{g.load(f, "smollm2"), g.load(f, "llama3"), g.load(f, "empty matches")}
	lossy := g.load(f, "added tokens")
	f.Fuzz(func(t *testing.T, text string) {
		_, err := lossy.Append(nil, text)
		if (err == nil) != utf8.ValidString(text) {
			t.Fatalf("%q: got error %v", text, err)
		}
		if err != nil {
			return
		}
		for _, tok := range lossless {
			roundTrip(t, tok, text)
		}
	})
}

func BenchmarkAppend(b *testing.B) {
	g := readGolden(b)
	texts := map[string]string{
		"mixed":    randomText(rand.New(rand.NewPCG(1, 2)), 1<<15),
		"one word": strings.Repeat("the", 1<<20/3),
		"spaces":   strings.Repeat(" ", 1<<20),
	}
	for _, style := range styles {
		tok := g.load(b, style)
		for name, text := range texts {
			b.Run(style+"/"+name, func(b *testing.B) {
				b.SetBytes(int64(len(text)))
				b.ReportAllocs()
				var ids []int32
				for b.Loop() {
					var err error
					ids, err = tok.Append(ids[:0], text)
					if err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
