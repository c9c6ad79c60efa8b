package chat

import (
	"encoding/json/jsontext"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

const (
	tideTools = `"tools": [{"type": "function", "function": {"name": "get_tide", "description": "Tides", "parameters": {
		"type": "object", "properties": {"port": {"type": "string", "description": "Where"},
		"days": {"type": "integer", "description": "How long"}}}}}]`
	tideQuestion = `{"messages": [{"role": "user", "content": "When?"}], ` + tideTools + `}`
)

// calling returns a template that writes each call f in one way, with some text before, between and after them.
func calling(before, call, between, after string) Options {
	return Options{Jinja: `{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}` +
		`{% if m.tool_calls %}` + before + `{% for c in m.tool_calls %}{% set f = c.function %}` + call +
		`{% if not loop.last %}` + between + `{% endif %}{% endfor %}` + after + `{% endif %}<|im_end|>{% endfor %}` +
		`{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}`}
}

const (
	eachArgument = `{% for k, v in f.arguments.items() %}`
	bareValue    = `{{ v if v is string else v | tojson }}`
)

var callStyles = map[string]Options{
	"hermes": {ChatTemplate: "qwen3"}, "mistral": {ChatTemplate: "mistral_v2v3"}, "gemma": {ChatTemplate: "gemma4"},
	"llama": calling("", `{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}`, "", ""),
	"coder": calling("", "<tool_call>\n<function={{ f.name }}>\n"+eachArgument+"<parameter={{ k }}>\n"+bareValue+
		"\n</parameter>\n{% endfor %}</function>\n</tool_call>", "", ""),
	"glm": calling("", "<tool_call>{{ f.name }}"+eachArgument+"<arg_key>{{ k }}</arg_key><arg_value>"+bareValue+
		"</arg_value>{% endfor %}</tool_call>", "", ""),
	"ministral": calling("", "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}", "", ""),
	"deepseek":  calling("<calls>", "<call>function<sep>{{ f.name }}\n```json\n{{ f.arguments | tojson }}\n```</call>", "", "</calls>"),
	"python": calling("[", "{{ f.name }}("+eachArgument+"{{ k }}={{ v | tojson }}{% if not loop.last %}, {% endif %}{% endfor %})",
		", ", "]"),
	"harmony": calling("", " to=functions.{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson }}", "", ""),
	"told":    {Jinja: "Write <tool_call>: {{ tools | tojson }}{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"},
}

var styledEncoders = map[string]*Encoder{}

func styled(t testing.TB, style string) *Encoder {
	if styledEncoders[style] == nil {
		styledEncoders[style] = mustNew(t, "testdata", callStyles[style])
	}
	return styledEncoders[style]
}

func mustAsk(t testing.TB, e *Encoder, how Asking) Query {
	t.Helper()
	q, err := e.Ask([]byte(tideQuestion), how)
	if err != nil || q.Calls == nil {
		t.Fatalf("the calls of %q cannot be read: %v", q.Text, err)
	}
	return q
}

// sift passes a text through a stream in pieces of so many characters.
func sift(c *Calls, text string, size int) (content string, calls []Call) {
	s := c.Stream()
	for piece := range slices.Chunk([]rune(text), size) {
		content += s.Add(string(piece))
	}
	rest, calls := s.End()
	return content + rest, calls
}

func TestCallsAreReadAsTheTemplateWritesThem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	ports := []string{`"Hull"`, `"12"`, `"true"`, `"  a, b=\"c\"\n} é)]\n"`, `""`}
	others := []string{`3`, `-0.5`, `false`, `[1, "x, y"]`, `{"a": {"b": []}}`}
	for _, name := range sortedKeys(callStyles) {
		if name == "told" {
			continue
		}
		e := styled(t, name)
		q := mustAsk(t, e, Asking{})
		for range 12 {
			var want []Call
			var written []string
			for range 1 + random.IntN(3) {
				members := []string{`"days": ` + others[random.IntN(len(others))], `"port": ` + ports[random.IntN(len(ports))]}
				arguments := "{" + strings.Join(members[random.IntN(3):], ", ") + "}"
				want = append(want, Call{"get_tide", arguments})
				written = append(written, `{"id": "abcdefghi", "function": {"name": "get_tide", "arguments": `+arguments+`}}`)
			}
			encoded, err := e.Encode(fmt.Appendf(nil, `{"messages": [{"role": "user", "content": "When?"},
				{"role": "assistant", "tool_calls": [%s]}], %s}`, strings.Join(written, ","), tideTools))
			if err != nil {
				t.Fatal(name, err)
			}
			answer := encoded.text[sharedStart(encoded.text, q.Text):]
			if _, rest, thought := strings.Cut(answer, thinkClose); thought {
				answer = rest
			}
			if length, ended := firstOf(answer, e.endings); ended {
				answer = answer[:length]
			}
			if content, got := sift(q.Calls, answer, 1+random.IntN(9)); content != "" || !slices.Equal(got, want) {
				t.Fatalf("%s: %q gives %q and %q, want %q", name, answer, content, got, want)
			}
		}
	}
}

