// Package vocab adds tokens to a tokenizer, and gives tokens roles, by editing its files as JSON.
package vocab

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

// The files that say what a tokenizer's tokens are. Only the first must exist.
const (
	tokenizerFile = "tokenizer.json"
	settingsFile  = "tokenizer_config.json"
	rolesFile     = "special_tokens_map.json"
	addedFile     = "added_tokens.json"
)

const maxFileBytes = 128 << 20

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
		v.files[name] = encode(file)
	}
	return v, nil
}

// SetChatTemplate makes text the template of the saved tokenizer. It goes into a file of its own, as in transformers,
// and replaces another in tokenizer_config.json, where other readers look first.
func (v *Vocabulary) SetChatTemplate(text string) (err error) {
	const templateField = "chat_template"
	v.files["chat_template.jinja"] = []byte(text)
	var settings object
	if edited, changed := v.files[settingsFile]; changed {
		err = json.Unmarshal(edited, &settings, lenient)
	} else {
		settings, err = readObject(filepath.Join(v.dir, settingsFile))
	}
	if settings[templateField] != nil && get[string](settings, templateField) != text {
		settings.set(templateField, text)
		v.files[settingsFile] = encode(settings)
	}
	return err
}

// File returns the new content of one of the tokenizer's files, if it has changed.
func (v *Vocabulary) File(name string) (content []byte, changed bool) {
	content, changed = v.files[name]
	return content, changed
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

// WithRoles returns a config.json or generation_config.json with the ids of the tokens that were given roles. A list
// of ids keeps those that it has.
func (v *Vocabulary) WithRoles(text []byte) ([]byte, error) {
	if len(v.roleIDs) == 0 {
		return text, nil
	}
	var file object
	if err := json.Unmarshal(text, &file, lenient); err != nil || file == nil {
		return nil, errors.New("not a JSON object; restore the file")
	}
	for field, id := range v.roleIDs {
		switch ids := get[[]int](file, field); {
		case len(ids) == 0:
			file.set(field, id)
		case !slices.Contains(ids, id):
			file.set(field, slices.Insert(ids, 0, id))
		}
	}
	return encode(file), nil
}

// An object is JSON whose fields keep their text until they are set.
type object map[string]jsontext.Value

// get returns a field, or the zero value if it is missing or of another type.
func get[T any](o object, field string) (value T) {
	if json.Unmarshal(o[field], &value, lenient) != nil {
		return *new(T)
	}
	return value
}

func (o object) set(field string, value any) { o[field] = encode(value) }

// lenient accepts what Python's json does.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

func encode(value any) []byte {
	// All of it is strings, numbers or decoded JSON, so it always encodes.
	text, _ := json.Marshal(value, lenient, json.Deterministic(true), jsontext.PreserveRawStrings(true),
		jsontext.WithIndent("  "))
	return append(text, '\n')
}

// readObject returns nil for a file that does not exist.
func readObject(path string) (file object, err error) {
	text, err := textfile.Read(path, maxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &file, lenient); err != nil {
		return nil, fmt.Errorf("%s: not a JSON object (%w); restore the file", path, err)
	}
	return file, nil
}
