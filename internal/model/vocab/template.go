package vocab

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/shoal/shoal/internal/format/pyjson"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/internal/text/chat"
)

// A tokenizer's usual chat template has a file of its own. Others, which a caller asks for by name, lie in a folder.
const (
	templateFile  = "chat_template.jinja"
	templateField = "chat_template"
)

func namedTemplate(name string) string { return path.Join(hub.TemplateFolder, name+".jinja") }

// SetChatTemplate makes text the template of the saved tokenizer. It goes into a file of its own, as in transformers,
// and replaces another in tokenizer_config.json, where other readers look first.
func (v *Vocabulary) SetChatTemplate(text string) (err error) {
	v.files[templateFile] = []byte(text)
	var settings pyjson.Object
	if edited, changed := v.files[settingsFile]; changed {
		settings, err = pyjson.Parse(edited)
	} else {
		settings, err = pyjson.Read(filepath.Join(v.dir, settingsFile))
	}
	if settings[templateField] != nil && pyjson.Get[string](settings, templateField) != text {
		v.keepListedTemplates(settings)
		settings.Set(templateField, text)
		v.files[settingsFile] = settings.Text()
	}
	return err
}

// ChatTemplate returns what [Vocabulary.SetChatTemplate] was given, if anything.
func (v *Vocabulary) ChatTemplate() string { return string(v.files[templateFile]) }

// keepListedTemplates gives a file to each template that the settings list by name. transformers reads that list only
// if there are no such files.
func (v *Vocabulary) keepListedTemplates(settings pyjson.Object) {
	if _, err := os.Stat(filepath.Join(v.dir, templateFile)); err == nil {
		return
	}
	for _, entry := range pyjson.Get[[]pyjson.Object](settings, templateField) {
		name := pyjson.Get[string](entry, "name")
		if filepath.IsLocal(name) && !strings.ContainsAny(name, `/\:`) {
			v.files[namedTemplate(name)] = []byte(pyjson.Get[string](entry, "template"))
		}
	}
}

// namedTemplates lists the files of the templates that the tokenizer has besides its usual one.
func (v *Vocabulary) namedTemplates() (names []string, err error) {
	entries, err := os.ReadDir(filepath.Join(v.dir, hub.TemplateFolder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".jinja"); ok && !entry.IsDir() {
			names = append(names, namedTemplate(name))
		}
	}
	return names, err
}

// followTemplate keeps transformers from choosing another template than the one that was trained on. It would take
// default.jinja for every conversation, and tool_use.jinja for one with tools.
func followTemplate(files map[string][]byte) {
	delete(files, namedTemplate("default"))
	forTools := namedTemplate("tool_use")
	if text, trained := chat.ForTools(string(files[templateFile]), string(files[forTools])); trained {
		files[forTools] = []byte(text)
	} else {
		delete(files, forTools)
	}
}
