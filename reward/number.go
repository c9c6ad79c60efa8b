package reward

import (
	"math/big"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxNumberBytes and the three digits of an exponent bound the arithmetic that a completion can cause.
const maxNumberBytes = 1000

const decimal = `(?:(?:\d{1,3}(?:,\d{3})+\b|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,3}\b)?`

var (
	// number has a group for the sign, the digits, and the divisor.
	number   = regexp.MustCompile(`(-?)[$€£]?(` + decimal + `)(?:/(` + decimal + `))?`)
	fraction = regexp.MustCompile(`\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}`)
	plain    = strings.NewReplacer("−", "-", "{,}", ",", `\,`, ",", `\!`, "", `\$`, "$")
)

// finalNumber returns the number that a text gives as its result, or nil if there is none.
func finalNumber(text string) *big.Rat {
	text = fraction.ReplaceAllString(plain.Replace(text), "$1/$2")
	if _, box, boxed := strings.CutLast(text, `\boxed{`); boxed {
		return lastNumber(box[:closingBrace(box)])
	}
	// A heading in Markdown starts with the same mark, so the number must follow it at once, and not number a heading.
	if _, rest, marked := strings.CutLast(text, "####"); marked {
		line, _, _ := strings.Cut(strings.TrimSpace(rest), "\n")
		if at := number.FindStringIndex(line); at != nil && at[0] == 0 && !strings.HasPrefix(line[at[1]:], ". ") {
			return lastNumber(line[:at[1]])
		}
	}
	return lastNumber(text)
}

// closingBrace returns where the brace before the text is closed, or the text's length.
func closingBrace(text string) int {
	depth := 1
	for i, r := range text {
		switch r {
		case '{':
			depth++
		case '}':
			depth--
		}
		if depth == 0 {
			return i
		}
	}
	return len(text)
}

func lastNumber(text string) *big.Rat {
	all := number.FindAllStringSubmatchIndex(text, -1)
	if all == nil {
		return nil
	}
	at := all[len(all)-1]
	before, _ := utf8.DecodeLastRuneInString(text[:at[0]])
	joined := unicode.IsLetter(before) || unicode.IsDigit(before) || before == ')'
	digits := text[at[4]:at[5]]
	if joined || before == '.' {
		digits = strings.TrimPrefix(digits, ".") // it ends a sentence
	}
	value := parseDecimal(digits)
	if value != nil && at[6] >= 0 {
		divisor := parseDecimal(text[at[6]:at[7]])
		if divisor == nil || divisor.Sign() == 0 {
			return nil
		}
		value.Quo(value, divisor)
	}
	if value != nil && at[3] > at[2] && !joined { // the dash of 3-5 is no sign
		value.Neg(value)
	}
	return value
}

func parseDecimal(digits string) *big.Rat {
	if len(digits) > maxNumberBytes {
		return nil
	}
	value, _ := new(big.Rat).SetString(strings.ReplaceAll(digits, ",", "")) // nil if it fails
	return value
}
