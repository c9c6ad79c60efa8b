package config

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/textfile"
)

// Load reads the YAML file at path and applies overrides, which map a key's name or flag to YAML text. An
// override replaces the whole value of its key, and an empty one unsets it. The error has a line for each problem.
func Load(path string, overrides map[string]string) (*Config, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	c, err := decode(path, text, overrides, readFile)
	if err != nil {
		return nil, err
	}
	c.folder = folderOf(path)
	return c, nil
}

// Parse is [Load] for text that is not in a file. Messages call it "config".
func Parse(text string, overrides map[string]string) (*Config, error) {
	const name = "config"
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s: the text is longer than %d bytes", name, maxFileBytes)
	}
	plain, err := io.ReadAll(textfile.NewReader(strings.NewReader(text)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return decode(name, plain, overrides, readFile)
}

func readFile(path string) ([]byte, error) { return textfile.Read(path, maxFileBytes) }

// A fileReader returns the text of a file as UTF-8.
type fileReader func(path string) ([]byte, error)

func decode(file string, text []byte, overrides map[string]string, readFile fileReader) (*Config, error) {
	d := &decoder{Config: Config{file: file, places: map[string]place{}}, readFile: readFile}
	root, err := d.readYAML(place{source: file}, string(text))
	switch {
	case err != nil:
		return nil, err
	case root.shape == null:
		return nil, d.Errorf("", "the file has no settings; `shoal init finetune` writes an example")
	case root.shape != mapping:
		return nil, root.at.errorf("", "%w", errExpected("lines of the form `key: value`", root))
	}
	keys := d.keys()
	d.decodeEntries("", keys, d.override(keys, root.entries, overrides))
	d.applyDeepSpeed()
	d.checkRequired("", keys)
	return d.finish()
}

// finish checks the keys against one another, and returns the config unless there is any problem.
func (d *decoder) finish() (*Config, error) {
	d.validate()
	if err := d.problems.err(); err != nil {
		return nil, err
	}
	d.publishRemarks()
	config := d.Config
	return &config, nil
}

func (d *decoder) readYAML(origin place, text string) (*node, error) {
	return (&reader{origin: origin, report: d.failAt}).read(text)
}

// override returns the file's entries with those of the flags in their place. A flag also displaces its key's
// rival, so that --warmup-steps works on a file that sets warmup_ratio.
func (d *decoder) override(keys table, entries []entry, overrides map[string]string) []entry {
	for _, flag := range slices.Sorted(maps.Keys(overrides)) {
		name := strings.ReplaceAll(flag, "-", "_")
		at := place{source: "--" + printable(flagName(name)), flag: true}
		key, known := keys.find(name)
		value, err := d.readFlag(at, key, overrides[flag])
		if err != nil {
			d.problems.add(at, name, err)
			continue
		}
		entries = slices.DeleteFunc(entries, func(e entry) bool {
			other, ok := keys.find(e.name)
			return known && ok && !e.at.flag && (other.Name == key.Name || other.Name == key.rival && value.shape != null)
		})
		entries, d.flags = append(entries, entry{name, at, value}), append(d.flags, cmp.Or(key.Name, name))
	}
	return entries
}

// readFlag parses a flag's value. Unquoted text is taken as typed, since a path may hold "#" or ": ".
func (d *decoder) readFlag(at place, key Key, text string) (*node, error) {
	if len(text) > maxFileBytes {
		return nil, at.errorf("", "the value is longer than %d bytes", maxFileBytes)
	}
	if key.Type == textType && text != "" && text != "null" && text[0] != '"' && text[0] != '\'' {
		return literal(text), nil
	}
	return d.readYAML(at, text)
}
