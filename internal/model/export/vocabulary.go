package export

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/format/gguf"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

// The parts of the patterns with which published models split text.
const (
	contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	lead         = `[^\r\n\p{L}\p{N}]?`
	upper        = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lower        = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	spaces       = `|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// splitName returns llama.cpp's name for a way of splitting text into words, which it has built in.
func splitName(d tokenizer.Description) string {
	words := func(digits string) string {
		return contractions + "|" + lead + `\p{L}+|` + digits + `| ?[^\s\p{L}\p{N}]+[\r\n]*` + spaces
	}
	cased := func(ending, digits string) string {
		return lead + upper + "*" + lower + "+" + ending + "|" + lead + upper + "+" + lower + "*" + ending + "|" + digits +
			`| ?[^\s\p{L}\p{N}]+[\r\n/]*` + spaces
	}
	const (
		qwen35   = contractions + "|" + lead + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*` + spaces
		deepSeek = `\p{N}{1,3}` + "\n[一-龥぀-ゟ゠-ヿ]+\n" + `[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_` + "`" +
			`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*` + spaces
		thousands = `\d{1,3}(?=(?:\d{3})*\b)`
	)
	gpt4o := cased(contractions+"?", `\p{N}{1,3}`)
	names := map[string]string{
		tokenizer.GPT2Split:                  "gpt-2",
		`\p{N}` + "\n" + tokenizer.GPT2Split: "smollm",
		words(`\p{N}`):                       "qwen2",
		words(`\p{N}{1,3}`):                  "dbrx",
		cased("", `\p{N}`):                   "tekken",
		gpt4o:                                "gpt-4o",
		thousands + "\n" + gpt4o:             "tiny_aya",
		qwen35:                               "qwen35",
		deepSeek:                             "deepseek-v3",
	}
	var splits []string
	for _, pattern := range d.Splits { // DeepSeek's has the line ends themselves
		splits = append(splits, strings.NewReplacer("\r", `\r`, "\n", `\n`).Replace(pattern))
	}
	name := names[strings.Join(splits, "\n")]
	if name == "dbrx" && d.IgnoreMerges {
		return "llama-bpe"
	}
	return name
}

// llama.cpp's types of token.
const normalToken, unknownToken, controlToken, userToken, unusedToken, byteToken = 1, 2, 3, 4, 5, 6

type tokenizerFields []gguf.Field

func (f *tokenizerFields) set(key string, value any) {
	*f = append(*f, gguf.Field{Key: "tokenizer.ggml." + key, Value: value})
}

// vocabulary describes the tokenizer. usualSplit, unless empty, stands in for a pre-tokenizer that llama.cpp lacks.
func (m *Model) vocabulary(d tokenizer.Description, usualSplit string) (f tokenizerFields, err error) {
	if m.Tokenizer.Size() > m.Vocabulary {
		return nil, fmt.Errorf("the tokenizer has %d tokens, but the embedding has %d", m.Tokenizer.Size(), m.Vocabulary)
	}
	switch split := cmp.Or(splitName(d), usualSplit); {
	case d.ByteLevel && !d.SpaceMarks && d.Prefix == "never" && split != "":
		if splitName(d) == "" {
			m.Warning(fmt.Sprintf("llama.cpp lacks this tokenizer's way of splitting text, so some texts get other tokens "+
				"there; the file names %s, as llama.cpp's own converter does", split))
		}
		merges := make([]string, len(d.Merges))
		for i, merge := range d.Merges {
			merges[i] = m.Tokenizer.Token(merge[0]) + " " + m.Tokenizer.Token(merge[1])
		}
		f.set("model", "gpt2")
		f.set("pre", split)
		f.set("merges", merges)
	case d.SpaceMarks && !d.ByteLevel && len(d.Splits) == 0:
		if !slices.Contains(d.Kinds, tokenizer.Fallback) {
			return nil, errors.New("it needs a SentencePiece vocabulary to have byte_fallback, and tokenizer.json has none")
		}
		f.set("model", "llama")
		f.set("pre", "default")
		f.set("scores", scores(d, m.Vocabulary))
		f.set("add_space_prefix", m.addsSpace(d))
	default:
		return nil, fmt.Errorf("it has only the pre-tokenizers of published models built in, and tokenizer.json has %.200q",
			d.Splits)
	}
	for _, form := range d.Normalizers {
		m.Notice(fmt.Sprintf("the tokenizer normalises text into %s but llama.cpp does not, so normalise its input", form))
	}
	texts, types := m.tokens(d)
	f.set("tokens", texts)
	f.set("token_type", types)
	m.setRoles(&f, d)
	return f, nil
}

