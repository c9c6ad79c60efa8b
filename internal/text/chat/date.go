package chat

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
	"github.com/ncruces/go-strftime"
)

// clockName is the function by which a template learns the date.
const clockName = "strftime_now"

// Day returns the start of a template's date, which is today if that is zero. The time of day is hidden, or no two
// renderings would agree.
func Day(date time.Time) time.Time {
	year, month, day := cmp.Or(date, time.Now()).Date()
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
}

// clock returns the function of that name, stopped at a date.
func clock(date time.Time) jinja.Value {
	return jinja.NewCallable(clockName, func(args arguments, _ keywords) (jinja.Value, error) {
		if len(args) != 1 || !args[0].IsString() {
			return jinja.None(), errors.New(clockName + ` takes one format, such as "%d %b %Y"`)
		}
		return jinja.NewString(strftime.Format(args[0].AsString(), date)), nil
	})
}

// ShownDate returns all that the chosen template can show of Options.Date. It is empty if the template never asks for
// the date, or cannot be read.
func ShownDate(tokenizerDir string, options Options) string {
	config, _ := readConfig(tokenizerDir)
	s, _ := findSource(tokenizerDir, config, &options)
	if !strings.Contains(s.text, clockName) {
		return ""
	}
	return Day(options.Date).Format(time.DateOnly)
}
