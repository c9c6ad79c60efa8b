package tokenizer

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/dlclark/regexp2/v2"
)

// A pattern comes from a downloaded file, so both it and the work of one match are bounded.
const (
	maxPatternBytes   = 16 << 10
	maxBacktrackSlots = 1 << 24
	matchTimeout      = 5 * time.Second
)

// compilePattern compiles a pattern written for Oniguruma, which the tokenizers library uses. The two engines agree on
// \s, \d, \p{..}, look-around and one-to-one case folding. Syntax that they read differently is refused.
func compilePattern(pattern string) (*regexp2.Regexp, error) {
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("a Split pattern is longer than the limit of %d bytes", maxPatternBytes)
	}
	if syntax := foreignSyntax(pattern); syntax != "" {
		return nil, fmt.Errorf("%s in the Split pattern %.60q is not supported", syntax, pattern)
	}
	// In Oniguruma, ^ and $ always match at lines.
	re, err := regexp2.Compile(pattern, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(maxBacktrackSlots))
	if err != nil {
		return nil, fmt.Errorf("the Split pattern %.60q is not valid: %.120s", pattern, err.Error())
	}
	re.MatchTimeout = matchTimeout
	return re, nil
}

// patternToken matches an escape, a group's options, a counted repeat and a + after it, &&, or any one character.
var patternToken = regexp.MustCompile(`(?s)\\[pPx]\{[^}]*\}|\\.|\(\?[a-zA-Z-]+|\{\d*,?\d*\}\+?|&&|.`)

// foreignSyntax returns the first construct of pattern that the two engines read differently, or "".
func foreignSyntax(pattern string) string {
	inClass := false
	for _, token := range patternToken.FindAllString(pattern, -1) {
		var foreign bool
		switch {
		case token[0] == '\\': // They disagree on what a word character is, and on \h.
			foreign = len(token) == 2 && strings.Contains("wWbBhH", token[1:])
		case inClass: // Only Oniguruma has nested, POSIX and intersected classes.
			foreign, inClass = token == "[" || token == "&&", token != "]"
		case token == "[":
			inClass = true
		case token[0] == '(': // Of the options, only i means the same.
			foreign = strings.Trim(token, "(?i-") != ""
		case token[0] == '{': // In Oniguruma, {,n} is a repeat and {n,m}+ is not possessive.
			foreign = strings.HasPrefix(token, "{,") || strings.HasSuffix(token, "+")
		}
		if foreign {
			return token
		}
	}
	return ""
}

// forPatterns returns r as patterns must see it. Oniguruma's tables are those of Unicode 16, so a character added
// since belongs to no category.
func forPatterns(r rune) rune {
	const unassigned = 0x378
	if r >= rune(newInUnicode17.R16[0].Lo) && unicode.Is(newInUnicode17, r) {
		return unassigned
	}
	return r
}

// newInUnicode17 lists the characters that Go's tables have and Oniguruma's lack.
var newInUnicode17 = &unicode.RangeTable{
	R16: []unicode.Range16{
		{Lo: 0x088f, Hi: 0x088f, Stride: 1}, {Lo: 0x0c5c, Hi: 0x0c5c, Stride: 1}, {Lo: 0x0cdc, Hi: 0x0cdc, Stride: 1},
		{Lo: 0x1acf, Hi: 0x1add, Stride: 1}, {Lo: 0x1ae0, Hi: 0x1aeb, Stride: 1}, {Lo: 0x20c1, Hi: 0x20c1, Stride: 1},
		{Lo: 0x2b96, Hi: 0x2b96, Stride: 1}, {Lo: 0xa7ce, Hi: 0xa7cf, Stride: 1}, {Lo: 0xa7d2, Hi: 0xa7d2, Stride: 1},
		{Lo: 0xa7d4, Hi: 0xa7d4, Stride: 1}, {Lo: 0xa7f1, Hi: 0xa7f1, Stride: 1}, {Lo: 0xfbc3, Hi: 0xfbd2, Stride: 1},
		{Lo: 0xfd90, Hi: 0xfd91, Stride: 1}, {Lo: 0xfdc8, Hi: 0xfdce, Stride: 1},
	},
	R32: []unicode.Range32{
		{Lo: 0x10940, Hi: 0x10959, Stride: 1}, {Lo: 0x10ec5, Hi: 0x10ec7, Stride: 1},
		{Lo: 0x10ed0, Hi: 0x10ed8, Stride: 1}, {Lo: 0x10efa, Hi: 0x10efb, Stride: 1},
		{Lo: 0x11b60, Hi: 0x11b67, Stride: 1}, {Lo: 0x11db0, Hi: 0x11ddb, Stride: 1},
		{Lo: 0x11de0, Hi: 0x11de9, Stride: 1}, {Lo: 0x16ea0, Hi: 0x16eb8, Stride: 1},
		{Lo: 0x16ebb, Hi: 0x16ed3, Stride: 1}, {Lo: 0x16ff2, Hi: 0x16ff6, Stride: 1},
		{Lo: 0x187f8, Hi: 0x187ff, Stride: 1}, {Lo: 0x18d09, Hi: 0x18d1e, Stride: 1},
		{Lo: 0x18d80, Hi: 0x18df2, Stride: 1}, {Lo: 0x1ccfa, Hi: 0x1ccfc, Stride: 1},
		{Lo: 0x1ceba, Hi: 0x1ced0, Stride: 1}, {Lo: 0x1cee0, Hi: 0x1cef0, Stride: 1},
		{Lo: 0x1e6c0, Hi: 0x1e6de, Stride: 1}, {Lo: 0x1e6e0, Hi: 0x1e6f5, Stride: 1},
		{Lo: 0x1e6fe, Hi: 0x1e6ff, Stride: 1}, {Lo: 0x1f6d8, Hi: 0x1f6d8, Stride: 1},
		{Lo: 0x1f777, Hi: 0x1f77a, Stride: 1}, {Lo: 0x1f8d0, Hi: 0x1f8d8, Stride: 1},
		{Lo: 0x1fa54, Hi: 0x1fa57, Stride: 1}, {Lo: 0x1fa8a, Hi: 0x1fa8a, Stride: 1},
		{Lo: 0x1fa8e, Hi: 0x1fa8e, Stride: 1}, {Lo: 0x1fac8, Hi: 0x1fac8, Stride: 1},
		{Lo: 0x1facd, Hi: 0x1facd, Stride: 1}, {Lo: 0x1faea, Hi: 0x1faea, Stride: 1},
		{Lo: 0x1faef, Hi: 0x1faef, Stride: 1}, {Lo: 0x1fbfa, Hi: 0x1fbfa, Stride: 1},
		{Lo: 0x2b73a, Hi: 0x2b73f, Stride: 1}, {Lo: 0x2cea2, Hi: 0x2cead, Stride: 1},
		{Lo: 0x323b0, Hi: 0x33479, Stride: 1},
	},
}
