package corpus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"

	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/format/yamlparse"
	"github.com/shoal/shoal/internal/store/hub"
)

const (
	cardFile        = "README.md"
	maxCardBytes    = 16 << 20
	maxConfigBytes  = 1 << 20 // of one entry of its configs
	maxConfigTokens = 50_000
)

// cardKey tells a card's front matter from that of a note, which has a title or a date.
var cardKey = regexp.MustCompile(`(?m)^(configs|dataset_info|license|language|pretty_name|tags|\w+_categories):`)

// A config is one of the configurations that a data set's card lists.
type config struct {
	Name    string              `yaml:"config_name"`
	Default bool                `yaml:"default"`
	Dir     string              `yaml:"data_dir"`
	Listed  any                 `yaml:"data_files"`
	Files   map[string][]string `yaml:"-"` // what Listed comes to: each split's globs, within Dir

	Parameters map[string]any `yaml:"-"` // all its keys, of which the others say how to read the files
}

// A card is the README.md of a data set.
type card struct {
	hasMetadata bool // its front matter is that of a data set
	configs     []config
}

// A cardError reports configurations that cannot be read.
type cardError struct{ cause error }

func (e *cardError) Error() string {
	return fmt.Sprintf("the configs listed in its %s %v; name the files to read with data_files instead",
		cardFile, e.cause)
}

func readCard(ctx context.Context, t tree) (card, error) {
	if !slices.Contains(t.names, cardFile) {
		return card{}, nil
	}
	f, err := t.file(cardFile)
	if err != nil {
		return card{}, err
	}
	path, err := f.fetch(ctx)
	if errors.Is(err, hub.ErrUnreachable) {
		return card{}, &cardError{fmt.Errorf("are not known (%w)", err)}
	} else if err != nil {
		return card{}, err
	}
	text, err := textfile.Read(path, maxCardBytes)
	if err != nil {
		return card{}, &cardError{fmt.Errorf("cannot be read (%w)", err)}
	}
	configs, err := parseCard(string(text))
	if err != nil {
		return card{}, &cardError{err}
	}
	return card{hasMetadata: cardKey.MatchString(frontMatter(string(text))), configs: configs}, nil
}

// parseCard parses each entry of configs in the front matter by itself, and nothing else. A card may list thousands, and
// no limit on the tokens that bounds the parser's time would let them all through at once.
func parseCard(text string) (configs []config, _ error) {
	for _, entry := range configEntries(text) {
		parsed, ok := parseEntry(entry)
		if !ok {
			return nil, fmt.Errorf("are not plain YAML at %.40q", strings.TrimSpace(entry))
		}
		for _, c := range parsed {
			c.Name, c.Files = cmp.Or(c.Name, "default"), map[string][]string{}
			if err := c.addFiles(anySplit, c.Listed); err != nil {
				return nil, err
			}
			configs = append(configs, c)
		}
	}
	return configs, nil
}

// frontMatter returns the YAML that a card starts with, from the line feed before it, or "".
func frontMatter(text string) string {
	text, opened := strings.CutPrefix(strings.TrimSpace(strings.ReplaceAll(text, "\r\n", "\n")), "---")
	if front, _, closed := strings.Cut(text, "\n---"); opened && closed {
		return front
	}
	return ""
}

// configEntries returns the text of each item of the front matter's configs, as a list of its own.
func configEntries(text string) (entries []string) {
	_, rest, found := strings.Cut(frontMatter(text), "\nconfigs:")
	if !found {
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

// parseEntry refuses tags, and aliases, by which a few lines can describe a vast tree.
func parseEntry(text string) (configs []config, ok bool) {
	if len(text) > maxConfigBytes {
		return nil, false
	}
	body, err := yamlparse.Parse(text, maxConfigTokens)
	if body == nil {
		return nil, err == nil
	}
	plain := len(ast.Filter(ast.AliasType, body))+len(ast.Filter(ast.TagType, body)) == 0
	var parameters []map[string]any
	if !plain || yaml.NodeToValue(body, &configs) != nil || yaml.NodeToValue(body, &parameters) != nil {
		return nil, false
	}
	for i := range min(len(configs), len(parameters)) {
		configs[i].Parameters = parameters[i]
	}
	return configs, true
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
