package chat

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"

	"github.com/shoal/shoal/internal/text/tokenizer"
)

// A template renders conversations as transformers' apply_chat_template does.
type template struct {
	source, origin string
	program        *program
	words          map[string]int         // those of the source
	tokens         map[string]jinja.Value // bos_token and the like
	kwargs         []byte                 // a JSON object, parsed for each rendering since a template may change it
	date           time.Time
}

func loadTemplate(tok *tokenizer.Tokenizer, dir string, options *Options) (*template, error) {
	config, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	s, err := findSource(dir, config, options)
	if err != nil {
		return nil, err
	}
	t := &template{origin: s.origin, tokens: namedTokens(tok, config), date: Day(options.Date)}
	if len(options.Kwargs) > 0 {
		t.kwargs, err = json.Marshal(options.Kwargs, json.Deterministic(true))
		if err != nil {
			return nil, fmt.Errorf("chat_template_kwargs: %w", err)
		}
	}
	if err := t.compile(s.text); err != nil {
		return nil, err
	}
	text, err := t.render(input{}.then(user, "?").then(assistant, marker))
	if err != nil {
		return nil, fmt.Errorf("%s cannot show a question and its answer: %w", t.origin, err)
	}
	if !strings.Contains(text, marker) {
		return nil, fmt.Errorf("%s does not show the content of an assistant's message", t.origin)
	}
	// BOS goes into the template, not just the ids, so that the saved model is served as it was trained.
	if bos, ok := leadingBOS(tok); ok && !strings.HasPrefix(strings.TrimSpace(text), bos) {
		err = t.compile("{{ bos_token }}" + s.text)
	}
	return t, err
}

// leadingBOS returns the BOS token if the tokenizer begins every input with it.
func leadingBOS(tok *tokenizer.Tokenizer) (string, bool) {
	bos, ok := tok.BOS()
	ids, _, err := tok.AppendInput(nil, "", 1)
	return tok.Token(bos), ok && err == nil && len(ids) > 0 && ids[0] == bos
}

// namedTokens returns the variables that name special tokens. The tokenizer's word is last, since it may be edited.
func namedTokens(tok *tokenizer.Tokenizer, config jinja.Value) map[string]jinja.Value {
	tokens := map[string]jinja.Value{}
	if config.IsDict() {
		for key, value := range config.AsDict().Data {
			if value.IsDict() {
				value = get(value, "content")
			}
			if strings.HasSuffix(key, "_token") && value.IsString() {
				tokens[key] = value
			}
		}
	}
	for key, find := range map[string]func() (int32, bool){
		"bos_token": tok.BOS, "eos_token": tok.EOS, "pad_token": tok.Pad,
	} {
		if id, ok := find(); ok {
			tokens[key] = jinja.NewString(tok.Token(id))
		}
	}
	return tokens
}

func (t *template) compile(text string) (err error) {
	t.program, err = compile(asJinjaReads(text))
	if err != nil {
		return fmt.Errorf("%s is not a valid template: %.200s", t.origin, err.Error())
	}
	t.source, t.words = text, countWords(text)
	return nil
}

// mentions reports whether the template's text has a name in it, as a word of its own.
func (t *template) mentions(name string) bool { return t.words[strings.ToLower(name)] > 0 }

// quotes reports whether the template's text has a name in quotes.
func (t *template) quotes(name string) bool {
	return strings.Contains(t.source, `"`+name+`"`) || strings.Contains(t.source, "'"+name+"'")
}

// An input is a conversation as a template is given it.
type input struct {
	messages, tools, documents []jinja.Value
	variables                  keywords
	prompted                   bool // add_generation_prompt
}

// then returns the input with one more message.
func (in input) then(role, content string) input {
	message := with(objectOf("role", jinja.NewString(role)), "content", jinja.NewString(content))
	in.messages = append(slices.Clip(in.messages), message)
	return in
}

func (t *template) render(in input) (string, error) {
	variables := make(keywords, len(t.tokens)+20) // There is room for the meter's too.
	maps.Copy(variables, t.tokens)
	variables["tools"], variables["documents"], variables[clockName] = jinja.None(), jinja.None(), clock(t.date)
	if t.kwargs != nil {
		kwargs, err := parseJSON(t.kwargs)
		if err != nil {
			return "", fmt.Errorf("chat_template_kwargs is %w", err)
		}
		maps.Copy(variables, kwargs.AsDict().Data)
	}
	maps.Copy(variables, in.variables)
	variables["messages"], variables["add_generation_prompt"] = jinja.NewList(in.messages), jinja.NewBool(in.prompted)
	if len(in.tools) > 0 {
		variables["tools"] = jinja.NewList(in.tools)
	}
	if len(in.documents) > 0 {
		variables["documents"] = jinja.NewList(in.documents)
	}
	text, err := t.program.run(variables)
	if errors.Is(err, errTooLong) {
		return "", fmt.Errorf("the chat template stopped: %w", errTooLong)
	} else if err != nil {
		return "", fmt.Errorf("the chat template stopped: %.300s", err.Error())
	}
	return text, nil
}
