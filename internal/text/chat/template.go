package chat

import (
	"encoding/json/v2"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"

	"github.com/shoal/shoal/internal/text/tokenizer"
)

// A template renders conversations as transformers' apply_chat_template does.
type template struct {
	source, origin string
	program        *program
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
	t := &template{origin: s.origin, tokens: namedTokens(tok, config), date: options.day()}
	if len(options.Kwargs) > 0 {
		t.kwargs, err = json.Marshal(options.Kwargs, json.Deterministic(true))
		if err != nil {
			return nil, fmt.Errorf("chat_template_kwargs: %w", err)
		}
	}
	if err := t.compile(s.text); err != nil {
		return nil, err
	}
	text, err := t.render(exchange(newTurn(assistant, marker)))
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
	t.source = text
	return nil
}

func (t *template) render(c conversation) (string, error) { return t.renderWith(c, false) }

func (t *template) renderWith(c conversation, generationPrompt bool) (string, error) {
	variables := maps.Clone(t.tokens)
	variables["documents"], variables[clockName] = jinja.None(), clock(t.date)
	if t.kwargs != nil {
		kwargs, err := parseJSON(t.kwargs)
		if err != nil {
			return "", fmt.Errorf("chat_template_kwargs is %w", err)
		}
		maps.Copy(variables, kwargs.AsDict().Data)
	}
	messages := make([]jinja.Value, len(c.turns))
	for i, turn := range c.turns {
		messages[i] = turn.message
	}
	variables["messages"], variables["add_generation_prompt"] = jinja.NewList(messages), jinja.NewBool(generationPrompt)
	if _, given := variables["tools"]; !given || !c.tools.IsNone() {
		variables["tools"] = c.tools
	}
	text, err := t.program.run(variables)
	if err != nil {
		return "", fmt.Errorf("the chat template stopped: %.300s", err.Error())
	}
	return text, nil
}
