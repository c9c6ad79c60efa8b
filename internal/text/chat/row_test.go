package chat

import (
	"slices"
	"strings"
	"testing"
)

// full is a template that is easy to read, and has a place for everything.
const full = `{% for tool in tools or [] %}+{{ tool.function.name }};{% endfor %}
	{%- for m in messages %}{{ m.role[0] }}:{% if m.thinking %}({{ m.thinking }}){% endif %}{{ m.content }}
	{%- for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}<|end|>
	{%- endfor %}{{ 'a:' if add_generation_prompt }}`

const (
	question = `{"role":"user","content":"q"}`
	answer   = `{"role":"assistant","content":"b"}`
	sumCall  = `{"type":"function","function":{"name":"sum","arguments":{"n":2}}}`
)

// asked returns a row with a question and the messages that follow it.
func asked(messages ...string) string {
	return `{"messages":[` + question + "," + strings.Join(messages, ",") + `]}`
}

// beside returns a row with more columns.
func beside(row, columns string) string { return "{" + columns + "," + row[1:] }

// wantShown checks what some rows come to. A want that starts with "error: " need only be part of the error.
func wantShown(t *testing.T, options Options, rows map[string]string) {
	t.Helper()
	e := mustNew(t, "testdata", options)
	for row, want := range rows {
		got := show(e, row)
		if part, fails := strings.CutPrefix(want, "error: "); fails && strings.HasPrefix(got, "error: ") {
			if strings.Contains(got, part) {
				continue
			}
		}
		if got != want {
			t.Errorf("%s:\n got %q\nwant %q", row, got, want)
		}
	}
}

func TestReasoningReachesThePlaceThatTheTemplateReads(t *testing.T) {
	forms := []string{
		`"content":"b","reasoning_content":"r"`, `"content":"b","reasoning":"r"`, `"content":"b","thinking":"r"`,
		`"content":"b","reasoning":"r","reasoning_content":"r"`, `"content":"b","thinking":"<think>\nr\n</think>"`,
		`"content":"<think>\nr\n</think>\n\nb"`, `"content":"<think>\nr\n</think>\n\nb","reasoning_content":""`,
		`"content":[{"type":"thinking","thinking":"r"},{"type":"text","text":"b"}]`,
		`"content":[{"type":"reasoning","value":"r"},{"type":"text","value":"b"}]`,
		`"content":"b","reasoningContent":"r"`, `"content":"b","reasoning_details":[{"type":"reasoning.text","text":"r"}]`,
		`"parts":[{"text":"r","thought":true},{"text":"b"}]`,
	}
	const inParts = `{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}
		{{- p.text if p.type == 'text' else '[' ~ p.thinking ~ ']' }}{% endfor %}{% endif %}<|end|>{% endfor %}`
	for want, options := range map[string]Options{
		"(r)b<|end|>":                         {Jinja: full},
		"[r]b<|end|>":                         {Jinja: inParts},
		"<think>\nr\n</think>\n\nb<|end|>":    {Jinja: brief},
		"<think>\nr\n</think>\n\nb<|im_end|>": {ChatTemplate: "qwen3"},
	} {
		e := mustNew(t, "testdata", options)
		for _, form := range forms {
			if got := show(e, asked(`{"role":"assistant",`+form+`}`)); !slices.Equal(trainedRuns(got), []string{want}) {
				t.Errorf("%s: got %q, want %q trained", form, got, want)
			}
		}
	}
}

func TestEveryFormOfACall(t *testing.T) {
	const call, thought = `u:q<|end|>a:«sum{"n": 2}<|end|>»`, `u:q<|end|>a:«(r)sum{"n": 2}<|end|>»`
	const json = `{\"name\":\"sum\",\"arguments\":{\"n\":2}}`
	spelt := func(text string) string { return asked(`{"from":"function_call","value":"` + text + `"}`) }
	calling := func(fields string) string { return asked(`{"role":"assistant",` + fields + `}`) }
	wantShown(t, Options{Jinja: full}, map[string]string{
		beside(asked(`{"role":"assistant","content":null,"function_call":{"name":"sum","arguments":"{\"n\":2}"}}`,
			`{"role":"function","name":"sum","content":"4"}`), `"functions":[{"name":"sum"}]`): "+sum;" + call + "t:4<|end|>",
		calling(`"tool_calls":[{"name":"sum","parameters":{"n":2}}]`):                    call,
		calling(`"tool_calls":"[` + json + `]"`):                                         call,
		calling(`"tool_calls":[{"name":"sum","arguments":"\"{\\\"n\\\":2}\""}]`):         call,
		calling(`"content":[{"type":"tool_call","value":"` + json + `"}]`):               call,
		calling(`"content":[{"type":"tool_use","id":"1","name":"sum","input":{"n":2}}]`): call,
		calling(`"content":"b","function_call":{"name":null,"arguments":null}`):          "u:q<|end|>a:«b<|end|>»",
		calling(`"content":null,"refusal":"No."`):                                        "u:q<|end|>a:«No.<|end|>»",
		spelt(`<think>\nr\n</think>\n` + json):                                           thought,
		spelt(`<think>r</think><tool_call>\n` + json + `\n</tool_call>`):                 thought,
		spelt(`Wait. ` + json):               `u:q<|end|>a:«Wait.sum{"n": 2}<|end|>»`,
		spelt(`[` + json + `,` + json + `]`): `u:q<|end|>a:«sum{"n": 2}sum{"n": 2}<|end|>»`,
		spelt(json + ` and more`):            "error: the function_call is not valid JSON",
		beside(asked(answer), `"tools":["{\"name\":\"sum\"}"],"functions":[{"name":"sum"}]`): "+sum;u:q<|end|>a:«b<|end|>»",
	})
}

