package corpus

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/format/table"
)

var (
	// byPreference settles ties between formats.
	byPreference = []table.Format{table.Parquet, table.JSON, table.CSV, table.TSV, table.Text}

	metadataFiles = []string{"config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}

	markupName    = regexp.MustCompile(`(?i)\.(md|markdown|mdx|rst|adoc|asciidoc|org|tex)$`)
	paperworkName = regexp.MustCompile(`(?i)(^|/)(readme|licen[sc]e|copying|citation|changelog|requirements)\.\w+$`)
)

// formatOf returns the format that a file's name announces, if any.
func formatOf(name string) table.Format {
	if isMarkup(name) {
		return table.Text
	}
	return table.FormatOf(name)
}

// isMarkup reports whether a file is plain text of a kind that the datasets library does not take for data.
func isMarkup(name string) bool { return markupName.MatchString(path.Ext(table.Uncompressed(name))) }

// isPaperwork reports whether a file is of those that come with data, and tell about it.
func isPaperwork(name string) bool {
	return formatOf(name) == table.Text && paperworkName.MatchString(name)
}

func isTable(f table.Format) bool  { return f != "" && f != table.Text }
func isTableFile(name string) bool { return isTable(formatOf(name)) }
func isArrow(name string) bool     { return path.Ext(name) == ".arrow" }
func isReadme(name string) bool    { return path.Base(name) == cardFile }

// isData reports whether a file that was not named by itself may hold rows.
func isData(name string) bool {
	isAside := func(folder string) bool { return strings.HasPrefix(folder, "__") }
	return formatOf(name) != "" && !slices.Contains(metadataFiles, path.Base(name)) && !isHiddenPath(name) &&
		!slices.ContainsFunc(strings.Split(path.Dir(name), "/"), isAside)
}

// data returns the files that may hold rows. Markdown and its like do only in a local folder of notes, and a README.md
// only among others of its kind.
func (t tree) data() []string {
	data := filter(t.names, isData)
	isNote := func(name string) bool { return isMarkup(name) && !isPaperwork(name) }
	if t.published || !slices.ContainsFunc(data, isNote) || slices.ContainsFunc(t.names, isArrow) {
		return slices.DeleteFunc(data, isMarkup)
	}
	return data
}

func isHiddenPath(name string) bool { return slices.ContainsFunc(strings.Split(name, "/"), isHidden) }

// stem returns a data file's name without the extensions of its format and compression.
func stem(name string) string {
	name = table.Uncompressed(name)
	return strings.TrimSuffix(name, path.Ext(name))
}

// mainFormat returns the format that most of the files have.
func mainFormat(names []string) table.Format {
	count := map[table.Format]int{}
	for _, name := range names {
		count[formatOf(name)]++
	}
	return slices.MaxFunc(byPreference, func(a, b table.Format) int { return cmp.Compare(count[a], count[b]) })
}

// ofOneFormat keeps the files of the format that ds_type names if there are any, or else of the most common one.
func (f finder) ofOneFormat(names []string) []string {
	of := func(format table.Format) []string {
		return filter(names, func(name string) bool { return formatOf(name) == format })
	}
	if asked := of(f.format); len(asked) > 0 {
		return asked
	}
	return of(mainFormat(names))
}

// withoutCopies drops each file that has the name of another in a preferred format, as data.csv beside data.jsonl.
func withoutCopies(names []string) []string {
	main := mainFormat(names)
	rank := func(name string) int {
		if format := formatOf(name); format != main {
			return slices.Index(byPreference, format)
		}
		return -1
	}
	best := map[string]int{}
	for _, name := range names {
		if known, ok := best[stem(name)]; !ok || rank(name) < known {
			best[stem(name)] = rank(name)
		}
	}
	return filter(names, func(name string) bool { return rank(name) == best[stem(name)] })
}

func noData(names []string) error {
	if slices.ContainsFunc(names, isArrow) {
		return errors.New("its files are Arrow, which is not supported; save it with to_parquet or to_json")
	}
	return fmt.Errorf("found no JSON, JSONL, CSV, TSV, Parquet or text file among %s (a loading script is never run); "+
		"name the files with data_files and ds_type", some(names))
}

func filter(names []string, keep func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !keep(name) })
}

// dropIfOthers drops the names of one kind, unless there are no others.
func dropIfOthers(names []string, isOfKind func(string) bool) []string {
	if others := slices.DeleteFunc(slices.Clone(names), isOfKind); len(others) > 0 {
		return others
	}
	return names
}

func without(names, unwanted []string) []string {
	unwanted = slices.Sorted(slices.Values(unwanted))
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := slices.BinarySearch(unwanted, name)
		return found
	})
}
