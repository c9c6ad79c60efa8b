package chat

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// readContent reads a message's text, its list of parts, or the value that a tool returned.
func (r *reader) readContent(c *conversation, t *turn, content jinja.Value) error {
	switch {
	case content.IsNone():
		return nil
	case content.IsString():
		t.text = content.AsString()
		return nil
	case t.role == tool && !isPartList(content):
		t.value = content
		return nil
	case content.IsDict() && get(content, "type").IsString():
		content = listOf(content)
	case get(content, "parts").IsList(): // Gemini's system prompt.
		content = get(content, "parts")
	case !content.IsList():
		return errors.New("its content is neither text nor a list of parts; make it a string")
	}
	for i, part := range content.AsList().Items {
		if err := r.readPart(c, t, part); err != nil {
			return fmt.Errorf("part %d: %w", i+1, err)
		}
	}
	t.text = strings.Join(t.parts, "")
	return nil
}

// isPartList tells parts from a list that a tool returned.
func isPartList(v jinja.Value) bool {
	return v.IsList() && v.IsTruthy() && !slices.ContainsFunc(v.AsList().Items, func(part jinja.Value) bool {
		_, isText := partText(part)
		if name := partType(part); name != "" {
			return !isMedia(name) && (!isText || !strings.HasSuffix(name, "text"))
		}
		return !get(part, "text").IsString() || slices.ContainsFunc(part.AsDict().Keys, func(key string) bool {
			return key != "text" && !get(part, key).IsNone()
		})
	})
}

func partType(part jinja.Value) string {
	if name := get(part, "type"); name.IsString() {
		return fold(name.AsString())
	}
	return ""
}

// partText returns the text of a part, which may be under the name of its type.
func partText(part jinja.Value) (string, bool) {
	if !part.IsDict() {
		return plainText(part)
	}
	return plainText(get(part, firstFilled(part, "text", "value", "content", cmp.Or(partType(part), "text"))))
}

// plainText returns a text, or that of a list of parts.
func plainText(v jinja.Value) (string, bool) {
	if v.IsString() {
		return v.AsString(), true
	}
	if !v.IsList() {
		return "", false
	}
	var joined strings.Builder
	for _, part := range v.AsList().Items {
		text, ok := partText(part)
		if !ok {
			return "", false
		}
		joined.WriteString(text)
	}
	return joined.String(), true
}

func (r *reader) readPart(c *conversation, t *turn, part jinja.Value) error {
	if trained, err := r.flag(part, t.trained); err != nil || trained != t.trained {
		return cmp.Or(err, errors.New("it is to be trained differently from its message, which is not supported; "+
			"remove its flag"))
	}
	text, isText := partText(part)
	switch name := cmp.Or(mediaKey(part), partType(part)); {
	case isMedia(name) || name == "file" || name == "input_file" || name == "document":
		c.refuse(media, "%s: its %.40q part would be lost, as images and audio are not supported", t.place(), name)
		if isText && partType(part) == "" {
			t.parts = append(t.parts, text)
		}
	case name == "redacted_thinking": // It is encrypted, and so no text to learn.
	case name == "tool_call" || name == "tool_use" || name == functionCall:
		if err := t.readCallPart(part, text); err != nil {
			return fmt.Errorf("the call is %w", err)
		}
	case isText && (MeaningOf(name) == Reasoning || isTrue(get(part, "thought"))) && t.role == assistant:
		t.thought.text = paragraphs(t.thought.text, untagged(text))
	case isText && slices.Contains([]string{"", "text", "input_text", "output_text", "refusal"}, name):
		t.parts = append(t.parts, text)
	default:
		return fmt.Errorf("it has the type %.40q, which shoal cannot read here; make it a part of type text, reasoning or "+
			"tool_call, with its text under \"text\"", name)
	}
	return nil
}

// mediaKey returns the key under which a part with no type has a picture or a sound, or "".
func mediaKey(part jinja.Value) string {
	if !part.IsDict() || partType(part) != "" {
		return ""
	}
	for _, key := range part.AsDict().Keys {
		if isMedia(key) && holdsMedia(get(part, key)) {
			return key
		}
	}
	return ""
}

func isTrue(v jinja.Value) bool { return v.IsBool() && v.AsBool() }
