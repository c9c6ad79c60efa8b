package assemble

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"
	"unicode"

	"github.com/shoal/shoal/internal/format/pyjson"
	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

// forceEnds makes transformers stop at the endings that are text, by a sequence_bias that has a stop token follow each
// of their spellings. Its stop_strings would not do: generate and pipeline fail on them unless they get a tokenizer.
func (s Stops) forceEnds(generation pyjson.Object) {
	const field = "sequence_bias"
	if len(s.Tokens) == 0 {
		return
	}
	end := slices.Max(s.Tokens) // any would do, but transformers 4 refuses the id 0 here
	entries := pyjson.Get[[][2]jsontext.Value](generation, field)
	for _, text := range s.Texts {
		for _, spelling := range s.spellings[text] {
			ids, _ := json.Marshal(append(slices.Clip(spelling), end)) // numbers always encode
			entries = slices.DeleteFunc(entries, func(entry [2]jsontext.Value) bool {
				return entry[0].Compact() == nil && bytes.Equal(entry[0], ids)
			})
			entries = append(entries, [2]jsontext.Value{ids, jsontext.Value(certainty)})
		}
	}
	if len(entries) > 0 {
		generation.Set(field, entries)
	}
}

// certainty is a bias that no logit outweighs, written so that Python reads it as a float.
const certainty = "10000.0"

// maxLeads bounds the ways in which an answer's last characters can share a token with its ending.
const maxLeads = 256

// spellings returns the runs of tokens that can hold an ending, whose first and last characters may merge with their
// neighbours. It returns none if a prompt can end with it too, since the answer would then be stopped before it began.
func spellings(t *tokenizer.Tokenizer, templates []*chat.Encoder, ending string) (runs [][]int32) {
	trails := []string{""}
	for _, template := range templates {
		if endsPrompt(template, ending) {
			return nil
		}
		trail := trailOf(template, ending)
		space := strings.TrimSuffix(trail, strings.TrimLeftFunc(trail, unicode.IsSpace))
		trails = append(trails, trail, space)
	}
	for _, lead := range leadsOf(t, ending) {
		for _, trail := range trails {
			ids, ends, err := t.Locate(lead + ending + trail)
			if err != nil {
				continue
			}
			first, _ := slices.BinarySearch(ends, len(lead)+1)
			last, _ := slices.BinarySearch(ends, len(lead)+len(ending))
			if last < len(ids) && !slices.Contains(ids[first:last+1], 0) { // transformers 4 refuses that id
				runs = append(runs, ids[first:last+1])
			}
		}
	}
	slices.SortFunc(runs, slices.Compare)
	return slices.CompactFunc(runs, slices.Equal)
}

// leadsOf returns the ends of answers that make a difference to how an ending is spelt: a word, a space, and the start
// of each token that runs on into the ending. Tokens with low ids are the most common, and come first.
func leadsOf(t *tokenizer.Tokenizer, ending string) []string {
	const word = "word"
	leads := []string{word, word + " ", word + "\n", word + "."}
	for id := range int32(t.Size()) {
		text := t.Decode([]int32{id}, false)
		for shared := 1; shared <= min(len(ending), len(text)-1); shared++ {
			if lead, ok := strings.CutSuffix(text, ending[:shared]); ok {
				leads = append(leads, word+lead, word+" "+lead)
			}
		}
		if len(leads) >= maxLeads {
			break
		}
	}
	return leads
}

// The contents of the messages with which a template is tried.
const questionMark, answerMark = "shoalQuestionMark", "shoalAnswerMark"

// endsPrompt reports whether transformers may give the model a prompt that ends with the ending.
func endsPrompt(template *chat.Encoder, ending string) bool {
	prompt, _ := template.Prompt([]chat.Message{{Role: "user", Content: questionMark}})
	_, tail, _ := strings.Cut(prompt, questionMark)
	if !strings.Contains(template.Template(), "add_generation_prompt") {
		return strings.Contains(tail, ending) // Prompt has added the answer's header, which transformers will not
	}
	return strings.HasSuffix(strings.TrimSpace(tail), ending)
}

// trailOf returns what a template writes between an answer's ending and the next question.
func trailOf(template *chat.Encoder, ending string) string {
	text, _ := template.Prompt([]chat.Message{
		{Role: "user", Content: "?"}, {Role: "assistant", Content: answerMark}, {Role: "user", Content: questionMark},
	})
	_, text, _ = strings.Cut(text, answerMark)
	text, _, _ = strings.Cut(text, questionMark)
	_, trail, _ := strings.Cut(text, ending)
	return trail
}
