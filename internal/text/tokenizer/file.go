package tokenizer

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
)

// Limits on a tokenizer.json, far above those in use.
const (
	maxFileBytes   = 128 << 20
	maxTokens      = 1 << 22
	maxSteps       = 64 // components in one stage of the pipeline
	maxGrowth      = 64 // how many times one stage may lengthen a text
	maxTemplateIDs = 64
)

// file is tokenizer.json. Its truncation and padding are left out, because transformers overrides them on every call.
type file struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *component   `json:"normalizer"`
	PreTokenizer  *component   `json:"pre_tokenizer"`
	Model         modelFile    `json:"model"`
	PostProcessor *component   `json:"post_processor"`
	Decoder       *component   `json:"decoder"`
}

// A component is a normalizer, pre-tokenizer, post-processor or decoder. Its type says which fields apply.
type component struct {
	Type string `json:"type"`

	// Sequence
	Normalizers   []*component `json:"normalizers"`
	PreTokenizers []*component `json:"pretokenizers"`
	Processors    []*component `json:"processors"`
	Decoders      []*component `json:"decoders"`

	// ByteLevel, and Metaspace in older files
	AddPrefixSpace *bool `json:"add_prefix_space"`
	UseRegex       *bool `json:"use_regex"`

	// Digits
	IndividualDigits bool `json:"individual_digits"`

	// Split
	Pattern  struct{ Regex, String *string } `json:"pattern"`
	Behavior string                          `json:"behavior"`
	Invert   bool                            `json:"invert"`

	// Prepend, Replace (with Pattern) and Strip
	Prepend string `json:"prepend"`
	Content string `json:"content"`
	Start   int    `json:"start"`
	Stop    int    `json:"stop"`

	// Metaspace
	Replacement   string `json:"replacement"`
	PrependScheme string `json:"prepend_scheme"`
	Split         *bool  `json:"split"`

	// TemplateProcessing
	Single []struct {
		SpecialToken, Sequence *struct {
			ID string `json:"id"`
		}
	} `json:"single"`
	SpecialTokens map[string]struct {
		IDs []int32 `json:"ids"`
	} `json:"special_tokens"`
}

// appendSteps appends c to dst, with every Sequence replaced by its members.
func (c *component) appendSteps(dst []*component) []*component {
	if c == nil {
		return dst
	}
	if c.Type != "Sequence" {
		return append(dst, c)
	}
	for _, member := range slices.Concat(c.Normalizers, c.PreTokenizers, c.Processors, c.Decoders) {
		dst = member.appendSteps(dst)
	}
	return dst
}

// replaced returns the text that a Replace looks for.
func (c *component) replaced() (string, error) {
	if c.Pattern.String == nil || *c.Pattern.String == "" {
		return "", errors.New("a Replace is supported only with a String pattern that is not empty")
	}
	return *c.Pattern.String, nil
}

// build makes a stage of the pipeline from its steps.
func build[T any](stage *T, c *component, newStage func([]*component) (T, error)) (err error) {
	steps := c.appendSteps(nil)
	if len(steps) > maxSteps {
		return fmt.Errorf("a Sequence has %d members, more than the limit of %d", len(steps), maxSteps)
	}
	growth := 1
	for _, step := range steps {
		growth *= max(len(step.Content)+len(step.Replacement), 1)
		if growth > maxGrowth || len(step.Prepend) > maxGrowth {
			return fmt.Errorf("%.40s may lengthen a text more than the limit of %d times", step.Type, maxGrowth)
		}
	}
	*stage, err = newStage(steps)
	return err
}

// newTokenizer builds all of a tokenizer but its added and named tokens.
func newTokenizer(f *file) (*Tokenizer, error) {
	model, err := newBPE(&f.Model)
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{model: model, special: map[int32]bool{}, normalized: map[int32]string{}}
	t.steps = f.PreTokenizer.appendSteps(f.Normalizer.appendSteps(nil))
	t.tokens, err = listByID(model.vocab)
	if err != nil {
		return nil, err
	}
	return t, cmp.Or(
		build(&t.normalizer, f.Normalizer, newNormalizer),
		build(&t.preTokenizer, f.PreTokenizer, newPreTokenizer),
		build(&t.template, f.PostProcessor, newTemplate),
		build(&t.decoder, f.Decoder, newDecoder),
	)
}

func listByID(vocab map[string]int32) ([]string, error) {
	size := 0
	for token, id := range vocab {
		if id < 0 || id >= maxTokens {
			return nil, fmt.Errorf("token %.40q has id %d, outside 0 to %d", token, id, maxTokens-1)
		}
		size = max(size, int(id)+1)
	}
	tokens := make([]string, size)
	for token, id := range vocab {
		if tokens[id] != "" {
			return nil, fmt.Errorf("two tokens have id %d", id)
		}
		tokens[id] = token
	}
	return tokens, nil
}

// A template is the special tokens that the post-processor puts around a text.
type template struct{ before, after []int32 }

func newTemplate(parts []*component) (template, error) {
	var t template
	for _, c := range parts {
		switch c.Type {
		case "ByteLevel": // It changes only offsets.
		case "TemplateProcessing":
			if err := t.wrap(c); err != nil {
				return t, fmt.Errorf("TemplateProcessing %w", err)
			}
		default:
			return t, unsupported("post_processor", c.Type, "ByteLevel, TemplateProcessing and Sequence")
		}
	}
	return t, nil
}

// wrap puts c's template for a single text around t.
func (t *template) wrap(c *component) error {
	var before []int32
	texts := 0
	for _, piece := range c.Single {
		if piece.SpecialToken == nil {
			texts++
			continue
		}
		token, ok := c.SpecialTokens[piece.SpecialToken.ID]
		switch {
		case !ok:
			return fmt.Errorf("uses %.40q, which is not among its special_tokens", piece.SpecialToken.ID)
		case len(before)+len(t.before)+len(t.after)+len(token.IDs) > maxTemplateIDs:
			return fmt.Errorf("adds more than the limit of %d tokens", maxTemplateIDs)
		case texts == 0:
			before = append(before, token.IDs...)
		default:
			t.after = append(t.after, token.IDs...)
		}
	}
	if texts != 1 {
		return errors.New("must use the text exactly once")
	}
	t.before = append(before, t.before...)
	return nil
}

func unsupported(kind, name, supported string) error {
	return fmt.Errorf("%s %.40q is not supported, only %s", kind, name, supported)
}

// unmarshal lets the last of two equal names win, as the libraries that write these files do.
func unmarshal(text []byte, v any) error {
	return json.Unmarshal(text, v, jsontext.AllowDuplicateNames(true))
}
