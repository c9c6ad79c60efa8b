package vocab

import (
	"path/filepath"
	"slices"
	"strconv"

	"github.com/shoal/shoal/internal/format/pyjson"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

// options is an added token as tokenizer_config.json has it.
type options struct {
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"`
	LeftStrip  bool   `json:"lstrip"`
	RightStrip bool   `json:"rstrip"`
	Normalized bool   `json:"normalized"`
	Special    bool   `json:"special"`
}

// addedToken is an added token as tokenizer.json has it.
type addedToken struct {
	ID int `json:"id"`
	options
}

// An editor holds a tokenizer's files while they change.
type editor struct {
	files map[string]pyjson.Object
	added []addedToken
	ids   map[string]int
	size  int
}

func newEditor(dir string) (*editor, error) {
	before, err := tokenizer.Load(dir)
	if err != nil {
		return nil, err
	}
	e := &editor{files: map[string]pyjson.Object{settingsFile: {}}, ids: map[string]int{}}
	for _, name := range []string{tokenizerFile, settingsFile, rolesFile, addedFile} {
		file, err := pyjson.Read(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		if file != nil {
			e.files[name] = file
		}
	}
	for content, id := range pyjson.Get[map[string]int](pyjson.Get[pyjson.Object](e.files[tokenizerFile], "model"), "vocab") {
		e.ids[content], e.size = id, max(e.size, id+1)
	}
	for _, token := range pyjson.Get[[]addedToken](e.files[tokenizerFile], "added_tokens") {
		e.append(token.options)
	}
	// Tokens that only the settings name come last, so they must be written down before any other takes their ids.
	described := pyjson.Get[map[int]options](e.files[settingsFile], "added_tokens_decoder")
	for id := e.size; id < before.Size(); id++ {
		token := described[id]
		if content := before.Decode([]int32{int32(id)}, false); token.Content != content {
			token = options{Content: content, Special: true}
		}
		e.append(token)
	}
	return e, nil
}

// append lists an added token. As in the tokenizers library, it has the next free id unless it has one already.
func (e *editor) append(token options) {
	if _, known := e.ids[token.Content]; !known {
		e.ids[token.Content], e.size = e.size, e.size+1
	}
	e.added = append(e.added, addedToken{e.ids[token.Content], token})
}

// add returns the id of a token, which it adds if the tokenizer lacks it.
func (e *editor) add(content string, special bool) int {
	if _, known := e.ids[content]; !known {
		e.append(options{Content: content, Special: special})
	}
	return e.ids[content]
}

// roleFiles returns the files that name the special tokens.
func (e *editor) roleFiles() []pyjson.Object {
	return slices.DeleteFunc([]pyjson.Object{e.files[settingsFile], e.files[rolesFile]}, func(o pyjson.Object) bool { return o == nil })
}

// assign gives a token its role, and returns its id.
func (e *editor) assign(r role) int {
	id := e.add(r.content, true)
	for _, file := range e.roleFiles() {
		file.Set(r.field, r.content)
	}
	if processor := pyjson.Get[pyjson.Object](e.files[tokenizerFile], "post_processor"); processor != nil && r.field == "bos_token" {
		replaceBOS(processor, r.content, id)
		e.files[tokenizerFile].Set("post_processor", processor)
	}
	return id
}

// replaceBOS changes the token that a post-processor puts before a text, if it puts one there.
func replaceBOS(processor pyjson.Object, content string, id int) {
	if members := pyjson.Get[[]pyjson.Object](processor, "processors"); members != nil {
		for _, member := range members {
			replaceBOS(member, content, id)
		}
		processor.Set("processors", members)
	}
	pieces, specials := pyjson.Get[[]pyjson.Object](processor, "single"), pyjson.Get[pyjson.Object](processor, "special_tokens")
	if len(pieces) == 0 {
		return
	}
	if label := pyjson.Get[string](pyjson.Get[pyjson.Object](pieces[0], "SpecialToken"), "id"); specials[label] != nil {
		specials.Set(label, map[string]any{"id": label, "ids": []int{id}, "tokens": []string{content}})
		processor.Set("special_tokens", specials)
	}
}

// addSpecial adds tokens to the list of those that are special without a role.
func (e *editor) addSpecial(contents []string) {
	for _, content := range contents {
		e.add(content, true)
		for _, file := range e.roleFiles() {
			field := "additional_special_tokens"
			if pyjson.Get[[]any](file, "extra_special_tokens") != nil { // its name since transformers 5
				field = "extra_special_tokens"
			}
			if list := pyjson.Get[[]any](file, field); !slices.Contains(list, any(content)) {
				file.Set(field, append(list, content))
			}
		}
	}
}

// recordAdded writes the added tokens into each file that lists them.
func (e *editor) recordAdded() {
	e.files[tokenizerFile].Set("added_tokens", append([]addedToken{}, e.added...))
	described := pyjson.Get[pyjson.Object](e.files[settingsFile], "added_tokens_decoder")
	for _, token := range e.added {
		if id := strconv.Itoa(token.ID); described != nil && described[id] == nil {
			described.Set(id, token.options)
		}
		if byContent := e.files[addedFile]; byContent != nil {
			byContent.Set(token.Content, token.ID)
		}
	}
	if described != nil {
		e.files[settingsFile].Set("added_tokens_decoder", described)
	}
}