func TestArgumentsAreShownAsJSON(t *testing.T) {
	calling := func(arguments string) string {
		return asked(`{"role":"assistant","tool_calls":[{"function":{"name":"sum","arguments":` + arguments + `}}]}`)
	}
	for how, fromText := range map[string]string{
		"'' + c.function.arguments": `{"on":true}`, "c.function.arguments": `{"on":true}`,
		"c.function.arguments | tojson": `{"on": true}`,
	} {
		wantShown(t, Options{Jinja: strings.Replace(full, "c.function.arguments | tojson", how, 1)}, map[string]string{
			calling(`{"on":true}`):     `u:q<|end|>a:«sum{"on": true}<|end|>»`,
			calling(`"{\"on\":true}"`): `u:q<|end|>a:«sum` + fromText + `<|end|>»`,
		})
	}
}

func TestRoles(t *testing.T) {
	by := func(role string) string { return asked(`{"role":"` + role + `","content":"b"}`) }
	const trained = "u:q<|end|>a:«b<|end|>»"
	wantShown(t, Options{Jinja: full}, map[string]string{
		by(" Assistant"): trained, by("GPT"): trained, by("model"): trained, by("bot"): trained,
		by("Human"): "u:q<|end|>u:b<|end|>", by("developer"): "u:q<|end|>s:b<|end|>", by("Tool Result"): "u:q<|end|>t:b<|end|>",
		by("assistnat"): `error: message 2: its role "assistnat" is unknown; did you mean assistant?`,
		by("critic"):    `error: its role "critic" is unknown; map it`,
	})
	wantShown(t, Options{Jinja: full, RolesToTrain: []string{"critic"}},
		map[string]string{by("critic"): "u:q<|end|>c:«b<|end|>»"})
	wantShown(t, Options{Jinja: full, Roles: map[string][]string{assistant: {"critic"}}},
		map[string]string{by("Critic "): trained})
	wantShown(t, Options{Jinja: full + "{{ '' in ['critic', 'developer'] or '' }}"},
		map[string]string{by("critic"): "u:q<|end|>c:b<|end|>", by("developer"): "u:q<|end|>d:b<|end|>"})
}

func TestFlagsAndParts(t *testing.T) {
	saying := func(fields string) string { return asked(`{"role":"assistant",` + fields + `}`) }
	const masked, trained = "u:q<|end|>a:b<|end|>", "u:q<|end|>a:«b<|end|>»"
	wantShown(t, Options{Jinja: full}, map[string]string{
		saying(`"content":[{"type":"text","value":"b"}],"loss_weight":0.0`):  masked,
		saying(`"content":[{"type":"output_text","text":"b"}],"loss":true`):  trained,
		saying(`"content":"b","loss":false`):                                 masked,
		saying(`"content":"b","loss_weight":0.3`):                            `error: "loss_weight" is 0.3`,
		saying(`"content":[{"type":"text","text":"b","train":false}]`):       "error: part 1: it is to be trained differently",
		saying(`"content":[{"type":"citation","text":"b"}]`):                 `error: the type "citation"`,
		saying(`"content":"b","images":["a.png"]`):                           "error: leave_out: [media]",
		saying(`"content":"b","name":"helper","comment":"good"`):             trained,
		saying(`"content":"","language":"English","created_at":"yesterday"`): "u:q<|end|>a:«<|end|>»",
		saying(`"content":null,"reply":"b"`):                                 `error: message 2: its "reply" is read by neither`,
		saying(`"content":"b","toolCalls":[` + sumCall + `]`):                `u:q<|end|>a:«bsum{"n": 2}<|end|>»`,
		saying(`"content":"b","tool_use":[` + sumCall + `]`):                 `error: its "tool_use" is read by neither`,
		saying(`"content":"b","masked":true`):                                masked,
		saying(`"content":"b","masked":false`):                               trained,
		saying(`"content":"b","loss_mask":0`):                                masked,
		saying(`"content":"b","mask":1`):                                     "error: set message_field_training: mask",
		saying(`"content":"b","context":"A passage."`):                       `error: its "context" is read by neither`,
		saying(`"content":"b","context":"b"`):                                trained,
		saying(`"content":"b","rationale":"It is short."`):                   `error: its "rationale" is read by neither`,
		saying(`"content":[{"text":"b","image":"a.png"}]`):                   "error: leave_out: [media]",
		saying(`"content":[{"text":"b","image":null,"type":null}]`):          trained,
		saying(`"content":"","system_fingerprint":"fp_1"`):                   "u:q<|end|>a:«<|end|>»",
		saying(`"content":"End with </think> here."`):                        "u:q<|end|>a:«End with </think> here.<|end|>»",
		saying(`"content":"r</think>b"`):                                     "u:q<|end|>a:«(r)b<|end|>»",
	})
	// A field that the template shows is part of the answer.
	wantShown(t, Options{Jinja: strings.Replace(brief, "<|end|>", "{{ '[%s]' % m.action if m.action }}<|end|>", 1)},
		map[string]string{saying(`"content":null,"action":"go"`): "u:q<|end|>a:«[go]<|end|>»"})
}

