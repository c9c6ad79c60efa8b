package chat

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

const (
	maxValue = 32 << 20 // the bytes of one value, or of the output
	maxRange = 100_000  // as in transformers
)

// What the engine's values take in memory.
const (
	itemBytes   = 32  // a value itself
	dictBytes   = 256 // a dict's table
	letterBytes = 64  // each letter of a text that is made a list
	escapeBytes = 6   // the longest escape of one byte
)

// A size describes values as if each shared part were a copy, which it is once they are written out.
type size struct{ bytes, items, depth int }

// measure returns the size of some values, unless it passes the limits.
func measure(values ...jinja.Value) (s size, err error) {
	for _, v := range values {
		if err := s.add(v, 1); err != nil {
			return s, err
		}
	}
	return s, nil
}

func (s *size) add(v jinja.Value, depth int) error {
	s.bytes += itemBytes
	s.items++
	s.depth = max(s.depth, depth)
	if v.IsString() {
		s.bytes += len(v.AsString())
	}
	switch {
	case s.bytes > maxValue:
		return errTooLarge
	case depth > 2*maxNesting:
		return errTooDeep
	case v.IsList():
		for _, item := range v.AsList().Items {
			if err := s.add(item, depth+1); err != nil {
				return err
			}
		}
	case v.IsDict():
		s.bytes += dictBytes
		for key, item := range v.AsDict().Data {
			s.bytes += len(key)
			if err := s.add(item, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

// ownBytes returns what a text, a list or a dict takes apart from its members.
func ownBytes(v jinja.Value) int {
	switch {
	case v.IsString():
		return len(v.AsString())
	case v.IsList():
		return itemBytes * v.AsList().Len()
	case v.IsDict():
		return itemBytes * v.AsDict().Len()
	}
	return 0
}

// magnitude returns how large a number is, or 0 for any other value.
func magnitude(v jinja.Value) float64 {
	switch {
	case v.IsInt():
		return math.Abs(float64(v.AsInt()))
	case v.IsFloat():
		return math.Abs(v.AsFloat())
	case v.IsBool():
		return 1
	}
	return 0
}

// The functions below return the most bytes that one of the engine's operations may take while it runs.

// printfBytes is for the operator %. Each verb may show all the values, and pad each to its width.
func printfBytes(format string, values size) float64 {
	const widest = 1e6 // The engine's limit.
	bytes := float64(len(format) + strings.Count(format, "%")*values.bytes)
	widths := 0.0
	_, verbs, _ := strings.Cut(format, "%")
	for verb := range strings.SplitSeq(verbs, "%") {
		if end := strings.IndexFunc(verb, unicode.IsLetter); end >= 0 {
			verb = verb[:end]
		}
		widths += widest * float64(strings.Count(verb, "*"))
		for digits := range strings.FieldsFuncSeq(verb, func(r rune) bool { return r < '0' || r > '9' }) {
			n, _ := strconv.ParseFloat(digits, 64) // Out of range it is infinite.
			widths += n
		}
	}
	return bytes + widths*float64(4*values.items)
}

// printed returns the text that the engine makes of an argument, which has been measured.
func printed(v jinja.Value) string {
	if v.IsString() {
		return v.AsString()
	}
	return v.String()
}

// methodBytes is for the methods of a text whose results can be much larger than it is.
func methodBytes(name, text string, args arguments) float64 {
	bytes := float64(len(text))
	switch {
	case name == "str.format": // An argument may bring more places for those after it.
		places := float64(strings.Count(text, "{"))
		for _, arg := range args {
			bytes += 2 * places * float64(len(printed(arg)))
			places *= math.Pow(float64(1+strings.Count(printed(arg), "{")), 2)
		}
		return bytes
	case len(args) == 0 || !args[0].IsString():
		return bytes * float64(letterBytes+len(printed(listOf(args...))))
	case name == "str.replace" && len(args) > 1:
		return bytes + float64(strings.Count(text, args[0].AsString()))*float64(len(printed(args[1])))
	}
	return float64(strings.Count(text, args[0].AsString())) * letterBytes
}

// callBytes is for a function, a method or a macro.
func callBytes(name string, args arguments, kw keywords) (float64, error) {
	factor := escapeBytes
	switch name {
	case "range":
		return rangeBytes(args)
	case "dict", "namespace", "loop", clockName: // These take a text letter by letter.
		factor = letterBytes
	case "joiner", "raise_exception":
		args = slices.AppendSeq(slices.Clone(args), maps.Values(kw))
	default:
		if !strings.Contains(name, ".") { // A macro counts its own work.
			return 0, nil
		}
	}
	s, err := measure(args...)
	return float64(factor * s.bytes), err
}

func rangeBytes(args arguments) (float64, error) {
	if len(args) == 0 || len(args) > 3 || slices.ContainsFunc(args, func(v jinja.Value) bool { return !v.IsInt() }) {
		return 0, errors.New("range takes one to three integers")
	}
	start, stop, step := 0.0, float64(args[0].AsInt()), 1.0
	if len(args) > 1 {
		start, stop = stop, float64(args[1].AsInt())
	}
	if len(args) > 2 {
		step = float64(args[2].AsInt())
	}
	length := max((stop-start)/step, 0)
	if !(length <= maxRange) {
		return 0, fmt.Errorf("a range is longer than the limit of %d", maxRange)
	}
	return length * letterBytes, nil
}

// filterBytes is for a filter.
func filterBytes(name string, input jinja.Value, args arguments, kw keywords) (float64, error) {
	in, err := measure(input)
	if err != nil {
		return 0, err
	}
	// A filter may add its arguments, or as many spaces as one says, to each item or line.
	added, indexed := 0.0, false
	for _, v := range slices.AppendSeq(slices.Clip(args), maps.Values(kw)) {
		s, err := measure(v)
		if err != nil {
			return 0, err
		}
		added += magnitude(v) + float64(s.bytes-itemBytes)
		indexed = indexed || v.IsNumber() || v.IsString() && strings.ContainsAny(v.AsString(), "0123456789")
	}
	bytes, items := float64(escapeBytes*in.bytes), float64(in.items)
	switch name {
	case "tojson":
		return bytes + 2*items*float64(in.depth)*added + added, nil
	case "from_json", "fromjson":
		return float64(dictBytes * in.bytes), nil
	case "indent":
		return float64(in.bytes) * (letterBytes + added), nil
	case "replace":
		return bytes + methodBytes("str.replace", printed(input), args), nil
	case "batch":
		if count := slices.Concat(args, arguments{kw["linecount"]})[0]; !count.IsInt() {
			return 0, errors.New("batch takes a whole number")
		}
	case "map":
		if _, picks := kw["attribute"]; !picks && len(args) > 0 {
			return mapBytes(input, args, kw)
		}
	}
	// The engine makes a list of a text's letters to go through them, or to index them.
	if (input.IsString() || indexed || name == "wordcount") && (name == "join" || !makesText(name)) {
		bytes, items = float64(letterBytes*in.bytes)+bytes, float64(in.bytes)
	}
	if name == "join" {
		bytes += escapeBytes * items * added
	}
	return bytes + letterBytes*added, nil
}

// makesText reports whether a filter's result is always a text.
func makesText(filter string) bool {
	switch filter {
	case "capitalize", "e", "escape", "indent", "join", "lower", "replace", "string", "title", "tojson", "trim", "upper":
		return true
	}
	return false
}

// mapBytes is for the filter that applies another to each item.
func mapBytes(input jinja.Value, args arguments, kw keywords) (bytes float64, err error) {
	name := printed(args[0])
	if !input.IsList() { // No letter or key takes more than the whole does as a text.
		whole := jinja.NewString(printed(input))
		bytes, err = filterBytes(name, whole, args[1:], kw)
		return bytes * float64(ownBytes(input)), err
	}
	for _, item := range input.AsList().Items {
		n, err := filterBytes(name, item, args[1:], kw)
		bytes += n + itemBytes
		if err != nil || bytes > maxWork {
			return bytes, err
		}
	}
	return bytes, nil
}
