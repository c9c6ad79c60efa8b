package config

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/shoal/shoal/internal/base/suggest"
)

const (
	maxSize  = 1 << 24   // bounds batch sizes, lengths and epochs, so that their products cannot overflow
	maxExact = 1<<53 - 1 // the largest integer that no other rounds to as a float64

	textType = "string"
)

// A kind is a type of value together with its valid range.
type kind[V any] struct {
	name  string
	words []string // the words that it takes, for editors to offer
	parse func(*node) (V, error)
}

func errExpected(want string, got *node) error { return fmt.Errorf("expected %s, not %v", want, got) }

var text = kind[string]{name: textType, parse: func(n *node) (string, error) {
	if n.shape != scalar || strings.TrimSpace(n.text) == "" {
		return "", errExpected("a name", n)
	}
	return strings.TrimSpace(n.text), nil
}}

// exactText is text of at least minBytes whose white space counts. An error describes it as want.
func exactText(want string, minBytes int) kind[string] {
	return kind[string]{name: textType, parse: func(n *node) (string, error) {
		if n.shape != scalar || len(n.text) < minBytes {
			return "", errExpected(want, n)
		}
		return n.text, nil
	}}
}

var verbatim = exactText("text in quotes", 0)
var tokenText = exactText(`a token in quotes, such as "[PAD]"`, 1)

// path is text in which a leading ~ stands for the home folder.
var path = kind[string]{name: textType, parse: func(n *node) (string, error) {
	name, err := text.parse(n)
	rest, tilde := strings.CutPrefix(name, "~")
	if !tilde || rest != "" && !os.IsPathSeparator(rest[0]) {
		return name, err
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("cannot expand ~ (%w); write the full path", err)
	}
	return filepath.Join(home, rest), nil
}}

// orEmpty also takes "", with which some configs leave a key unset.
func orEmpty[V ~string](k kind[V]) kind[V] {
	return kind[V]{name: k.name, words: k.words, parse: func(n *node) (V, error) {
		if n.shape == scalar && n.text == "" {
			return "", nil
		}
		return k.parse(n)
	}}
}

var boolean = kind[bool]{name: "bool", parse: func(n *node) (bool, error) {
	if value, ok := n.boolean(); ok {
		return value, nil
	}
	if n.text == "0" || n.text == "1" {
		return n.text == "1", nil
	}
	return false, errExpected("true or false", n)
}}

// booleanOr yields "true", "false" or one of words.
func booleanOr(words ...string) kind[string] {
	return kind[string]{name: "bool", words: words, parse: func(n *node) (string, error) {
		if value, err := boolean.parse(n); err == nil {
			return strconv.FormatBool(value), nil
		}
		if word := strings.ToLower(n.text); slices.Contains(words, word) {
			return word, nil
		}
		return "", errExpected(either(append([]string{"true", "false"}, words...)), n)
	}}
}

// booleanOrAuto takes auto for true.
var booleanOrAuto = kind[bool]{name: "bool", words: []string{"auto"}, parse: func(n *node) (bool, error) {
	word, err := booleanOr("auto").parse(n)
	return err == nil && word != "false", err
}}

// numberWhere accepts the finite numbers that are valid, which want describes.
func numberWhere(want string, valid func(float64) bool) kind[float64] {
	return kind[float64]{name: "number", parse: func(n *node) (float64, error) {
		if value, ok := n.number(); ok && valid(value) {
			return value, nil
		}
		return 0, errExpected(want, n)
	}}
}

var (
	nonNegative     = numberWhere("a number of 0 or more", func(x float64) bool { return x >= 0 })
	ratio           = numberWhere("a number from 0 to 1", func(x float64) bool { return x >= 0 && x <= 1 })
	belowOne        = numberWhere("a number of 0 or more and below 1", func(x float64) bool { return x >= 0 && x < 1 })
	countOrFraction = numberWhere("a count, or a fraction between 0 and 1",
		func(x float64) bool { return x >= 0 && (x < 1 || isWhole(x)) })
)

// clipNorm reads every negative number as 0, since all of them switch clipping off.
var clipNorm = kind[float64]{name: "number", parse: func(n *node) (float64, error) {
	value, err := numberWhere("a number", func(float64) bool { return true }).parse(n)
	return max(0, value), err
}}

