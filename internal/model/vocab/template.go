package vocab

import (
	"encoding/json/v2"
	"path/filepath"
)

const (
	templateFile  = "chat_template.jinja"
	templateField = "chat_template"
)

// SetChatTemplate makes text the template of the saved tokenizer. It goes into a file of its own, as in transformers,
// and replaces another in tokenizer_config.json, where other readers look first.
func (v *Vocabulary) SetChatTemplate(text string) (err error) {
	v.templateFiles = map[string][]byte{templateFile: []byte(text)}
	var settings object
	if edited, changed := v.files[settingsFile]; changed {
		err = json.Unmarshal(edited, &settings, lenient)
	} else {
		settings, err = readObject(filepath.Join(v.dir, settingsFile))
	}
	if settings[templateField] != nil && get[string](settings, templateField) != text {
		settings.set(templateField, text)
		v.templateFiles[settingsFile] = settings.format()
	}
	return err
}