// scores ranks each token by the first merge that makes it, since llama.cpp merges the pair whose result scores most.
func scores(d tokenizer.Description, size int) []float32 {
	scores := slices.Repeat([]float32{-float32(len(d.Merges))}, size)
	for rank, merge := range slices.Backward(d.Merges) {
		scores[merge[2]] = -float32(rank)
	}
	return scores
}

// addsSpace reports whether a SentencePiece tokenizer puts a space before the runs of text in a prompt.
func (m *Model) addsSpace(d tokenizer.Description) bool {
	return d.Prefix == "always" || d.Prefix == "first" && !m.startsWithAddedToken()
}

// startsWithAddedToken reports whether a prompt's text does. Then none of its runs of text is the first.
func (m *Model) startsWithAddedToken() bool {
	text, _ := m.Prompt(exchange(false, 1)) // the template's errors are reported with it
	ids, _ := m.Tokenizer.Append(nil, text)
	return len(ids) > 0 && m.Tokenizer.IsAdded(ids[0])
}

// parsedTokens are the special tokens of Gemma 4 that llama.cpp must show in order to find reasoning and calls in an answer.
var parsedTokens = []string{"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>", `<|"|>`}

func (m *Model) tokens(d tokenizer.Description) (texts []string, types []int32) {
	byKind := map[tokenizer.Kind]int32{
		tokenizer.Merged: normalToken, tokenizer.Fallback: byteToken,
		tokenizer.Added: userToken, tokenizer.Special: controlToken,
	}
	for id := range int32(m.Vocabulary) {
		text, kind := m.Tokenizer.Token(id), int32(0)
		switch {
		case text == "" || strings.Contains(text, "\x00"): // llama.cpp would cut it short; a NUL's byte token stands in
			text, kind = fmt.Sprintf("[PAD%d]", id), unusedToken
		case id == d.Unknown:
			kind = unknownToken
		case slices.Contains(m.StopTokens, id) && m.Tokenizer.IsAdded(id):
			kind = controlToken // or it would be shown at the end of each answer
		case slices.Contains(parsedTokens, text) && m.Tokenizer.IsAdded(id):
			kind = userToken
		case d.Kinds[id] == tokenizer.Added && d.SpaceMarks && strings.Trim(text, "▁") == "":
			kind = normalToken // Gemma lists runs of spaces as added tokens, but it is merges that make them
		default:
			kind = byKind[d.Kinds[id]]
		}
		texts, types = append(texts, text), append(types, kind)
	}
	return texts, types
}

func (m *Model) setRoles(f *tokenizerFields, d tokenizer.Description) {
	if m.BOS >= 0 {
		f.set("bos_token_id", int(m.BOS))
	}
	if pad, ok := m.Tokenizer.Pad(); ok {
		f.set("padding_token_id", int(pad))
	}
	if d.Unknown >= 0 {
		f.set("unknown_token_id", int(d.Unknown))
	}
	f.set("add_bos_token", m.AddsBOS)
	f.set("add_eos_token", false)
	m.setStops(f)
}

// generalName returns a name from which llama.cpp draws the right conclusion. It takes "phi3" in the name to mean that
// all added tokens but three swallow the white space after them, and needs those and </s> to exist.
func (m *Model) generalName(d tokenizer.Description) string {
	keeping, asPhi3 := []string{"<unk>", "<s>", "<|endoftext|>"}, d.Stripping["</s>"]
	for _, token := range keeping {
		_, exists := d.Stripping[token]
		asPhi3 = asPhi3 && exists
	}
	for _, token := range slices.Sorted(maps.Keys(d.Stripping)) {
		if token != "" && d.Stripping[token] != (asPhi3 && !slices.Contains(keeping, token)) {
			m.Warning(fmt.Sprintf("llama.cpp and the tokenizer differ on whether white space after %q is kept", token))
			break
		}
	}
	name := phi3Name.ReplaceAllString(m.Name, "$1 3")
	if asPhi3 {
		name += " (phi3)"
	}
	return name
}

var phi3Name = regexp.MustCompile(`(?i)(phi)-?3`)
