package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// A decoder turns tokens into text, step by step. A step may reuse the slice that it is given.
type decoder []func(tokens []string) []string

func newDecoder(parts []*component) (decoder, error) {
	var d decoder
	for _, c := range parts {
		switch c.Type {
		case "ByteLevel":
			d = append(d, func(tokens []string) []string { return []string{decodeByteLevel(tokens)} })
		case "ByteFallback":
			d = append(d, decodeFallbackBytes)
		case "Fuse":
			d = append(d, func(tokens []string) []string { return []string{strings.Join(tokens, "")} })
		case "Metaspace":
			scheme, err := c.prependScheme()
			if err != nil {
				return nil, err
			}
			d = append(d, eachToken(func(i int, token string) string {
				if i == 0 && scheme != "never" {
					return strings.ReplaceAll(token, c.Replacement, "")
				}
				return strings.ReplaceAll(token, c.Replacement, " ")
			}))
		case "Replace":
			old, err := c.replaced()
			if err != nil {
				return nil, err
			}
			d = append(d, eachToken(func(_ int, token string) string { return strings.ReplaceAll(token, old, c.Content) }))
		case "Strip":
			d = append(d, eachToken(func(_ int, token string) string {
				return strip(strip(token, c.Content, c.Start, strings.TrimPrefix), c.Content, c.Stop, strings.TrimSuffix)
			}))
		default:
			return nil, unsupported("decoder", c.Type,
				"ByteLevel, ByteFallback, Fuse, Metaspace, Replace, Strip and Sequence")
		}
	}
	return d, nil
}

func (d decoder) decode(tokens []string) string {
	if len(d) == 0 {
		return strings.Join(tokens, " ")
	}
	for _, step := range d {
		tokens = step(tokens)
	}
	return strings.Join(tokens, "")
}

func eachToken(change func(i int, token string) string) func([]string) []string {
	return func(tokens []string) []string {
		for i, token := range tokens {
			tokens[i] = change(i, token)
		}
		return tokens
	}
}

// strip cuts up to n copies of char from one end of token.
func strip(token, char string, n int, trim func(s, affix string) string) string {
	for range min(n, len(token)) {
		token = trim(token, char)
	}
	return token
}

// decodeFallbackBytes joins each run of tokens like <0x41>. If a run is not UTF-8, its every byte becomes U+FFFD.
func decodeFallbackBytes(tokens []string) []string {
	out := tokens[:0]
	var run []byte
	flush := func() {
		if !utf8.Valid(run) {
			for range run {
				out = append(out, string(utf8.RuneError))
			}
		} else if len(run) > 0 {
			out = append(out, string(run))
		}
		run = run[:0]
	}
	for _, token := range tokens {
		if b, isByte := fallbackByte(token); isByte {
			run = append(run, b)
			continue
		}
		flush()
		out = append(out, token)
	}
	flush()
	return out
}
