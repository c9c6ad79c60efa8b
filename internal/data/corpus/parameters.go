package corpus

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/shoal/shoal/internal/format/table"
)

// A parameter applies the value that a card gives it to a dialect, and reports whether that value can be honoured.
type parameter func(d *table.Dialect, value any) bool

// The parameters of the datasets library's builders that decide a file's rows. As in that library, those of another
// format are ignored. So are those that only tune speed, types or the handling of errors.
var (
	textParameters = map[string]parameter{
		"sample_by":       setSample,
		"keep_linebreaks": func(d *table.Dialect, v any) bool { return set(&d.KeepLineEnds, v) },
		"features":        setTextColumn,
		"encoding":        isUnicode,
	}
	jsonParameters = map[string]parameter{
		"field":    func(d *table.Dialect, v any) bool { return set(&d.Field, v) },
		"features": setTextColumn,
		"encoding": isUnicode,
	}
	csvParameters = map[string]parameter{
		"sep":              setSeparator,
		"delimiter":        setSeparator,
		"names":            setNames,
		"column_names":     setNames,
		"header":           setHeader,
		"skiprows":         func(d *table.Dialect, v any) bool { return setCount(&d.SkipLines, v) },
		"skipinitialspace": func(d *table.Dialect, v any) bool { return set(&d.Padded, v) },
		"quoting":          setQuoting,
		"encoding":         isUnicode,
		"quotechar":        only(`"`),
		"doublequote":      only("true"),
		"lineterminator":   only("\n", "\r"),
		"skipfooter":       only("0"),
		"escapechar":       only(),
		"comment":          only(),
		"nrows":            only(),
		"usecols":          only(),
		"dialect":          only(),
	}
	parameters = map[table.Format]map[string]parameter{
		table.Text: textParameters, table.JSON: jsonParameters, table.CSV: csvParameters, table.TSV: csvParameters,
		table.Parquet: {"columns": only(), "filters": only()},
	}
)

// dialect returns how the configuration wants files of a format to be read.
func (c config) dialect(format table.Format) (d table.Dialect, _ error) {
	for _, key := range slices.Sorted(maps.Keys(c.Parameters)) {
		apply, value := parameters[format][key], c.Parameters[key]
		if apply == nil || value == nil && key != "header" { // For all the others, null is the default.
			continue
		}
		if !apply(&d, value) {
			return d, fmt.Errorf("its %s sets %s to %.40q, which is not supported; load it with the datasets library, "+
				"and save it with to_json or to_parquet", cardFile, key, fmt.Sprint(value))
		}
	}
	if d.Names != nil && d.HeaderRow == 0 {
		d.HeaderRow = table.NoHeader
	}
	return d, nil
}

func set[T any](target *T, value any) (ok bool) {
	*target, ok = value.(T)
	return ok
}

func setCount(target *int, value any) bool {
	n, ok := value.(uint64)
	*target = int(min(n, math.MaxInt32-1))
	return ok
}

// only allows the values that change nothing.
func only(allowed ...string) parameter {
	return func(_ *table.Dialect, value any) bool { return slices.Contains(allowed, fmt.Sprint(value)) }
}

func isUnicode(_ *table.Dialect, value any) bool {
	name := strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(fmt.Sprint(value)))
	return slices.Contains([]string{"utf8", "utf8sig", "utf16", "ascii"}, name)
}

func setSample(d *table.Dialect, value any) (ok bool) {
	samples := map[string]table.Sample{"line": table.Line, "paragraph": table.Paragraph, "document": table.Document}
	d.Sample, ok = samples[fmt.Sprint(value)]
	return ok
}

// setTextColumn names the column of plain text after the only feature.
func setTextColumn(d *table.Dialect, value any) bool {
	if features, _ := value.([]any); len(features) == 1 {
		feature, _ := features[0].(map[string]any)
		d.TextColumn, _ = feature["name"].(string)
	}
	return true
}

func setSeparator(d *table.Dialect, value any) bool {
	text, _ := value.(string)
	if text == `\t` { // pandas takes it for a regular expression.
		text = "\t"
	}
	d.Separator, _ = utf8.DecodeRuneInString(text)
	return len(text) == 1 && !strings.ContainsAny(text, "\x00\"\r\n") && d.Separator < utf8.RuneSelf
}

func setNames(d *table.Dialect, value any) bool {
	names, _ := value.([]any)
	d.Names = nil
	for _, name := range names {
		d.Names = append(d.Names, fmt.Sprint(name))
	}
	return len(names) > 0
}

func setHeader(d *table.Dialect, value any) bool {
	switch value {
	case nil:
		d.HeaderRow = table.NoHeader
	case "infer":
	default:
		ok := setCount(&d.HeaderRow, value)
		d.HeaderRow++
		return ok
	}
	return true
}

func setQuoting(d *table.Dialect, value any) bool {
	const quoteNone = 3 // as Python's csv module numbers it
	var quoting int
	ok := setCount(&quoting, value)
	d.NoQuoting = quoting == quoteNone
	return ok && quoting <= quoteNone
}
