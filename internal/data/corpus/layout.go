package corpus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/format/table"
)

// splits maps each split's name to the names of its files.
type splits map[string][]string

// anySplit holds the files of a data set that has no splits. They are read whichever split is asked for.
const anySplit = ""

// layOut divides a tree's files into splits as its card says, or else by their names.
func (f finder) layOut(ctx context.Context, t tree) (catalogue, error) {
	configs, err := readCard(ctx, t)
	if err != nil {
		return nil, err
	}
	c, err := f.choose(configs, t.names)
	if err != nil {
		return nil, err
	}
	names := t.names
	if dir := path.Clean(c.Dir); dir != "." {
		names = matching(dir+"/**", names)
	}
	var all splits
	if len(c.Files) == 0 {
		data := slices.DeleteFunc(slices.Clone(names), isNotData)
		if len(data) == 0 {
			return nil, noData(names)
		}
		all = byName(f.ofOneFormat(data))
		f.noticeUnused(data, all)
	}
	return func(split string) ([]*file, error) {
		names, err := c.filesOf(split, names, all)
		if err != nil {
			return nil, err
		}
		return f.files(names, t.file)
	}, nil
}

// filesOf returns the names of a split's files. Unless the card lists them, they are among those found.
func (c config) filesOf(split string, names []string, found splits) ([]string, error) {
	known := found
	if len(c.Files) > 0 {
		known = splits(c.Files)
	}
	listed, ok := known[split]
	if !ok {
		listed, ok = known[anySplit]
	}
	switch {
	case !ok:
		return nil, fmt.Errorf("there is no split %q; set split to one of %s", split, some(slices.Sorted(maps.Keys(known))))
	case len(c.Files) == 0:
		return listed, nil
	}
	var patterns []string
	for _, pattern := range listed {
		patterns = append(patterns, path.Join(c.Dir, pattern))
	}
	matched, err := matchAll(patterns, names)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cardFile, err)
	}
	if data := slices.DeleteFunc(slices.Clone(matched), isNotData); len(data) > 0 {
		return data, nil
	}
	return nil, noData(matched)
}

// choose returns the configuration that Name asks for. Where there is no card, a folder of that name will do.
func (f finder) choose(configs []config, names []string) (config, error) {
	var known []string
	for _, c := range configs {
		if c.Name == f.Name || f.Name == "" && (len(configs) == 1 || c.Default) {
			return c, nil
		}
		known = append(known, c.Name)
	}
	switch i := slices.Index(known, "default"); {
	case f.Name == "" && i >= 0:
		return configs[i], nil
	case len(configs) > 0 && f.Name == "":
		return config{}, fmt.Errorf("it has several configurations; set name to one of %s", some(known))
	case len(configs) > 0:
		return config{}, fmt.Errorf("there is no configuration %q; set name to one of %s", f.Name, some(known))
	case f.Name == "" || f.Name == "default":
		return config{}, nil
	case len(matching(f.Name+"/**", names)) > 0:
		return config{Dir: f.Name}, nil
	}
	return config{}, fmt.Errorf("there is no configuration or folder %q; remove name, or use data_files", f.Name)
}

func isNotData(name string) bool {
	metadata := []string{"config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
	return table.FormatOf(name) == "" || slices.Contains(metadata, path.Base(name)) ||
		slices.ContainsFunc(strings.Split(name, "/"), isHidden)
}

func noData(names []string) error {
	if slices.ContainsFunc(names, func(name string) bool { return path.Ext(name) == ".arrow" }) {
		return errors.New("its files are Arrow, which is not supported; save it with to_parquet or to_json")
	}
	return fmt.Errorf("found no JSON, JSONL, CSV, TSV, Parquet or text file among %s (a loading script is never run); "+
		"name the files with data_files and ds_type", some(names))
}

// ofOneFormat keeps the files of one format, since the others tend to be notes or copies: that of ds_type if there are
// any, or else the most common.
func (f finder) ofOneFormat(names []string) []string {
	byFormat := map[table.Format][]string{}
	for _, name := range names {
		byFormat[table.FormatOf(name)] = append(byFormat[table.FormatOf(name)], name)
	}
	if asked := byFormat[f.format]; len(asked) > 0 {
		return asked
	}
	preferred := []table.Format{table.Parquet, table.JSON, table.CSV, table.TSV, table.Text}
	return byFormat[slices.MaxFunc(preferred, func(a, b table.Format) int {
		return cmp.Compare(len(byFormat[a]), len(byFormat[b]))
	})]
}

func (f finder) noticeUnused(names []string, all splits) {
	used := slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(all))...)))
	unused := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := slices.BinarySearch(used, name)
		return found
	})
	if len(unused) > 0 {
		f.Notice(fmt.Sprintf("%s: left out %s, because their format differs from that of the other files or "+
			"their names contain no split such as train; to read them, list them under data_files",
			f.Path, some(unused)))
	}
}

var (
	shardName = regexp.MustCompile(`^data/(\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*$`)
	wordBreak = regexp.MustCompile(`[-._ 0-9/]+`)
)

// byName sorts files into splits by the first of these that any has: a shard's name, a word in a folder's name, or a
// word in the file's own.
func byName(names []string) splits {
	for _, splitOf := range []func(name string) string{
		func(name string) string {
			if m := shardName.FindStringSubmatch(name); m != nil {
				return m[1]
			}
			return ""
		},
		func(name string) string { return splitWord(path.Dir(name)) },
		func(name string) string { return splitWord(path.Base(name)) },
	} {
		found := splits{}
		for _, name := range names {
			if split := splitOf(name); split != "" {
				found[split] = append(found[split], name)
			}
		}
		if len(found) > 0 {
			return found
		}
	}
	return splits{anySplit: names}
}

func splitWord(text string) string {
	for _, word := range wordBreak.Split(text, -1) {
		switch word {
		case "train", "training":
			return "train"
		case "validation", "valid", "dev", "val":
			return "validation"
		case "test", "testing", "eval", "evaluation":
			return "test"
		}
	}
	return ""
}
