package tokenizer

import (
	"cmp"
	"errors"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/rangetable"
)

// A step either splits a text and passes the pieces on, or rewrites it. Neither the text nor a piece is ever empty.
type step struct {
	split func(text string, next sink) error
	rewrite
	firstOnly bool // only the piece that begins the whole text is rewritten
}

// A preTokenizer splits text into words, which BPE never merges across.
type preTokenizer struct {
	steps []step
	// spellWords stands for a final spelling step. The encoder takes it only for words that are not in its cache.
	spellWords bool
}

func newPreTokenizer(parts []*component) (preTokenizer, error) {
	var p preTokenizer
	for _, c := range parts {
		if p.spellWords {
			p.steps, p.spellWords = append(p.steps, step{rewrite: spelling}), false
		}
		var err error
		switch c.Type {
		case "ByteLevel":
			p.addByteLevel(c)
		case "Digits":
			p.steps = append(p.steps, splitDigits(c.IndividualDigits))
		case "Metaspace":
			err = p.addMetaspace(c)
		case "Punctuation":
			err = p.addPunctuation(c)
		case "Split":
			err = p.addSplit(c)
		default:
			err = unsupported("pre_tokenizer", c.Type, "ByteLevel, Digits, Metaspace, Punctuation, Split and Sequence")
		}
		if err != nil {
			return p, err
		}
	}
	return p, nil
}

func (p *preTokenizer) addByteLevel(c *component) {
	if c.AddPrefixSpace != nil && *c.AddPrefixSpace {
		p.steps = append(p.steps, step{rewrite: ensuringPrefix(" ")})
	}
	if c.UseRegex == nil || *c.UseRegex {
		p.steps = append(p.steps, splitBy(gpt2WordLen))
	}
	p.spellWords = true
}

func (p *preTokenizer) addSplit(c *component) error {
	s, err := newSplitter(c)
	if err == nil {
		p.steps = append(p.steps, step{split: s.split})
	}
	return err
}

// addPunctuation splits at Unicode's punctuation, and at ASCII's symbols too.
func (p *preTokenizer) addPunctuation(c *component) error {
	class := []rune("!-/:-@\\[-`{-~\u166d\U000111c9") // The last two were punctuation in Unicode 8, where the library's tables end.
	known := rangetable.Assigned("8.0.0")
	rangetable.Visit(unicode.P, func(r rune) {
		if r > unicode.MaxASCII && unicode.Is(known, r) {
			class = append(class, r)
		}
	})
	split := component{Behavior: cmp.Or(c.Behavior, "Isolated")}
	split.Pattern.Regex = new("[" + string(class) + "]")
	return p.addSplit(&split)
}

// addMetaspace marks spaces, and the start of a text as if a space came before it.
func (p *preTokenizer) addMetaspace(c *component) error {
	scheme, err := c.prependScheme()
	if err != nil {
		return err
	}
	p.steps = append(p.steps, step{rewrite: replacing(" ", c.Replacement)})
	if scheme != "never" {
		p.steps = append(p.steps, step{rewrite: ensuringPrefix(c.Replacement), firstOnly: scheme == "first"})
	}
	if c.Split != nil && !*c.Split {
		return nil
	}
	split := component{Behavior: "MergedWithNext"}
	split.Pattern.String = &c.Replacement
	return p.addSplit(&split)
}

// prependScheme checks a Metaspace and returns when it marks the start of a text: always, first or never.
func (c *component) prependScheme() (string, error) {
	switch scheme := cmp.Or(c.PrependScheme, "always"); {
	case utf8.RuneCountInString(c.Replacement) != 1:
		return "", errors.New("the replacement of a Metaspace must be one character")
	case scheme != "always" && scheme != "first" && scheme != "never":
		return "", unsupported("prepend_scheme", scheme, "always, first and never")
	case c.AddPrefixSpace != nil && !*c.AddPrefixSpace:
		return "never", nil
	default:
		return scheme, nil
	}
}

// splitBy returns the step that cuts text into words, given the length of a text's first word.
func splitBy(wordLen func(text string) int) step {
	return step{split: func(text string, next sink) error {
		for at := 0; at < len(text); {
			n := wordLen(text[at:])
			if err := next(text[at:at+n], at); err != nil {
				return err
			}
			at += n
		}
		return nil
	}}
}

// splitDigits sets digits apart from other text, one by one or in runs.
func splitDigits(individual bool) step {
	return splitBy(func(text string) int {
		first, _ := utf8.DecodeRuneInString(text)
		inDigits := unicode.IsNumber(first)
		for i, r := range text {
			if i > 0 && (unicode.IsNumber(r) != inDigits || inDigits && individual) {
				return i
			}
		}
		return len(text)
	})
}
