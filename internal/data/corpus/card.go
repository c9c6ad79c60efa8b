package corpus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/token"

	"github.com/shoal/shoal/internal/base/textfile"
)

const (
	cardFile     = "README.md"
	maxCardBytes = 16 << 20

	// The parser's time and memory grow faster than the depth of nesting, and than the text if it has aliases.
	maxCardLine  = 1024
	maxCardDepth = 16
)

// A config is one of the configurations that a data set's card lists.
type config struct {
	Name    string
	Default bool
	Dir     string
	Files   map[string][]string // each split's globs, within Dir
}

func readCard(ctx context.Context, t tree) ([]config, error) {
	if !slices.Contains(t.names, cardFile) {
		return nil, nil
	}
	f, err := t.file(cardFile)
	if err != nil {
		return nil, err
	}
	path, err := f.fetch(ctx)
	if err != nil {
		return nil, err
	}
	text, err := textfile.Read(path, maxCardBytes)
	if err != nil {
		return nil, err
	}
	configs, err := parseCard(string(text))
	if err != nil {
		return nil, fmt.Errorf("the configs in its %s %w; name the files with data_files", cardFile, err)
	}
	return configs, nil
}

// parseCard parses each entry of configs in the front matter by itself, and nothing else: cards are often large.
func parseCard(text string) (configs []config, _ error) {
	for _, entry := range configEntries(text) {
		var parsed []struct {
			Name    string `yaml:"config_name"`
			Default bool   `yaml:"default"`
			Dir     string `yaml:"data_dir"`
			Files   any    `yaml:"data_files"`
		}
		if !isPlain(entry) || yaml.Unmarshal([]byte(entry), &parsed) != nil {
			return nil, fmt.Errorf("are not plain YAML at %.40q", strings.TrimSpace(entry))
		}
		for _, p := range parsed {
			c := config{Name: cmp.Or(p.Name, "default"), Default: p.Default, Dir: p.Dir, Files: map[string][]string{}}
			if err := c.addFiles(anySplit, p.Files); err != nil {
				return nil, err
			}
			configs = append(configs, c)
		}
	}
	return configs, nil
}

// configEntries returns the text of each item of the front matter's configs, as a list of its own.
func configEntries(text string) (entries []string) {
	text, ok := strings.CutPrefix(strings.TrimSpace(strings.ReplaceAll(text, "\r\n", "\n")), "---")
	front, _, closed := strings.Cut(text, "\n---")
	_, rest, found := strings.Cut(front, "\nconfigs:")
	if !ok || !closed || !found {
		return nil
	}
	start, end, bullet := 0, 0, ""
	for line := range strings.Lines(rest) {
		content := strings.TrimLeft(line, " ")
		if end > 0 && content == line && !strings.ContainsAny(line[:1], "-#\n") {
			break // the next key
		}
		if bullet == "" && strings.HasPrefix(content, "-") {
			bullet, start = line[:len(line)-len(content)+1], end
		} else if bullet != "" && strings.HasPrefix(line, bullet) {
			entries, start = append(entries, rest[start:end]), end
		}
		end += len(line)
	}
	return append(entries, rest[start:end])
}

// isPlain reports whether YAML is shallow and free of aliases, tags and explicit keys.
func isPlain(text string) bool {
	for line := range strings.Lines(text) {
		if len(line) > maxCardLine {
			return false
		}
	}
	depth := 0
	for _, t := range lexer.Tokenize(text) {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			depth++
		case token.SequenceEndType, token.MappingEndType:
			depth--
		case token.AliasType, token.TagType, token.MappingKeyType:
			return false
		}
		if depth < 0 || depth > maxCardDepth {
			return false
		}
	}
	return true
}

// addFiles takes data_files in any of its forms: a glob, a list of them, a list of splits and paths, or a map of those.
func (c *config) addFiles(split string, value any) (err error) {
	switch v := value.(type) {
	case nil:
	case string:
		c.Files[split] = append(c.Files[split], v)
	case []any:
		for _, item := range v {
			err = cmp.Or(err, c.addFiles(split, item))
		}
	case map[string]any:
		if name, ok := v["split"]; ok {
			return c.addFiles(fmt.Sprint(name), v["path"])
		}
		for name, item := range v {
			err = cmp.Or(err, c.addFiles(name, item))
		}
	default:
		return errors.New("have data_files that are not paths")
	}
	return err
}
