package chat

import (
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// A Meaning is what the name of a column or a field says that it holds, or a set of those. Ids, sources and scores have
// none.
type Meaning uint16

// The meanings.
const (
	Question Meaning = 1 << iota
	Answer
	Background
	SystemPrompt
	History
	Messages
	Reasoning
	Tools
	Media
	MediaLink
)

var meanings = byName(map[Meaning]string{
	Question:     "instruction question prompt query problem",
	Answer:       "output answer completion response solution chosen",
	Background:   "input instructions context contexts passage passages document documents attachments choices options",
	SystemPrompt: "system system_prompt system_message system_instruction",
	History:      "history chat_history conversation_history",
	Messages:     "messages conversations conversation dialog dialogue chat",
	Reasoning: "reasoning reasoning_content reasoning_details reasoning_trace thinking thinking_blocks think thought " +
		"thoughts cot complex_cot chain_of_thought rationale tool_plan",
	Tools: "tools functions tool_call tool_calls function_call function_calls tool_use tool_responses tool_results",
	Media: "image images img audio audios video videos pixel_values input_image input_audio inline_data",
	MediaLink: "image_url image_urls image_path image_paths image_file image_base64 audio_url audio_path audio_file " +
		"video_url video_path video_file",
})

func byName(names map[Meaning]string) map[string]Meaning {
	meanings := map[string]Meaning{}
	for m, list := range names {
		for name := range strings.FieldsSeq(list) {
			meanings[squashed(name)] = m
		}
	}
	return meanings
}

// MeaningOf returns the meaning of a name, whatever its case and however its words are joined.
func MeaningOf(name string) Meaning { return meanings[squashed(name)] }

// squashed returns a name in lower case, with nothing between its words.
func squashed(name string) string { return strings.ReplaceAll(fold(name), "_", "") }

// isMedia reports whether the name of a field or a type of part is that of a picture or a sound.
func isMedia(name string) bool { return MeaningOf(name)&(Media|MediaLink) != 0 }

// holdsMedia reports whether such a field has any, and is not a count, a flag or an empty list.
func holdsMedia(v jinja.Value) bool {
	return !v.IsNumber() && !v.IsBool() && slices.ContainsFunc(listIn(v), filled)
}

// isNote reports whether a key is one of those that say something about a message, and are not what it says.
func isNote(key string) bool {
	key = fold(key)
	switch key[strings.LastIndex(key, "_")+1:] {
	case "id", "uuid", "identifier", "fingerprint", "hash", "signature", "name", "type", "model", "source", "author",
		"speaker", "language", "lang", "country", "state", "ip", "timestamp", "time", "date", "at", "created", "status",
		"reason", "meta", "metadata", "usage", "label", "labels", "tags", "category", "score", "rating", "channel", "url":
		return true
	}
	return false
}

// TextsIn returns the texts in a JSON value without their outer white space, apart from those that only label others.
func TextsIn(value []byte) []string {
	v, err := parseJSON(value)
	if err != nil { // It is beyond the limits, so it is taken as it is written.
		return []string{string(value)}
	}
	return textsIn(v)
}

func textsIn(v jinja.Value) (texts []string) {
	switch {
	case v.IsString() && !isBlank(v.AsString()):
		return []string{strings.TrimSpace(v.AsString())}
	case v.IsList():
		for _, item := range v.AsList().Items {
			texts = append(texts, textsIn(item)...)
		}
	case v.IsDict():
		for _, key := range v.AsDict().Keys {
			if key == "name" || key != "role" && key != "from" && !isNote(key) {
				texts = append(texts, textsIn(get(v, key))...)
			}
		}
	}
	return texts
}
