package tokenizer

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/dlclark/regexp2/v2"
	"golang.org/x/text/unicode/rangetable"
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
	re, err := regexp2.Compile(translate(pattern), regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(maxBacktrackSlots))
	if err != nil {
		return nil, fmt.Errorf("the Split pattern %.60q is not valid: %.120s", pattern, err.Error())
	}
	re.MatchTimeout = matchTimeout
	return re, nil
}

// wordCharacter is what Oniguruma counts as one.
const wordCharacter = `[\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}²³¹¼-¾Ⓐ-ⓩ🄰-🅉🅐-🅩🅰-🆉]`

// translate spells out each \b, with which Cohere's tokenizers group digits from the right.
func translate(pattern string) string {
	return patternToken.ReplaceAllStringFunc(pattern, func(token string) string {
		if token != `\b` {
			return token
		}
		return fmt.Sprintf(`(?:(?<=%[1]s)(?!%[1]s)|(?<!%[1]s)(?=%[1]s))`, wordCharacter)
	})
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
			foreign = len(token) == 2 && strings.Contains("wWBhH", token[1:]) || token == `\b` && inClass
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

// patternRunes is the characters that Oniguruma's tables know. Go's are newer.
var patternRunes = rangetable.Assigned("16.0.0")

// forPatterns returns r as a pattern must see it: a character that Oniguruma does not know belongs to no category.
func forPatterns(r rune) rune {
	const firstUnassigned = 0x378
	if r < firstUnassigned || unicode.Is(patternRunes, r) {
		return r
	}
	return firstUnassigned
}
