package dataset

import (
	"strings"
	"testing"
)

const (
	asking   = `{"role": "user", "content": "Why?"}`
	talking  = `"messages": [` + asking + `, {"role": "assistant", "content": "So"}]`
	unasked  = `"messages": [{"role": "assistant", "content": "So"}]`
	unending = `"messages": [` + asking + `, {"role": "assistant", "content": "So"}, ` + asking + `]`
)

func TestColumnsBesideAConversationAreNotLost(t *testing.T) {
	for _, c := range []struct{ messages, name, value string }{
		{talking, "history", `[["hello", "hi"]]`},
		{talking, "chatHistory", `"[[\"hello\", \"hi\"]]"`},
		{talking, "reasoning", `"下雨了"`},
		{talking, "Complex_CoT", `"Clouds came."`},
		{talking, "options", `["So", "Not so"]`},
		{talking, "instructions", `"Be brief."`},
		{talking, "Images", `["a.png"]`},
		{talking, "image", `{}`},
		{talking, "image_url", `"a.png"`},
		{talking, "conversations", `[{"from": "gpt", "value": "No"}]`},
		{talking, "completion", `[{"role": "assistant", "content": "No"}]`},
		{talking, "label", `false`},
		{talking, "kto_tag", `false`},
		{unasked, "question", `"Why?"`},
		{unending, "response", `"Because"`},
		{unending, "chosen", `{"from": "gpt", "value": "Because"}`},
	} {
		spec, _ := chatSpec(t, `{`+c.messages+`, "`+c.name+`": `+c.value+`}`)
		expectError(t, spec, "ignore_columns: ["+c.name+"]")
		spec.Sources[0].IgnoreColumns = []string{c.name}
		mustLoad(t, spec)
	}
	spec, _ := chatSpec(t, `{`+talking+`, "tools": [{"name": "gauge"}]}`)
	spec.Sources[0].Chat.FieldTools = "tolls"
	expectError(t, spec, `field_tools is "tolls", which the row lacks`)
}

func TestHarmlessColumnsBesideAConversation(t *testing.T) {
	spec, _ := chatSpec(t, `{`+talking+`}`)
	want := mustLoad(t, spec).Train.Digest()
	spec, _ = chatSpec(t, `{`+talking+`, "id": 7, "prompt": "Write a chat.", "problem": "Why, then?", "answer": "4", "label": true,
		"images": [], "audio": null, "video": 0, "context": "Why?", "reasoning": "off", "thinking": "disabled", "chat": "casual",
		"conversations": [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": [{"type": "text", "text": "So"}]}],
		"rejected": [{"role": "assistant", "content": "No"}]}`)
	if mustLoad(t, spec).Train.Digest() != want {
		t.Error("the columns changed the row")
	}
}

func TestLeaveOutCoversAColumnOfItsKind(t *testing.T) {
	spec, _ := chatSpec(t, `{`+talking+`, "images": ["a.png"], "reasoning": "Clouds came."}`)
	spec.Sources[0].Chat.LeaveOut = []string{"media", "reasoning"}
	got := mustLoad(t, spec).Accounts[0].String()
	if !strings.HasSuffix(got, `left out column "images" (1 row); left out column "reasoning" (1 row)`) {
		t.Errorf("got %q", got)
	}
}

func TestAConversationAmongOtherRowsIsNotLost(t *testing.T) {
	for kind, columns := range map[string]string{Alpaca: `"instruction": null, "output": null`, Completion: `"text": null`} {
		expectError(t, specOf(t, kind, `{`+columns+`, `+talking+`}`), `column "messages" would be lost`)
	}
	// This conversation was made from the row.
	mustLoad(t, specOf(t, Alpaca, `{"instruction": "Why?", "output": "Because", `+talking+`}`))
}