func TestPromptAndCompletion(t *testing.T) {
	const joined = "u:q<|end|>a:«b<|end|>»"
	lists := `{"prompt":[` + question + `],"completion":[` + answer + `]}`
	wantShown(t, Options{Jinja: full}, map[string]string{
		lists: joined, `{"prompt":"q","completion":"b"}`: joined, `{"prompt":[` + question + `],"completion":"b"}`: joined,
		`{"prompt":"[1]","completion":"[2]"}`: "u:[1]<|end|>a:«[2]<|end|>»",
		`{"prompt":[` + question + "," + answer + "," + question + `],"completion":[` + answer + `]}`: "u:q<|end|>a:b<|end|>" +
			joined,
		beside(asked(answer), `"prompt":"Write a chat.","completion":"A chat."`): joined,
		`{"prompt":"q","response":"b"}`:                                          `error: has a "prompt" but no "completion"`,
		`{"prompt":"q","completion":[1]}`:                                        `error: message 1 of "completion"`,
	})
	for _, column := range []string{"prompt", "completion"} {
		wantShown(t, Options{Jinja: full, FieldMessages: column}, map[string]string{lists: joined})
	}
	wantShown(t, Options{Jinja: full, FieldMessages: "chosen"}, map[string]string{
		`{"prompt":"q","chosen":"b","rejected":"c"}`:                joined,
		`{"prompt":"q","chosen":[` + question + "," + answer + `]}`: joined,
	})
}

func TestOtherColumns(t *testing.T) {
	const plain = "u:q<|end|>a:«b<|end|>»"
	row, instructed := asked(answer), `{"messages":[{"role":"system","content":"s"},`+question+","+answer+`]}`
	wantShown(t, Options{Jinja: full}, map[string]string{
		beside(row, `"id":7,"source":"web","score":0.5,"images":[],"audio":null,"context":"q"`): plain,
		beside(row, `"system_prompt":"s"`):                             "s:s<|end|>" + plain,
		beside(row, `"systemInstruction":{"parts":[{"text":"s"}]}`):    "s:s<|end|>" + plain,
		beside(talk("s\n\nq", "b"), `"system":"s"`):                    "u:s\n\nq<|end|>a:«b<|end|>»",
		beside(row, `"simhash":18446744073709551615`):                  plain,
		beside(instructed, `"system":"s"`):                             "s:s<|end|>" + plain,
		beside(instructed, `"system":"other"`):                         "error: ignore_columns: [system]",
		beside(row, `"documents":[{"title":"t","text":"long"}]`):       "error: leaves out the row's documents",
		beside(row, `"chat_template_kwargs":{"xml_tools":["<f/>"]}`):   `error: does not read "xml_tools"`,
		beside(row, `"chat_template_kwargs":{"enable_thinking":true}`): plain,
	})
	wantShown(t, Options{Jinja: "{{ tone }}{{ documents[0].text if documents }};" + full, Kwargs: map[string]any{"tone": "A"}},
		map[string]string{
			beside(row, `"documents":[{"title":"t","text":"long"}]`): "Along;" + plain,
			beside(row, `"chat_template_kwargs":"{\"tone\":\"B\"}"`): "B;" + plain,
			beside(row, `"chat_template_kwargs":{"tone":null}`):      "A;" + plain,
		})
}

func TestNamesThatNameNothing(t *testing.T) {
	options := Options{Jinja: full, PropertyMappings: map[string]string{"reasoning": "scratchpad"}}
	thinking := asked(`{"role":"assistant","content":"b","scratchpad":"r"}`)
	wantShown(t, options, map[string]string{
		thinking: "u:q<|end|>a:«(r)b<|end|>»",
		strings.Replace(thinking, "scratchpad", "scratch_pad", 1): "error: did you mean scratch_pad?",
	})
	e := mustNew(t, "testdata", options)
	without, _ := e.Encode([]byte(asked(answer)))
	with, _ := e.Encode([]byte(thinking))
	if err := options.CheckNamed(without.Named); err == nil || !strings.Contains(err.Error(), `"scratchpad"`) {
		t.Errorf("no row has the field: got %v", err)
	}
	if err := (Options{RolesToTrain: []string{"gpt", "critik"}}).CheckNamed(0); err == nil ||
		!strings.Contains(err.Error(), `"critik"`) {
		t.Errorf("no row has the role: got %v", err)
	}
	if err := options.CheckNamed(without.Named | with.Named); err != nil {
		t.Errorf("one row has the field: got %v", err)
	}
}
