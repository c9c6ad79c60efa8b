package tokenizer

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/format/pyjson"
)

// Load reads the tokenizer in a model's folder.
//
// tokenizer.json decides how text is encoded. As in transformers 5, that includes whether BOS and EOS are added:
// add_bos_token and add_eos_token have no effect. tokenizer_config.json and special_tokens_map.json may add tokens,
// and say which are BOS, EOS and padding. Where they do not say, the ids in config.json do.
func Load(dir string) (*Tokenizer, error) {
	path := filepath.Join(dir, "tokenizer.json")
	var f file
	if err := readJSON(path, &f); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no tokenizer.json, and shoal reads neither tokenizer.model nor tekken.json; have "+
			"transformers' save_pretrained write one, or set tokenizer_config to a model that has the same tokenizer in that form", dir)
	} else if err != nil {
		return nil, err
	}
	s, err := readSettings(dir)
	if err != nil {
		return nil, err
	}
	t, err := assemble(&f, s)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func assemble(f *file, s *settings) (*Tokenizer, error) {
	t, err := newTokenizer(f)
	if err != nil {
		return nil, err
	}
	tokens := s.extend(f.AddedTokens)
	ids, err := t.addTokens(tokens)
	if err != nil {
		return nil, err
	}
	t.stripping = map[string]bool{}
	for _, token := range tokens {
		t.stripping[token.Content] = token.RightStrip
	}
	resolve := func(name tokenName, fallback tokenIDs) int32 {
		if id, ok := ids[name.token.Content]; ok {
			return id
		}
		if !name.stated && len(fallback) > 0 && t.has(fallback[0]) {
			return fallback[0]
		}
		return none
	}
	t.bos, t.eos, t.pad = resolve(s.BOS, s.model.BOS), resolve(s.EOS, s.model.EOS), resolve(s.Pad, s.model.Pad)
	return t, nil
}

// settings is what the files beside tokenizer.json say about tokens.
type settings struct {
	BOS     tokenName `json:"bos_token"`
	EOS     tokenName `json:"eos_token"`
	Unknown tokenName `json:"unk_token"`
	Sep     tokenName `json:"sep_token"`
	Pad     tokenName `json:"pad_token"`
	Class   tokenName `json:"cls_token"`
	Mask    tokenName `json:"mask_token"`

	Additional tokenNames         `json:"additional_special_tokens"` // transformers 4
	Extra      tokenNames         `json:"extra_special_tokens"`      // transformers 5
	Added      map[int]addedToken `json:"added_tokens_decoder"`

	model struct {
		BOS tokenIDs `json:"bos_token_id"`
		EOS tokenIDs `json:"eos_token_id"`
		Pad tokenIDs `json:"pad_token_id"`
	}
}

func readSettings(dir string) (*settings, error) {
	read := func(name string, v any) error {
		if err := readJSON(filepath.Join(dir, name), v); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	var s settings
	if err := read("tokenizer_config.json", &s); err != nil {
		return nil, err
	}
	if s.Added == nil { // Otherwise transformers takes the config to be complete.
		if err := read("special_tokens_map.json", &s); err != nil {
			return nil, err
		}
	}
	return &s, read("config.json", &s.model)
}

// extend appends to a file's added tokens those that only the settings have, in the order that transformers does.
func (s *settings) extend(tokens []addedToken) []addedToken {
	for _, id := range slices.Sorted(maps.Keys(s.Added)) {
		tokens = append(tokens, s.Added[id])
	}
	known := make(map[string]bool, len(tokens))
	for _, token := range tokens {
		known[token.Content] = true
	}
	named := tokenNames{s.BOS, s.EOS, s.Unknown, s.Sep, s.Pad, s.Class, s.Mask}
	for _, name := range slices.Concat(named, s.Additional, s.Extra) {
		if !known[name.token.Content] {
			name.token.Special, known[name.token.Content] = true, true
			tokens = append(tokens, name.token)
		}
	}
	return tokens
}

// A tokenName is a token's text, an object with its options too, or null to state that there is no such token.
type tokenName struct {
	token  addedToken
	stated bool
}

func (n *tokenName) UnmarshalJSON(text []byte) error {
	*n = tokenName{stated: true}
	if jsontext.Value(text).Kind() == '{' {
		return unmarshal(text, &n.token)
	}
	return unmarshal(text, &n.token.Content)
}

// tokenNames is a list of tokens, or an object that gives each a role.
type tokenNames []tokenName

func (n *tokenNames) UnmarshalJSON(text []byte) error {
	if jsontext.Value(text).Kind() != '{' {
		return unmarshal(text, (*[]tokenName)(n))
	}
	var byRole map[string]tokenName
	err := unmarshal(text, &byRole)
	for _, role := range slices.Sorted(maps.Keys(byRole)) {
		*n = append(*n, byRole[role])
	}
	return err
}

// tokenIDs is one id or a list of them.
type tokenIDs []int32

func (ids *tokenIDs) UnmarshalJSON(text []byte) error {
	if jsontext.Value(text).Kind() != '0' {
		return unmarshal(text, (*[]int32)(ids))
	}
	*ids = tokenIDs{0}
	return unmarshal(text, &(*ids)[0])
}

func readJSON(path string, v any) error {
	text, err := textfile.Read(path, maxFileBytes)
	if err != nil {
		return err
	}
	if bytes.HasPrefix(text, []byte("version https://git-lfs")) {
		return fmt.Errorf("%s is a Git LFS pointer; run git lfs pull to fetch the file", path)
	}
	err = pyjson.Unmarshal(text, v)
	line := func(offset int64) int { return 1 + bytes.Count(text[:min(offset, int64(len(text)))], []byte{'\n'}) }
	if e, ok := errors.AsType[*json.SemanticError](err); ok {
		return fmt.Errorf("%s: line %d: the value at %.80q is of the wrong kind; restore the file",
			path, line(e.ByteOffset), e.JSONPointer)
	}
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("%s: line %d: not valid JSON (%w); restore the file", path, line(e.ByteOffset), e.Err)
	}
	return err
}