func positiveUpTo(most int) kind[float64] {
	return numberWhere(fmt.Sprintf("a number above 0 and at most %d", most),
		func(x float64) bool { return x > 0 && x <= float64(most) })
}

func isWhole(x float64) bool { return x == math.Trunc(x) && math.Abs(x) <= maxExact }

// integer accepts any spelling of a whole number, such as 2e8 or 4.0.
func integer(least, most int) kind[int] {
	return kind[int]{name: "integer", parse: func(n *node) (int, error) {
		value, ok := n.number()
		switch {
		case ok && value > float64(most):
			return 0, errExpected(fmt.Sprintf("at most %d", most), n)
		case !ok || !isWhole(value) || value < float64(least):
			return 0, errExpected(fmt.Sprintf("a whole number of %d or more", least), n)
		}
		return int(value), nil
	}}
}

// A spelling lists the words that mean value, separated by white space, the usual one first.
type spelling[V any] struct {
	value V
	words string
}

// choice accepts the given spellings in any case. The words of lacking are valid elsewhere, so they are refused as
// unsupported rather than as misspelt.
func choice[V any](spellings []spelling[V], lacking string) kind[V] {
	var usual, all []string
	for _, s := range spellings {
		words := strings.Fields(s.words)
		usual, all = append(usual, words[0]), append(all, words...)
	}
	return kind[V]{name: textType, words: all, parse: func(n *node) (none V, err error) {
		word := strings.TrimSpace(n.text)
		matches := func(other string) bool { return strings.EqualFold(other, word) }
		for _, s := range spellings {
			if slices.ContainsFunc(strings.Fields(s.words), matches) {
				return s.value, nil
			}
		}
		if slices.ContainsFunc(strings.Fields(lacking), matches) {
			return none, fmt.Errorf("this version does not support %s; use %s", word, either(usual))
		}
		return none, fmt.Errorf("%w%s", errExpected(either(usual), n), suggest.Hint(word, all))
	}}
}

// oneOf is a choice among values that spell themselves.
func oneOf[V ~string](values ...V) kind[V] {
	spellings := make([]spelling[V], len(values))
	for i, value := range values {
		spellings[i] = spelling[V]{value, string(value)}
	}
	return choice(spellings, "")
}

// either joins words as "a, b or c".
func either(words []string) string {
	last := len(words) - 1
	if last == 0 {
		return words[0]
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}

// jsonObject accepts a map of anything that JSON can hold. A null in it stays, to clear a field.
var jsonObject = kind[map[string]any]{name: "map", parse: func(n *node) (map[string]any, error) {
	if n.shape != mapping {
		return nil, errExpected("a map", n)
	}
	value, err := jsonValue(n)
	fields, _ := value.(map[string]any) // nil after an error
	return fields, err
}}

func jsonValue(n *node) (_ any, err error) {
	switch n.shape {
	case mapping:
		fields := make(map[string]any, len(n.entries))
		for _, e := range n.entries {
			fields[e.name], err = jsonValue(e.value)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", printable(e.name), err)
			}
		}
		return fields, nil
	case list:
		items := make([]any, len(n.items))
		for i, item := range n.items {
			items[i], err = jsonValue(item)
			if err != nil {
				return nil, err
			}
		}
		return items, nil
	case scalar:
		return jsonScalar(n)
	}
	return nil, nil
}

// A jsonNumber is written to JSON as it is spelt.
type jsonNumber string

func (n jsonNumber) MarshalJSON() ([]byte, error) { return []byte(n), nil }

// GoString tells 1 from "1" in the token cache's key, which is made with %#v.
func (n jsonNumber) GoString() string { return string(n) }

func jsonScalar(n *node) (any, error) {
	if n.quoted {
		return n.text, nil
	}
	if value, ok := n.boolean(); ok {
		return value, nil
	}
	value, ok := n.number()
	switch word := strings.ToLower(strings.TrimLeft(n.text, "+-")); {
	case word == ".nan" || word == ".inf":
		return nil, errors.New("a number must be finite")
	case !ok:
		return n.text, nil
	case !isWhole(value):
		return jsonNumber(strconv.FormatFloat(value, 'g', -1, 64)), nil
	case strings.Contains(word, "."):
		// Python tells 1.0 from 1 when it loads the saved config.json.
		return jsonNumber(strconv.FormatFloat(value, 'f', 1, 64)), nil
	}
	return jsonNumber(strconv.Itoa(int(value))), nil
}
