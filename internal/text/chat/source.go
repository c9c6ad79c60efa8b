package chat

import (
	"cmp"
	"embed"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/format/pyjson"
)

// Limits on files, far above those in use.
const (
	maxTemplateBytes = 256 << 10
	maxConfigBytes   = 64 << 20
)

const (
	tokenizerDefault = "tokenizer_default"
	fallbackPrefix   = "tokenizer_default_fallback_"
)

// ErrNoTemplate is matched by the error for a model that has no template of its own.
var ErrNoTemplate = errors.New("has no chat template")

//go:embed templates/*.jinja
var builtIn embed.FS

// A source is a template's text and where it came from.
type source struct{ text, origin string }

// findSource returns the template that the options choose. config is the model's tokenizer_config.json.
func findSource(dir string, config jinja.Value, options *Options) (source, error) {
	name := options.ChatTemplate
	fallback, hasFallback := strings.CutPrefix(name, fallbackPrefix)
	switch {
	case name == "jinja" || name == "" && options.Jinja != "":
		return customSource(options.Jinja)
	case options.Jinja != "":
		return source{}, fmt.Errorf("chat_template_jinja is set but chat_template is %.40q; set that to jinja", name)
	case slices.Contains(commandA, name):
		return commandASource(dir, config, name)
	case name != "" && name != tokenizerDefault && !hasFallback:
		return builtInSource(name)
	}
	own, err := modelSource(dir, config)
	if err != nil {
		return own, err
	}
	if hasFallback {
		if other, err := builtInSource(fallback); err != nil || own.text == "" {
			return other, err
		}
	}
	if own.text == "" {
		return own, fmt.Errorf("%s %w; set chat_template to a name such as chatml, or set chat_template_jinja",
			dir, ErrNoTemplate)
	}
	return own, nil
}

// commandA has axolotl's names for the templates that Cohere publishes with its models. Most of their text is Cohere's
// instructions to the model, so shoal takes them from there.
var commandA = []string{"command_a", "command_a_tool_use", "command_a_rag"}

func commandASource(dir string, config jinja.Value, name string) (source, error) {
	own, err := modelSource(dir, config)
	if err == nil && !strings.Contains(own.text, "<|START_RESPONSE|>") {
		err = fmt.Errorf("chat_template %s stands for the template that comes with Command A and Command R7B, which %s "+
			"lacks; give its text as chat_template_jinja, or use cohere", name, dir)
	}
	return own, err
}

// inclusion is a line with which a built-in template takes in another. It is replaced, since a saved template must be whole.
var inclusion = regexp.MustCompile(`\{%- include "(\w+)" %}\n`)

func builtInText(name string) string {
	text, _ := builtIn.ReadFile("templates/" + name + ".jinja") // It is empty if there is none.
	return inclusion.ReplaceAllStringFunc(string(text), func(line string) string {
		return builtInText(inclusion.FindStringSubmatch(line)[1])
	})
}

func builtInSource(name string) (source, error) {
	if text := builtInText(name); text != "" {
		return source{text, "chat_template " + name}, nil
	}
	return source{}, fmt.Errorf("chat_template %.40q is not built in; use %s, jinja with chat_template_jinja, or one of %s",
		name, tokenizerDefault, strings.Join(builtInNames(), ", "))
}

func builtInNames() (names []string) {
	entries, _ := builtIn.ReadDir("templates") // The folder is embedded.
	for _, entry := range entries {
		names = append(names, strings.TrimSuffix(entry.Name(), ".jinja"))
	}
	return names
}

// customSource takes a value with a Jinja tag as the template itself, and any other as a path.
func customSource(value string) (source, error) {
	if value == "" {
		return source{}, errors.New("chat_template is jinja, so set chat_template_jinja to a template or its path")
	}
	if strings.Contains(value, "{{") || strings.Contains(value, "{%") {
		return source{value, "chat_template_jinja"}, nil
	}
	text, err := textfile.Read(value, maxTemplateBytes)
	if err != nil {
		return source{}, fmt.Errorf("chat_template_jinja: %w", err)
	}
	return source{string(text), value}, nil
}

// modelSource returns the model's own template, whose text is empty if it has none.
func modelSource(dir string, config jinja.Value) (source, error) {
	path := filepath.Join(dir, "chat_template.jinja")
	if text, err := textfile.Read(path, maxTemplateBytes); !errors.Is(err, fs.ErrNotExist) {
		withTools, toolErr := textfile.Read(
			filepath.Join(dir, "additional_chat_templates", "tool_use.jinja"), maxTemplateBytes)
		if errors.Is(toolErr, fs.ErrNotExist) {
			toolErr = nil
		}
		return source{either(string(withTools), string(text)), path}, cmp.Or(err, toolErr)
	}
	path = filepath.Join(dir, "tokenizer_config.json")
	field := get(config, "chat_template")
	switch {
	case field.IsNone():
		return source{}, nil
	case field.IsString():
		return source{field.AsString(), "the chat_template in " + path}, nil
	}
	named := map[string]string{}
	if field.IsList() {
		for _, entry := range field.AsList().Items {
			if name, text := get(entry, "name"), get(entry, "template"); name.IsString() && text.IsString() {
				named[name.AsString()] = text.AsString()
			}
		}
	}
	if named["default"] == "" {
		return source{}, fmt.Errorf("%s: no chat_template is named default; give one as chat_template_jinja", path)
	}
	return source{either(named["tool_use"], named["default"]), "the chat_template in " + path}, nil
}

// either joins a model's template for rows with tools, if it has one, and its usual one, as transformers chooses.
func either(withTools, usual string) string {
	if withTools == "" {
		return usual
	}
	return toolBranch(withTools) + asJinjaReads(usual) + "{%+ endif %}"
}

func toolBranch(withTools string) string {
	return "{% if tools is not none %}\n" + asJinjaReads(withTools) + "{%+ else %}\n"
}

// ForTools returns a model's template for rows with tools as it was trained on, which may be after a BOS. It reports
// false if the trained template, that of an [Encoder], was not made from it.
func ForTools(trained, withTools string) (string, bool) {
	before, _, found := strings.Cut(trained, toolBranch(withTools))
	return before + withTools, found && withTools != ""
}

// asJinjaReads makes every line end a line feed and drops the last one, as Jinja does before all else.
func asJinjaReads(text string) string {
	return strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
}

// readConfig returns the template and the named tokens in tokenizer_config.json, if there is such a file.
func readConfig(dir string) (jinja.Value, error) {
	path := filepath.Join(dir, "tokenizer_config.json")
	text, err := textfile.Read(path, maxConfigBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return jinja.None(), nil
	} else if err != nil {
		return jinja.None(), err
	}
	// Only what templates need is parsed: the rest may hold numbers of any size, as model_max_length does.
	var fields map[string]jsontext.Value
	if err := pyjson.Unmarshal(text, &fields); err != nil {
		return jinja.None(), fmt.Errorf("%s is not a JSON object; restore the file", path)
	}
	config := jinja.NewDict()
	for key, field := range fields {
		if key == "chat_template" || strings.HasSuffix(key, "_token") {
			value, err := parseJSON(field)
			if err != nil {
				return value, fmt.Errorf("%s: %.40q is %w", path, key, err)
			}
			config.AsDict().Set(key, value)
		}
	}
	return config, nil
}