func TestWhatModelsWriteIsPartedIntoContentAndCalls(t *testing.T) {
	const (
		object = `{"name": "get_tide", "arguments": {"days": 2}}`
		call   = "<tool_call>\n" + object + "\n</tool_call>"
		same   = "all of it"
	)
	for _, c := range []struct {
		style, text, content string
		calls                int
	}{
		{"hermes", "Let me see.\n" + call + "\n", "Let me see.", 1},
		{"hermes", "Use <tool_call> so: " + call + " Done.", "Use <tool_call> so: Done.", 1},
		{"hermes", `<tool_call>{"arguments":"{\"days\": 2}","name":"get_tide"}</tool_call>`, "", 1},
		{"hermes", call + "\n<tool_call>\n{\"name\": \"get_", "\n<tool_call>\n{\"name\": \"get_", 1},
		{"hermes", "a < b, <tool \n", same, 0},
		{"hermes", "<tool_call>\n" + object, same, 0},
		{"hermes", strings.Replace(call, "get_tide", "get_time", 1), same, 0},
		{"hermes", strings.Replace(call, `{"days": 2}`, "[2]", 1), same, 0},
		{"hermes", strings.Replace(call, "2", "1e999", 1), same, 0},
		{"told", call + call, "", 2},
		{"mistral", "[TOOL_CALLS][" + object + "," + object + "]", "", 2},
		{"llama", " " + object, "", 1},
		{"llama", "It is written " + object, same, 0},
		{"llama", `{"name": "Ann", "age": 3}`, same, 0},
		{"coder", "<tool_call><function=get_tide><parameter=days>2</parameter></function></tool_call>", "", 1},
		{"coder", "<tool_call>\n<function=get_tide>\n<parameter=days>\n2\n</function>\n</tool_call>", same, 0},
		{"python", "[get_tide(days = 2)]", "", 1},
		{"python", "[1, 2]", same, 0},
		{"harmony", `commentary to=functions.get_tide <|constrain|>json<|message|>{"days":2}`, "commentary", 1},
	} {
		if c.content == same {
			c.content = c.text
		}
		calls := mustAsk(t, styled(t, c.style), Asking{}).Calls
		want := slices.Repeat([]Call{{"get_tide", `{"days": 2}`}}, c.calls)
		for _, size := range []int{1, 1000} {
			if content, got := sift(calls, c.text, size); content != c.content || !slices.Equal(got, want) {
				t.Errorf("%s: %q gives %q and %q", c.style, c.text, content, got)
			}
		}
	}
}

func TestARequiredCallIsBegunInThePrompt(t *testing.T) {
	for _, c := range []struct{ style, tool, ending, answer string }{
		{"hermes", "", "</think>\n\n<tool_call>\n{\"name\": \"", "get_tide\", \"arguments\": {}}\n</tool_call>"},
		{"mistral", "get_tide", `[/INST][TOOL_CALLS] [{"name": "get_tide", "arguments":`, " {}}]"},
		{"coder", "get_tide", "assistant:<tool_call>\n<function=get_tide>\n", "</function>\n</tool_call>"},
	} {
		q := mustAsk(t, styled(t, c.style), Asking{MustCall: true, Tool: c.tool})
		content, calls := sift(q.Calls, c.answer, 3)
		if !strings.HasSuffix(q.Text, c.ending) || content != "" || !slices.Equal(calls, []Call{{"get_tide", "{}"}}) {
			t.Errorf("%s: after %q come %q and %q", c.style, q.Text, content, calls)
		}
	}
}

func TestAQuestionThatWouldLoseSomethingIsRefused(t *testing.T) {
	e := mustNew(t, "testdata", Options{ChatTemplate: "chatml", LeaveOut: []string{"tools", "media"}})
	for row, want := range map[string]string{
		tideQuestion: `leaves out the row's tools ("get_tide"); leave that out`,
		`{"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}`:                  "would be lost",
		`{"messages": [{"role": "user", "content": "?"}, {"role": "assistant", "tool_calls": [{"name": "f"}]}]}`: "tool_calls",
	} {
		_, err := e.Ask([]byte(row), Asking{})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "train") {
			t.Errorf("%s: got %v, want %q", row, err, want)
		}
	}
	if _, err := e.Ask([]byte(tideQuestion), Asking{AsTrained: true}); err != nil {
		t.Errorf("the data set's leave_out does not apply: %v", err)
	}
}

func TestAFormatThatMisreadsItsOwnCallsIsNotUsed(t *testing.T) {
	twice := calling("", "to={{ f.name }} <call>{{ f | tojson }}</call>", "", "")
	if q, err := mustNew(t, "testdata", twice).Ask([]byte(tideQuestion), Asking{}); err != nil || q.Calls != nil || !q.HasTools {
		t.Errorf("got %+v and %v", q, err)
	}
}

func FuzzCallStream(f *testing.F) {
	var readers []*Calls
	for _, name := range sortedKeys(callStyles) {
		e := styled(f, name)
		for _, probe := range e.probeCallTexts() {
			f.Add(uint8(len(readers)), strings.ReplaceAll(probe.text, nameMark, "get_tide"))
		}
		readers = append(readers, mustAsk(f, e, Asking{}).Calls)
	}
	f.Fuzz(func(t *testing.T, style uint8, text string) {
		reader, text := readers[int(style)%len(readers)], string([]rune(text))
		content, calls := sift(reader, text, len(text)+1)
		if streamed, same := sift(reader, text, 1); streamed != content || !slices.Equal(calls, same) {
			t.Errorf("whole it is %q and %q, but streamed %q and %q", content, calls, streamed, same)
		}
		if len(calls) == 0 && content != text {
			t.Errorf("there is no call, but the content is %q", content)
		}
		for _, c := range calls {
			if v := jsontext.Value(c.Arguments); c.Name != "get_tide" || v.Kind() != '{' || !v.IsValid() {
				t.Errorf("it calls %q", c)
			}
		}
	})
}
