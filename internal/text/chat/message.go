package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// flagKeys are those with which a message, or a part of one, says whether it is trained.
var flagKeys = []string{
	"weight", "loss_weight", "loss", "loss_mask", "step_loss_mask", "train", "training", "trainable", maskedKey,
}

// maskedKey is torchtune's flag, which is true for a message that is not trained.
const maskedKey = "masked"

func (r *reader) roleKey(message jinja.Value) string {
	if key := r.PropertyMappings["role"]; key != "" {
		return key
	}
	return firstFilled(message, "role", "from")
}

func (r *reader) contentKey(message jinja.Value) string {
	if key := r.PropertyMappings["content"]; key != "" {
		return key
	}
	return firstFilled(message, "content", "value", "parts")
}

// readMessage fills in a turn of a conversation.
func (r *reader) readMessage(c *conversation, t *turn, message jinja.Value) (err error) {
	if !message.IsDict() {
		return errors.New("it is not an object with a role and content")
	}
	roleKey, contentKey := r.roleKey(message), r.contentKey(message)
	name := get(message, roleKey)
	if !name.IsString() || isBlank(name.AsString()) {
		return fmt.Errorf("it has no %q; set role in message_property_mappings to one of %.40q", roleKey, fewKeys(message))
	}
	var spellsCalls bool
	t.speaker, spellsCalls, err = r.speaker(name.AsString())
	if err != nil && !r.leaves(otherRoles) {
		return err
	} else if err != nil {
		return nil // With no role, it is of the kind that is left out.
	}
	t.trained, err = r.flag(message, r.trains(t.speaker))
	if err != nil {
		return err
	}
	content := get(message, contentKey)
	if spellsCalls && filled(content) && (r.style.calls || r.leaves(toolCalls)) {
		content, err = t.readSpeltCalls(content)
		if err != nil {
			return fmt.Errorf("the function_call is %w", err)
		}
	}
	if err := r.readContent(c, t, content); err != nil {
		return err
	}
	for _, f := range r.fields(message, roleKey, contentKey) {
		if err := r.readField(c, t, f); err != nil {
			return err
		}
	}
	if r.SplitThinking {
		t.splitThought()
	}
	t.findThought()
	t.findMeantFields()
	switch isRead := func(f field) bool { return f.meant && r.template.mentions(f.key) }; {
	case t.isEmpty() && !message.AsDict().Has(contentKey) && !slices.ContainsFunc(t.fields, isRead):
		return fmt.Errorf("it has no %q; set content in message_property_mappings to one of %.40q",
			contentKey, fewKeys(message))
	case spellsCalls && t.isEmpty():
		return errors.New("the function_call is empty")
	}
	return nil
}

// flag returns whether a message or a part is trained: as it says itself, or else as is usual for it.
func (r *reader) flag(object jinja.Value, usual bool) (trained bool, err error) {
	keys := flagKeys
	if r.FieldTraining != "" && !get(object, r.FieldTraining).IsNone() {
		keys = []string{r.FieldTraining}
	}
	trained, said := true, false
	for _, key := range keys {
		switch flag := get(object, key); {
		case flag.IsNone():
		case flag.Equals(jinja.NewInt(0)) || flag.Equals(jinja.NewInt(1)):
			inverted := key == maskedKey && key != r.FieldTraining
			trained, said = trained && flag.IsTruthy() != inverted, true
		default:
			return false, fmt.Errorf("%q is %.40s, but it says whether the message is trained, "+
				"and must be true, false, 1 or 0", key, flag.String())
		}
	}
	if mask := get(object, "mask"); !said && (mask.IsBool() || mask.IsNumber()) {
		return false, errors.New(`"mask" may mean that it is trained or that it is not; ` +
			`set message_field_training: mask for the first, or rename it "masked" for the second`)
	}
	return said && trained || !said && usual, nil
}

// fields returns all of a message but its role and content, under their mapped names. It leaves out nulls, which tables
// put where a message lacks a key that others have.
func (r *reader) fields(message jinja.Value, roleKey, contentKey string) (fields []field) {
	for _, key := range message.AsDict().Keys {
		value := get(message, key)
		if value.IsNone() || key == roleKey || key == contentKey || key == "role" {
			continue
		}
		targets := r.targets[key]
		if source := r.PropertyMappings[key]; targets == nil && (source == "" || get(message, source).IsNone()) {
			targets = []string{key}
		}
		for _, target := range targets {
			fields = append(fields, field{key: target, value: value})
		}
	}
	return fields
}

// readField reads a field of a message, or else keeps it for the template.
func (r *reader) readField(c *conversation, t *turn, f field) error {
	switch key := squashed(f.key); {
	case key == "toolcalls":
		return t.readCalls(f.value)
	case key == "functioncall" && filled(f.value):
		return t.readOldCall(f.value)
	case key == "refusal" && f.value.IsString() && filled(f.value):
		if !strings.Contains(t.text, f.value.AsString()) {
			t.text, t.parts = paragraphs(t.text, f.value.AsString()), nil
		}
		return nil
	case isMedia(key) && holdsMedia(f.value):
		c.refuse(media, "%s: its %.40q would be lost, as images and audio are not supported", t.place(), f.key)
		return nil
	case MeaningOf(key) == Reasoning:
		text, ok := plainText(f.value)
		text = untagged(text)
		// A rationale may as well be a grader's, so it is not taken for the assistant's own unless the config says so.
		if ok && !isBlank(text) && t.role == assistant && key != "rationale" {
			if isBlank(t.thought.text) {
				t.thought.text = text
			}
			if strings.Contains(t.thought.text, strings.TrimSpace(text)) {
				return nil
			}
		}
		f.meant = len(textsIn(f.value)) > 0
	}
	t.fields = append(t.fields, f)
	return nil
}

// paragraphs joins two texts, of which the first may be blank.
func paragraphs(first, second string) string {
	if isBlank(first) {
		return second
	}
	return first + "\n\n" + second
}

// findMeantFields marks the fields of a turn that hold content, which must then reach the text.
func (t *turn) findMeantFields() {
	if t.thought != (thought{}) { // An empty field would hide the reasoning from some templates.
		t.fields = slices.DeleteFunc(t.fields, func(f field) bool {
			return slices.Contains(reasoningKeys, f.key) && !f.meant
		})
	}
	for i := range t.fields {
		f := &t.fields[i]
		if len(textsIn(f.value)) == 0 {
			continue
		}
		switch key := squashed(f.key); {
		case key == "tools" || key == "functions" || MeaningOf(key) == Background:
			f.meant = !says([]turn{*t}, listOf(listIn(f.value)...))
		case MeaningOf(key) == Tools: // Beside calls, it is a copy of them.
			f.meant = len(t.calls) == 0 || f.key == inlineResults
		case slices.Contains([]string{"content", "text", "value", "message", "parts"}, key):
			f.meant = isBlank(t.text)
		default:
			f.meant = f.meant || t.role == assistant && t.isEmpty() && !isNote(f.key)
		}
	}
}

// inlineResults is the field of an assistant's message in which Gemma's templates look for the results of its calls.
const inlineResults = "tool_responses"
