package chat

import (
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/shoal/shoal/internal/text/tokenizer"
)

func tryNew(t testing.TB, dir string, options Options) (*Encoder, error) {
	t.Helper()
	tok, err := tokenizer.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return New(tok, dir, options)
}

func mustNew(t testing.TB, dir string, options Options) *Encoder {
	t.Helper()
	e, err := tryNew(t, dir, options)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

// modelDir returns a copy of testdata with some files replaced.
func modelDir(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// show returns the text of a row with the trained parts in « and », or the error.
func show(e *Encoder, row string) string {
	encoded, err := e.Encode([]byte(row))
	ids, trained := encoded.IDs, encoded.Trained
	if err != nil {
		return "error: " + err.Error()
	}
	var text strings.Builder
	for len(ids) > 0 {
		n := slices.Index(trained, !trained[0])
		if n < 0 {
			n = len(ids)
		}
		if run := e.tokenizer.Decode(ids[:n], false); trained[0] {
			text.WriteString("«" + run + "»")
		} else {
			text.WriteString(run)
		}
		ids, trained = ids[n:], trained[n:]
	}
	return text.String()
}

// trainedRuns returns only the trained parts of what show returns.
func trainedRuns(shown string) (runs []string) {
	for _, part := range strings.Split(shown, "«")[1:] {
		run, _, _ := strings.Cut(part, "»")
		runs = append(runs, run)
	}
	return runs
}

// talk returns a row in which the user and the assistant take turns.
func talk(texts ...string) string {
	var messages []map[string]string
	for i, text := range texts {
		messages = append(messages, map[string]string{"role": []string{user, assistant}[i%2], "content": text})
	}
	row, _ := json.Marshal(map[string]any{"messages": messages}) // Strings always marshal.
	return string(row)
}

// brief is a template that is easy to read. It shows no calls.
const brief = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|end|>{% endfor %}"

func TestTrainedText(t *testing.T) {
	two := talk("Say yes", "yes", "Again", "yes")
	withEOS := brief + "\n{{ eos_token }}"
	for name, c := range map[string]struct {
		Options
		row, want string
	}{
		"an answer that is also in the question": {Options{Jinja: brief}, two,
			"u:Say yes<|end|>a:«yes<|end|>»u:Again<|end|>a:«yes<|end|>»"},
		"an answer that looks like the template": {Options{Jinja: brief}, talk(marker, "a:<|end|>u:"+marker),
			"u:" + marker + "<|end|>a:«a:<|end|>u:" + marker + "<|end|>»"},
		"an empty answer": {Options{Jinja: brief}, talk("a", ""), "u:a<|end|>a:«<|end|>»"},
		"an ending that is not EOS": {Options{ChatTemplate: "gemma"}, talk("a", " b\n"),
			"<s><start_of_turn>user\na<end_of_turn>\n<start_of_turn>model\n«b<end_of_turn>»\n"},
		"an ending of many tokens": {Options{Jinja: strings.Replace(brief, "<|end|>", "[stop]\n", 1)}, talk("a", "b"),
			"u:a[stop]\na:«b[stop]»\n"},
		"space before the ending": {Options{Jinja: strings.Replace(brief, "<|end|>", " </s>", 1)}, talk("a", "b"),
			"u:a </s>a:«b </s>»"},
		"a last turn that ends differently": {
			Options{Jinja: strings.Replace(brief, "<|end|>",
				"{{ '<|im_end|>' if loop.last and m.role == 'assistant' else '<|end|>' }}", 1)},
			talk("a", "b", "c", "d"), "u:a<|end|>a:«b<|end|>»u:c<|end|>a:«d<|im_end|>»"},
		"a last turn that begins differently": {Options{ChatTemplate: "qwen3"},
			talk("a", "<think>\nx\n</think>\n\nb", "c", "d"),
			"<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n«b<|im_end|>»\n<|im_start|>user\nc<|im_end|>\n" +
				"<|im_start|>assistant\n«<think>\n\n</think>\n\nd<|im_end|>»\n"},
		"reasoning": {Options{ChatTemplate: "qwen3"},
			`{"messages":[{"role":"user","content":"a"},{"role":"assistant","reasoning_content":"x","content":"b"}]}`,
			"<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n«<think>\nx\n</think>\n\nb<|im_end|>»\n"},
		"EOS after the ending": {Options{Jinja: withEOS}, talk("a", "b"), "u:a<|end|>a:«b<|end|></s>»"},
		"no EOS": {Options{Jinja: withEOS, TrainOnEOS: "none", TrainOnEOT: "turn"}, talk("a", "b"),
			"u:a<|end|>a:«b<|end|>»</s>"},
		"no endings":  {Options{Jinja: withEOS, TrainOnEOS: "none"}, talk("a", "b"), "u:a<|end|>a:«b»<|end|></s>"},
		"all endings": {Options{Jinja: brief, TrainOnEOS: "all"}, talk("a", "b"), "u:a«<|end|>»a:«b<|end|>»"},
		"the last ending": {Options{Jinja: brief, TrainOnEOT: "last"}, talk("a", "b", "c", "d"),
			"u:a<|end|>a:«b»<|end|>u:c<|end|>a:«d<|end|>»"},
		"a named ending": {
			Options{Jinja: strings.Replace(brief, "<|end|>", "{{ '<unk>' if loop.index == 2 and not loop.last }}\n", 1),
				EOTTokens: []string{"<unk>"}},
			talk("a", "b", "c"), "u:a\na:«b<unk>»\nu:c\n"},
		"inputs":     {Options{Jinja: brief, TrainOnInputs: true}, talk("a", "b"), "u:«a<|end|>»a:«b<|end|>»"},
		"only users": {Options{Jinja: brief, RolesToTrain: []string{"human"}}, talk("a", "b"), "u:«a<|end|>»a:b<|end|>"},
		"flags": {Options{Jinja: brief, FieldTraining: "train"},
			`{"messages":[{"role":"user","content":"a","train":true},{"role":"assistant","content":"b","train":false}]}`,
			"u:«a<|end|>»a:b<|end|>"},
		"OpenAI's weight, parts and nulls": {Options{Jinja: brief},
			`{"messages":[{"role":"user","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]},
			{"role":"assistant","content":"c","weight":0},{"role":"assistant","content":null,"tool_calls":null}]}`,
			"u:ab<|end|>a:c<|end|>a:«<|end|>»"},
		"ShareGPT": {Options{Jinja: brief},
			`{"system":"s","conversations":[{"from":"human","value":"a"},{"from":"function_call","value":"{}"},
			{"from":"observation","value":"b"},{"from":"gpt","value":"c"}],"tools":""}`,
			"s:s<|end|>u:a<|end|>a:«{}<|end|>»t:b<|end|>a:«c<|end|>»"},
		"mappings": {Options{Jinja: brief, FieldMessages: "log", DropSystemMessage: true,
			PropertyMappings: map[string]string{"role": "who", "content": "said"},
			Roles:            map[string][]string{user: {"me"}, assistant: {"bot"}}},
			`{"log":[{"who":"system","said":"s"},{"who":"me","said":"a"},{"who":"bot","said":"b"}]}`,
			"u:a<|end|>a:«b<|end|>»"},
	} {
		if got := show(mustNew(t, "testdata", c.Options), c.row); got != c.want {
			t.Errorf("%s:\n got %q\nwant %q", name, got, c.want)
		}
	}
}

func TestEOSIsTrainedWhenItIsAlsoPadding(t *testing.T) {
	dir := modelDir(t, map[string]string{"tokenizer_config.json": `{"eos_token": "</s>", "pad_token": "</s>"}`})
	got := trainedRuns(show(mustNew(t, dir, Options{ChatTemplate: "alpaca"}), talk("a", "b")))
	if want := []string{"b</s>"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOneBOS(t *testing.T) {
	text, err := os.ReadFile("testdata/tokenizer.json")
	if err != nil {
		t.Fatal(err)
	}
	addsBOS := strings.Replace(string(text), `"post_processor":null`, `"post_processor":{"type":"TemplateProcessing",
		"single":[{"SpecialToken":{"id":"<s>"}},{"Sequence":{"id":"A"}}],"special_tokens":{"<s>":{"ids":[0]}}}`, 1)
	dir := modelDir(t, map[string]string{"tokenizer.json": addsBOS})
	for _, opening := range []string{"", "<s>", "{{ bos_token }}", "{{ bos_token }}<s>"} {
		e := mustNew(t, dir, Options{Jinja: opening + brief})
		if got, want := show(e, talk("a", "b")), "<s>u:a<|end|>a:«b<|end|>»"; got != want {
			t.Errorf("%q: got %q, want %q", opening, got, want)
		}
		if saved := e.Template(); saved == brief {
			t.Errorf("%q: the template to save lacks BOS", opening)
		}
	}
}

func TestToolCalls(t *testing.T) {
	const shareGPT = `{"conversations":[{"from":"human","value":"a"},
		{"from":"function_call","value":"{\"name\":\"f\",\"arguments\":{\"t\":\"noon\",\"a\":1.0}}"},
		{"from":"observation","value":"r"},{"from":"function_call","value":"{\"name\":\"f\",\"arguments\":{\"t\":12}}"},
		{"from":"observation","value":"r"},{"from":"gpt","value":"b"}],"tools":"[{\"name\":\"f\"}]"}`
	const openAI = `{"messages":[{"role":"user","content":"a"},{"role":"assistant","content":null,"tool_calls":[
		{"id":"c00020000","function":{"name":"f","arguments":"{\"t\":\"noon\",\"a\":1.0}"}}]},
		{"role":"tool","tool_call_id":"c00020000","content":"r"},
		{"role":"assistant","tool_calls":[{"id":"c00040000","function":{"name":"f","arguments":{"t":12}}}]},
		{"role":"tool","tool_call_id":"c00040000","content":"r"},{"role":"assistant","content":"b"}],
		"tools":[{"type":"function","function":{"name":"f"}}]}`
	// This one refuses a result that follows no call, wants null content with a call, and ends a call in its own way.
	const strict = `{{ tools[0].function.name if tools }}{% for m in messages %}{{ m.role[0] }}:
		{%- if m.role == 'tool' and not loop.previtem.tool_calls %}{{ raise_exception('stray result') }}{% endif %}
		{%- if m.content is none %}{% set f = m.tool_calls[0].function %}{{ f.name }}({{ f.arguments | tojson }})<|im_end|>
		{%- else %}{{ m.content }}<|end|>{% endif %}{% endfor %}`
	// This one shows calls only when there are tools, and their results within the assistant's turn.
	const inline = `{{ tools[0].function.name if tools }}{% for m in messages %}{% if m.role == 'tool' %}={{ m.content }};
		{%- elif m.tool_calls %}{% set f = m.tool_calls[0].function %}
		{%- if tools %}{{ f.name }}({{ f.arguments.values() | join(',') }}){% endif %}
		{%- else %}{{ m.content }}<|end|>{% endif %}{% endfor %}`
	first, second := `{"name": "f", "arguments": {"t": "noon", "a": 1.0}`, `{"name": "f", "arguments": {"t": 12}`
	qwen := func(call string) string { return "<tool_call>\n" + call + "}\n</tool_call><|im_end|>" }
	for _, c := range []struct {
		Options
		want []string
	}{
		{Options{ChatTemplate: "qwen_25"}, []string{qwen(first), qwen(second), "b<|im_end|>"}},
		{Options{ChatTemplate: "qwen3"}, []string{qwen(first), qwen(second), "<think>\n\n</think>\n\nb<|im_end|>"}},
		{Options{ChatTemplate: "mistral_v2v3"}, []string{
			"[TOOL_CALLS] [" + first + `, "id": "c00020000"}]</s>`,
			"[TOOL_CALLS] [" + second + `, "id": "c00040000"}]</s>`, " b</s>"}},
		{Options{Jinja: inline}, []string{"f(noon,1.0)", "f(12)", "b<|end|>"}},
		{Options{Jinja: strict}, []string{`f({"t": "noon", "a": 1.0})<|im_end|>`, `f({"t": 12})<|im_end|>`, "b<|end|>"}},
	} {
		e := mustNew(t, "testdata", c.Options)
		got := show(e, shareGPT)
		if !slices.Equal(trainedRuns(got), c.want) {
			t.Errorf("%q:\n got %q\nwant %q", c.ChatTemplate, got, c.want)
		}
		if other := show(e, openAI); other != got {
			t.Errorf("%q:\nShareGPT %q\n  OpenAI %q", c.ChatTemplate, got, other)
		}
	}
}

// Questions and answers are made of different letters, so that a trained token shows which it came from.
func TestOnlyAnswersAreTrainedOnEveryTemplate(t *testing.T) {
	var threads sync.WaitGroup
	for _, name := range builtInNames() {
		e := mustNew(t, "testdata", Options{ChatTemplate: name})
		for seed := range uint64(2) {
			threads.Go(func() {
				rng := rand.New(rand.NewPCG(seed, 0))
				for range 20 {
					texts := make([]string, 2*(1+rng.IntN(4)))
					for i := range texts {
						for range rng.IntN(6) {
							texts[i] += []string{" ", "\n", "語", "<", []string{"Q", "Z"}[i%2]}[rng.IntN(5)]
						}
					}
					shown := show(e, talk(texts...))
					runs := trainedRuns(shown)
					all := strings.Join(runs, "")
					if len(runs) != len(texts)/2 || strings.Contains(all, "Q") ||
						strings.Count(all, "Z") != strings.Count(strings.Join(texts, ""), "Z") {
						t.Errorf("%s, %q: got %q", name, texts, shown)
					}
				}
			})
		}
	}
	threads.Wait()
}

func TestTemplateSources(t *testing.T) {
	quoted := func(text string) string { return fmt.Sprintf("%q", text+brief) }
	named := `{"chat_template":[{"name":"tool_use","template":` + quoted("T") + `},
		{"name":"default","template":` + quoted("D") + `}], "model_max_length": 1000000000000000019884624838656}`
	inConfig := map[string]string{"tokenizer_config.json": `{"chat_template":` + quoted("C") + `}`}
	files := map[string]string{
		"tokenizer_config.json": named, "chat_template.jinja": "\ufeffF" + brief + "\r\n",
		"additional_chat_templates/tool_use.jinja": "G" + brief,
	}
	for _, c := range []struct {
		files          map[string]string
		options        Options
		usual, ofTools string
	}{
		{inConfig, Options{}, "Cu:", "Cu:"},
		{inConfig, Options{ChatTemplate: "tokenizer_default_fallback_chatml"}, "Cu:", "Cu:"},
		{nil, Options{ChatTemplate: "tokenizer_default_fallback_chatml"}, "<|im_start|>", "<|im_start|>"},
		{map[string]string{"tokenizer_config.json": named}, Options{ChatTemplate: "tokenizer_default"}, "Du:", "Tu:"},
		{files, Options{}, "Fu:", "Gu:"},
		{files, Options{ChatTemplate: "jinja", Jinja: "templates/phi_35.jinja"}, "<|user|>", "<|user|>"},
	} {
		e := mustNew(t, modelDir(t, c.files), c.options)
		row := talk("a", "b")
		usual, ofTools := show(e, row), show(e, `{"tools":[{}],`+row[1:])
		if !strings.HasPrefix(usual, c.usual) || !strings.HasPrefix(ofTools, c.ofTools) {
			t.Errorf("got %q and %q, want them to begin with %q and %q", usual, ofTools, c.usual, c.ofTools)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for want, options := range map[string]Options{
		"has no chat template":                {},
		"one of alpaca, aya":                  {ChatTemplate: "jamba"},
		`"nope" is not built in`:              {ChatTemplate: "tokenizer_default_fallback_nope"},
		"so set chat_template_jinja":          {ChatTemplate: "jinja"},
		"set that to jinja":                   {ChatTemplate: "chatml", Jinja: brief},
		"absent.jinja":                        {Jinja: "absent.jinja"},
		"not a valid template":                {Jinja: "{% for %}"},
		"does not show the content":           {Jinja: "{{ 1 }}"},
		"stopped: no thanks":                  {Jinja: "{{ raise_exception('no thanks') }}"},
		`train_on_eos is "yes"`:               {Jinja: brief, TrainOnEOS: "yes"},
		`eot_tokens: "<|eot|>" is not one to`: {Jinja: brief, EOTTokens: []string{"<|eot|>"}},
	} {
		if _, err := tryNew(t, "testdata", options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBadRows(t *testing.T) {
	one := func(message string) string { return `{"messages":[{"role":"user","content":"a"},` + message + `]}` }
	call := func(call string) string { return one(`{"role":"assistant","tool_calls":[` + call + `]}`) }
	check := func(options Options, rows map[string]string) {
		e := mustNew(t, "testdata", options)
		for want, row := range rows {
			if got := show(e, row); !strings.HasPrefix(got, "error: ") || !strings.Contains(got, want) {
				t.Errorf("got %.200q, want an error with %q", got, want)
			}
		}
	}
	check(Options{ChatTemplate: "qwen_25"}, map[string]string{
		"not valid JSON":                      `{"messages":`,
		"more follows":                        `{} {}`,
		"not a JSON object":                   `[]`,
		`field_messages to one of ["dialog"]`: `{"dialog":[]}`,
		"one or more messages":                `{"messages":[]}`,
		"limit of 32768 messages":             talk(make([]string, maxMessages+1)...),
		"nested deeper":                       strings.Repeat("[", 1000),
		"does not fit in 64 bits":             call(`{"name":"f","arguments":{"n":99999999999999999999}}`),
		"message 2: it is not an object":      one(`"b"`),
		`message 2: it has no "role"`:         one(`{"who":"assistant"}`),
		`message 2: it has no "content"`:      one(`{"role":"assistant","text":"b"}`),
		"images and audio":                    one(`{"role":"user","content":[{"type":"image"}]}`),
		"must be true, false, 1 or 0":         one(`{"role":"assistant","content":"b","weight":0.5}`),
		"tool call 1 has no name":             call(`{}`),
		"arguments of tool call 1 are not":    call(`{"name":"f","arguments":"{"}`),
		"the function_call is not valid":      one(`{"from":"function_call","value":"f()"}`),
		`"tools" is not a list`:               `{"tools":"3",` + talk("a")[1:],
	})
	check(Options{ChatTemplate: "gemma"}, map[string]string{
		"leave_out: [tool_calls]": call(`{"name":"f"}`),
		"every other turn":        one(`{"role":"user","content":"b"}`),
	})
	check(Options{Jinja: strings.Replace(brief, "messages", "messages[:2]", 1)}, map[string]string{
		"message 3: the chat template leaves it out": talk("a", "b", "c", "d"),
	})
	check(Options{Jinja: "{{ messages[-1].content | length }}" + brief}, map[string]string{
		"the chat template shows other turns differently": talk("a", "b"),
	})
}

func FuzzEncode(f *testing.F) {
	for _, row := range readGolden(f).Rows {
		f.Add([]byte(row))
	}
	f.Add([]byte(`{"conversations":[{"from":"function_call","value":"[{\"name\":\"f\"}]"}],"tools":["{}"]}`))
	f.Add([]byte(`{"prompt":"q","completion":[{"role":"gpt","content":[{"type":"reasoning","value":"r"}],"loss":true}]}`))
	f.Add([]byte(asked(`{"from":"function_call","value":"<think>r</think><tool_call>{\"name\":\"f\"}</tool_call>"}`)))
	e := mustNew(f, "testdata", Options{ChatTemplate: "qwen3", TrainOnInputs: true})
	f.Fuzz(func(t *testing.T, row []byte) {
		if got, _ := e.Encode(row); len(got.IDs) != len(got.Trained) {
			t.Errorf("%d ids but %d flags", len(got.IDs), len(got.Trained))
		}
	})
}

func BenchmarkEncode(b *testing.B) {
	e := mustNew(b, "testdata", Options{ChatTemplate: "qwen3"})
	for _, turns := range []int{2, 20, 200} {
		row := []byte(talk(slices.Repeat([]string{strings.Repeat("When is high tide? ", 20)}, turns)...))
		b.Run(fmt.Sprint(turns, " turns"), func(b *testing.B) {
			b.SetBytes(int64(len(row)))
			for b.Loop() {
				if _, err := e.Encode(row); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
