// Package vocab adds tokens to a tokenizer, and gives tokens roles, by editing its files as JSON.
package vocab

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/format/pyjson"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

// The files that say what a tokenizer's tokens are. Only the first must exist.
const (
	tokenizerFile = "tokenizer.json"
	settingsFile  = "tokenizer_config.json"
	rolesFile     = "special_tokens_map.json"
	addedFile     = "added_tokens.json"
)

// Vocabulary is a tokenizer's folder with the changes that a config asks for.
type Vocabulary struct {
	// Added is the ids of the tokens that the tokenizer lacked. It is the zero Range if there are none.
	Added graph.Range

	dir     string
	files   map[string][]byte // those that have changed
	roleIDs map[string]int    // by the fields of config.json
}

// A role is a special token's field in tokenizer_config.json, with the text that it gets.
type role struct{ field, content string }

// Edit applies the config's tokens and special_tokens to the tokenizer in dir, which it leaves as it is. New tokens
// get their ids in axolotl's order: those with roles, then tokens, then additional_special_tokens.
func Edit(dir string, tokens []string, special config.SpecialTokens) (*Vocabulary, error) {
	v := &Vocabulary{dir: dir, files: map[string][]byte{}, roleIDs: map[string]int{}}
	roles := slices.DeleteFunc([]role{
		{"bos_token", special.BOS}, {"eos_token", special.EOS}, {"pad_token", special.Pad}, {"unk_token", special.Unknown},
	}, func(r role) bool { return r.content == "" })
	if len(roles)+len(tokens)+len(special.Additional) == 0 {
		return v, nil
	}
	e, err := newEditor(dir)
	if err != nil {
		return nil, err
	}
	first := e.size
	for _, r := range roles {
		if id := e.assign(r); r.field != "unk_token" {
			v.roleIDs[r.field+"_id"] = id
		}
	}
	for _, content := range tokens {
		e.add(content, slices.Contains(special.Additional, content))
	}
	e.addSpecial(special.Additional)
	if e.size > first {
		v.Added = graph.Range{Start: first, End: e.size}
	}
	e.recordAdded()
	for name, file := range e.files {
		v.files[name] = file.Text()
	}
	return v, nil
}

// Files returns the tokenizer's files as they are to be saved, by their names with slashes. Those that have not changed
// are not parsed.
func (v *Vocabulary) Files() (map[string][]byte, error) {
	templates, err := v.namedTemplates()
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, name := range slices.Concat(hub.TokenizerFiles(), templates) {
		content, err := os.ReadFile(filepath.Join(v.dir, filepath.FromSlash(name)))
		if err == nil {
			files[name] = content
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	maps.Copy(files, v.files)
	if v.files[templateFile] != nil {
		followTemplate(files)
	}
	return files, nil
}

// SetPad makes a token that the tokenizer already has its padding, in the files that [Vocabulary.Files] returned.
func SetPad(files map[string][]byte, content string) error {
	if files[settingsFile] == nil {
		files[settingsFile] = pyjson.Object{}.Text()
	}
	for _, name := range []string{settingsFile, rolesFile} {
		if files[name] == nil {
			continue
		}
		file, err := pyjson.Parse(files[name])
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		file.Set("pad_token", content)
		files[name] = file.Text()
	}
	return nil
}

// Tokenizer loads the tokenizer from the very files that are saved, so the ids in training are those in use later.
func (v *Vocabulary) Tokenizer() (t *tokenizer.Tokenizer, err error) {
	if v.files[tokenizerFile] == nil { // at most the chat template has changed
		return tokenizer.Load(v.dir)
	}
	dir, err := os.MkdirTemp("", "shoal-tokenizer-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	files := maps.Clone(v.files)
	if text, err := os.ReadFile(filepath.Join(v.dir, family.ConfigFile)); err == nil {
		files[family.ConfigFile] = text // it has the roles that the tokenizer's own files leave open
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return nil, err
		}
	}
	return tokenizer.Load(dir)
}

// SetRoles gives a config.json or generation_config.json the ids of the tokens that were given roles. A list of ids
// keeps those that it has.
func (v *Vocabulary) SetRoles(file pyjson.Object) {
	for field, id := range v.roleIDs {
		switch ids := pyjson.Get[[]int](file, field); {
		case len(ids) == 0:
			file.Set(field, id)
		case !slices.Contains(ids, id):
			file.Set(field, slices.Insert(ids, 0, id))
		}
	}
}
