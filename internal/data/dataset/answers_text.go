package dataset

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

func (f AnswerFormat) withFormats() AnswerFormat {
	f.PromptFormat = cmp.Or(f.PromptFormat, "{prompt}")
	f.ChosenFormat = cmp.Or(f.ChosenFormat, "{chosen}")
	f.RejectedFormat = cmp.Or(f.RejectedFormat, "{rejected}")
	f.CompletionFormat = cmp.Or(f.CompletionFormat, "{completion}")
	return f
}

func (f AnswerFormat) check() error {
	check := func(key, text, needed string, others ...string) error {
		if err := checkPlaceholders(key, text, append(others, needed)...); err != nil {
			return err
		}
		if !slices.Contains(braces.FindAllString(text, -1), needed) {
			return fmt.Errorf("%s has no %s, so that column would be lost; add it", key, needed)
		}
		return nil
	}
	f = f.withFormats()
	return cmp.Or(
		check("prompt_format", f.PromptFormat, "{prompt}", "{system}"),
		check("chosen_format", f.ChosenFormat, "{chosen}"),
		check("rejected_format", f.RejectedFormat, "{rejected}"),
		check("completion_format", f.CompletionFormat, "{completion}"))
}

func (f AnswerFormat) prompt(system, question string) string {
	return fill(f.withFormats().PromptFormat, map[string]string{"{system}": system, "{prompt}": question})
}

// addPlainAnswers tokenises a prompt and each of its answers as one text that ends with EOS, as TRL does.
func (c *converter) addPlainAnswers(t Tokenizer, l layout) error {
	e, err := newEncoder(t)
	if err != nil {
		return err
	}
	prompt, texts, err := c.readPlainAnswers(l)
	if err != nil {
		return err
	}
	c.mask, err = e.appendWhole(c.mask, prompt)
	if err := cmp.Or(err, c.askText(t, prompt, strings.TrimPrefix(texts[0], prompt))); err != nil {
		return err
	}
	documents := make([]document, len(texts))
	for i, text := range texts {
		ids, err := e.appendEnded(nil, text)
		if err != nil {
			return err
		}
		documents[i] = document{ids, slices.Clone(ids)}
		maskPrompt(documents[i], c.mask)
	}
	return c.addAnswers(documents)
}

// readPlainAnswers returns a record's prompt, and a text for each answer that starts with it.
func (c *converter) readPlainAnswers(l layout) (prompt string, texts []string, _ error) {
	f := c.source.Answers.withFormats()
	formats := []string{f.ChosenFormat, f.RejectedFormat}
	if len(l.answers) == 1 {
		formats = []string{f.CompletionFormat}
	}
	if l.prompt == "" && (c.source.Answers.PromptFormat != "" || len(l.answers) == 1) {
		return "", nil, c.missing(promptColumn, "give each row a prompt, or name its column in type: {field_prompt: COLUMN}")
	}
	systemColumn := c.source.Custom.withDefaults().FieldSystem
	question, err1 := c.plainText(l.prompt)
	system, err2 := c.plainText(systemColumn)
	if err := cmp.Or(err1, err2); err != nil {
		return "", nil, err
	}
	prompt = f.prompt(cmp.Or(system, c.source.Custom.SystemPrompt), question)
	for i, name := range l.answers {
		answer, err := c.plainText(name)
		if err != nil {
			return "", nil, err
		}
		if strings.TrimSpace(answer) == "" {
			return "", nil, errEmpty(name)
		}
		texts = append(texts, prompt+fill(formats[i], map[string]string{"{chosen}": answer, "{rejected}": answer, "{completion}": answer}))
	}
	if !isBlank(c.find(systemColumn)) && !strings.Contains(texts[0], strings.TrimSpace(system)) {
		return "", nil, fmt.Errorf("column %.40q would be lost; put {system} in the prompt_format of a type that is a map, "+
			"set type: chat_template.default, or %s", systemColumn, leaveOut(systemColumn))
	}
	if l.prompt == "" {
		prompt = impliedPrompt(texts[0], texts[1])
	}
	read := append([]string{l.prompt, systemColumn}, l.answers...)
	return prompt, texts, c.checkUnread(besideExchange, reading{read, holding(texts...), question})
}

// plainText returns the text in a column, whose name may be empty.
func (r *record) plainText(name string) (string, error) {
	if name == "" {
		return "", nil
	}
	text, err := r.text(name)
	if err != nil {
		return "", fmt.Errorf("%w; for messages, set type: chat_template.default", err)
	}
	return text, nil
}

// impliedPrompt returns the start that two texts share. As in TRL, it leaves each some answer, and the space before that.
func impliedPrompt(a, b string) string {
	n := 0
	for n < min(len(a), len(b))-1 && a[n] == b[n] {
		n++
	}
	for n > 0 && !utf8.RuneStart(a[n]) {
		n--
	}
	return strings.TrimSuffix(a[:n], " ")
}
