package chat

import (
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ardanlabs/jinja"
)

// Each row is refused by a template that loses something of it, and the error's setting makes it pass.
func TestALossIsRefusedWithItsSetting(t *testing.T) {
	calling := `{"role":"assistant","content":"b","tool_calls":[` + sumCall + `]}`
	content := func(expression string) string { return strings.Replace(full, "m.content", expression, 1) }
	advice := regexp.MustCompile(`leave_out: \[(.*)\]`)
	for _, c := range []struct{ template, row, leftOut, rest string }{
		{brief, beside(asked(answer), `"tools":[{"name":"q"}]`), "tools", ""},
		{content("m.content if m.role != 'system'"), asked(`{"role":"system","content":"q"}`, answer), "system messages", ""},
		{content("raise_exception('no') if m.role == 'tool' else m.content"), asked(`{"role":"tool","content":"b"}`, answer),
			"tool results", ""},
		{content("m.content if m.role != 'critic'"), asked(`{"role":"critic","content":"b"}`, answer),
			"messages of other roles", ""},
		{brief, asked(calling), "tool calls", ""},
		{strings.Replace(full, "{{ c.function.arguments | tojson }}", "2", 1), asked(calling), "tool calls", ""},
		{content("m.content if not m.tool_calls"), asked(calling), "text beside calls", `u:q<|end|>a:«sum{"n": 2}<|end|>»`},
		{strings.Replace(brief, "m.content", "m.content.split('</think>')[-1]", 1),
			asked(`{"role":"assistant","content":"<think>b</think>b"}`), "reasoning", ""},
		{brief, asked(`{"role":"assistant","content":[{"type":"image"},{"type":"text","text":"b"}]}`),
			"images, audio and video", ""},
	} {
		refusal := show(mustNew(t, "testdata", Options{Jinja: c.template}), c.row)
		setting := advice.FindStringSubmatch(refusal)
		if setting == nil {
			t.Errorf("%s: got %q, want an error with a setting", c.leftOut, refusal)
			continue
		}
		e := mustNew(t, "testdata", Options{Jinja: c.template, LeaveOut: strings.Split(setting[1], ", ")})
		want := c.rest
		if want == "" {
			want = "u:q<|end|>a:«b<|end|>»"
		}
		encoded, _ := e.Encode([]byte(c.row))
		if got := show(e, c.row); got != want || !slices.Equal(encoded.LeftOut, []string{c.leftOut}) {
			t.Errorf("%s: got %q without %q, want %q", c.leftOut, got, encoded.LeftOut, want)
		}
	}
	instructed := `{"system":"s",` + asked(answer)[1:]
	noSystem := content("raise_exception('no') if m.role == 'system' else m.content")
	wantShown(t, Options{Jinja: noSystem}, map[string]string{instructed: "error: set drop_system_message: true"})
	wantShown(t, Options{Jinja: noSystem, DropSystemMessage: true}, map[string]string{instructed: "u:q<|end|>a:«b<|end|>»"})
}

func TestWhatATemplateMayDoToContent(t *testing.T) {
	const text = " one \"two\"\n\nthree é /quiet four five six seven eight nine ten eleven twelve\n"
	for expression, harmless := range map[string]bool{
		"m.content | trim": true, "m.content | tojson(ensure_ascii=true)": true, "m.content | upper": true,
		"m.content | trim | capitalize": true, "m.content.replace('\\n\\n', '\\n').replace('/quiet', '')": true,
		"m.content.split('\\n') | join('\\n> ')": true, "m.content.strip() | indent": true,
		"m.content[:70]": false, "m.content.split('\\n\\n')[-1]": false,
		"m.content if not m.content.endswith('twelve\\n')":                            false,
		"m.content.split('\"')[0] ~ (m.content.split('\"')[-1] if '\"' in m.content)": false,
	} {
		e := mustNew(t, "testdata", Options{Jinja: strings.Replace(brief, "m.content", expression, 1)})
		got := show(e, talk(text, "b", "c", text))
		if runs := trainedRuns(got); harmless && (len(runs) != 2 || !strings.Contains(strings.ToLower(runs[1]), "three")) ||
			!harmless && !strings.Contains(got, "message 1: the chat template leaves it out") {
			t.Errorf("%s: got %q", expression, got)
		}
	}
}

func TestEarlierReasoningIsCounted(t *testing.T) {
	e := mustNew(t, "testdata", Options{ChatTemplate: "qwen3"})
	thinking := `{"role":"assistant","content":"b","reasoning":"r"}`
	// The template takes this message for a tool's result, so it keeps the reasoning before it. Marks would hide that.
	result := `{"role":"user","content":"<tool_response>4</tool_response>"}`
	const reasoned = "<think>\nr\n</think>\n\nb<|im_end|>"
	for row, want := range map[string]struct{ leftOut, trained []string }{
		asked(thinking):                     {nil, []string{reasoned}},
		asked(thinking, result, thinking):   {nil, []string{reasoned, reasoned}},
		asked(thinking, question, thinking): {[]string{earlierReasoning}, []string{"b<|im_end|>", reasoned}},
	} {
		got, err := e.Encode([]byte(row))
		if runs := trainedRuns(show(e, row)); !slices.Equal(got.LeftOut, want.leftOut) || !slices.Equal(runs, want.trained) {
			t.Errorf("%s: got %q without %q, %v", row, runs, got.LeftOut, err)
		}
	}
}

func TestLossStartsWhereTheGenerationPromptEnds(t *testing.T) {
	prompting := func(header, prompt string) Options {
		return Options{Jinja: `{% for m in messages %}{{ m.role[0] }}:{{ ` + header + ` if m.role == 'assistant' }}` +
			`{{ m.content }}<|end|>{% endfor %}{{ 'a:' ~ ` + prompt + ` if add_generation_prompt }}`}
	}
	wantShown(t, prompting("'[final]'", "''"), map[string]string{talk("q", "b"): "u:q<|end|>a:«[final]b<|end|>»"})
	wantShown(t, prompting("''", "'<think>'"), map[string]string{
		talk("q", "<think>r</think>b"): "u:q<|end|>a:<think>«r</think>b<|end|>»",
		talk("q", "<table>"):           "u:q<|end|>a:«<table><|end|>»",
	})
	const quick = "('[quick]' if messages[0].content == '/quick' else '')"
	wantShown(t, prompting(quick, quick), map[string]string{talk("q", "b"): "u:q<|end|>a:«b<|end|>»"})
	const header = "<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n"
	wantShown(t, Options{ChatTemplate: "qwen3"}, map[string]string{
		talk("q", "b"): header + "«<think>\n\n</think>\n\nb<|im_end|>»\n",
		beside(talk("q", "b"), `"chat_template_kwargs":{"enable_thinking":false}`): header +
			"<think>\n\n</think>\n\n«b<|im_end|>»\n",
	})
}

func TestFindingTurnsRendersEachMessageAFewTimes(t *testing.T) {
	calling := func(calls int) string {
		return `{"role":"assistant","tool_calls":[` + strings.Repeat(sumCall+",", calls-1) + sumCall + `]}`
	}
	const n, result = 200, `{"role":"tool","content":"4"}`
	thinking := `{"role":"assistant","content":"<think>r</think>b"}`
	for _, name := range []string{"qwen3", "qwen_25", "mistral_v2v3"} {
		source, _ := builtInSource(name)
		e := mustNew(t, "testdata", Options{Jinja: "{{ count(messages | length) if count }}" + source.text})
		rendered := 0
		e.template.tokens["count"] = jinja.NewCallable("count", func(args arguments, _ keywords) (jinja.Value, error) {
			rendered += int(args[0].AsInt())
			return jinja.NewString(""), nil
		})
		for shape, messages := range map[string][]string{
			"plain turns": slices.Repeat([]string{answer, question}, n),
			"reasoning":   slices.Repeat([]string{thinking, question}, n),
			"calls":       slices.Repeat([]string{calling(1), result}, n),
			"results":     append([]string{calling(n)}, slices.Repeat([]string{result}, n)...),
		} {
			rendered = 0
			_, err := e.Encode([]byte(asked(append(messages, answer)...)))
			if err != nil || rendered > 8*len(messages) {
				t.Errorf("%s, %s: %d messages were rendered for %d: %v", name, shape, rendered, len(messages), err)
			}
		}
	}
}

// lossy is a template that skips the piece that the variable lose names, and puts open and shut around what is trained.
const lossy = `{% macro say(name, text) %}{{ FILTER if name != lose }}{% endmacro %}
{%- for tool in tools or [] %}[tool {{ say('tool %d' % loop.index0, tool.function.name) }}]{% endfor %}
{%- for m in messages %}{% set at = loop.index0 %}{% set trained = m.role == 'assistant' and m.weight != 0 %}
	{{- '<|im_start|>' ~ m.role ~ '\n' ~ (open if trained) }}
	{%- if m.reasoning %}[why {{ say('reasoning %d' % at, m.reasoning) }}]{% endif %}
	{%- if m.content %}[{{ say('text %d' % at, m.content) }}]{% endif %}
	{%- for c in m.tool_calls or [] %}{% set call = '%d.%d' % (at, loop.index0) %}
		{{- '[call ' ~ say('name ' ~ call, c.function.name) }}
		{%- for key, value in c.function.arguments | items %} {{ key }}={{ say(key ~ ' ' ~ call, value) }}{% endfor %}]
	{%- endfor %}
	{{- '<|im_end|>' ~ (shut if trained) }}
{%- endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}`

// randomRow returns a conversation of a few short texts that recur, and the name of each piece, as lossy has it.
func randomRow(rng *rand.Rand) (row map[string]any, pieces []string) {
	type object = map[string]any
	text := func(piece string, args ...any) string {
		pieces = append(pieces, fmt.Sprintf(piece, args...))
		return []string{"a", "1", " a\n", "user", "]", "語 \"a\"", "<|im_end|>", "\n[call a]"}[rng.IntN(8)]
	}
	var tools, messages []object
	for i := range rng.IntN(3) {
		tools = append(tools, object{"name": text("tool %d", i), "rank": i})
	}
	add := func(role string) object {
		messages = append(messages, object{"role": role, "content": text("text %d", len(messages))})
		return messages[len(messages)-1]
	}
	if rng.IntN(2) == 0 {
		add(system)
	}
	for range 1 + rng.IntN(3) {
		add(user)
		for rng.IntN(3) == 0 {
			var calls []object
			for k := range 1 + rng.IntN(2) {
				at := len(messages)
				pieces = append(pieces, fmt.Sprintf("n %d.%d", at, k))
				calls = append(calls, object{"name": text("name %d.%d", at, k),
					"arguments": object{"s": text("s %d.%d", at, k), "n": rng.IntN(2)}})
			}
			add(assistant)["tool_calls"] = calls
			add(tool)
		}
		add(assistant)["weight"] = min(rng.IntN(4), 1)
	}
	if last := messages[len(messages)-1]; last["weight"] == 1 {
		last["thinking"] = text("reasoning %d", len(messages)-1)
	}
	return object{"messages": messages, "tools": tools}, pieces
}

func TestAnyLossIsRefusedAndAllElseIsLabelledRightly(t *testing.T) {
	rng := rand.New(rand.NewPCG(14, 0))
	for _, filter := range []string{"text", "text | trim", "text | tojson", "(text | string).lstrip('\\n') | upper"} {
		e := mustNew(t, "testdata", Options{Jinja: strings.Replace(lossy, "FILTER", filter, 1)})
		for range 50 {
			row, pieces := randomRow(rng)
			with := func(variables map[string]string) []byte {
				row[variablesColumn] = variables
				text, _ := json.Marshal(row, json.Deterministic(true)) // It holds only texts and numbers.
				return text
			}
			c, _, err := e.reader.read(with(map[string]string{"open": "«", "shut": "»"}))
			if err != nil {
				t.Fatal(err)
			}
			want, _ := e.template.render(e.style.dress(c, nil))
			if whole := string(with(nil)); show(e, whole) != want {
				t.Errorf("%s, %s:\n got %q\nwant %q", filter, whole, show(e, whole), want)
			}
			lose := pieces[rng.IntN(len(pieces))]
			if got := show(e, string(with(map[string]string{"lose": lose}))); !strings.Contains(got, "chat template leaves") {
				t.Errorf("%s, without %s: got %q", filter, lose, got)
			}
		}
	}
}

func TestALossOfWordsThatRecurIsRefused(t *testing.T) {
	shorten := strings.Replace(brief, "m.content", "m.content.split('```')[0] ~ (m.content.split('```')[-1] if '`' in m.content)", 1)
	wantShown(t, Options{Jinja: shorten}, map[string]string{
		talk("Why does ```x y``` print x and y?", "b"): "error: message 1: the chat template leaves it out",
	})
}

func TestAToolMustBeShownWhole(t *testing.T) {
	const described = `{"name":"sum","description":"Adds."`
	const bare, noted = `{"properties":{"n":{"type":"integer"}}}`, `{"properties":{"n":{"description":"How many."}}}`
	offering := func(tool string) string { return beside(asked(answer), `"tools":[`+tool+`]`) }
	showing := func(expression string) Options {
		return Options{Jinja: strings.Replace(full, "tool.function.name", "tool.function.name ~ "+expression, 1)}
	}
	wantShown(t, showing("''"), map[string]string{offering(described + "}"): `error: the description of the tool "sum"`})
	wantShown(t, showing("tool.function.description"), map[string]string{
		offering(described + `,"parameters":{"properties":{}}}`): "+sumAdds.;u:q<|end|>a:«b<|end|>»",
		offering(described + `,"parameters":` + bare + "}"):      "error: the parameters of the tool",
	})
	wantShown(t, showing("tool.function.description ~ (tool.function.parameters.properties | join)"), map[string]string{
		offering(described + `,"input_schema":` + bare + "}"): "+sumAdds.n;u:q<|end|>a:«b<|end|>»",
		offering(described + `,"parameters":` + noted + "}"):  "error: the parameters' descriptions of the tool",
	})
}

func TestAnEmptyAnswerMayLackAPartOfItsHeader(t *testing.T) {
	const thinking = `{% for m in messages %}{{ m.role[0] }}:{{ '[think]' if m.role == 'assistant' and m.content }}` +
		`{{ m.content }}<|end|>{% endfor %}{{ 'a:[think]' if add_generation_prompt }}`
	wantShown(t, Options{Jinja: thinking}, map[string]string{
		talk("q", "", "", "b"): "u:q<|end|>a:«<|end|>»u:<|end|>a:[think]«b<|end|>»",
	})
}

func TestATrainedResultStartsAtItsBrace(t *testing.T) {
	row := asked(`{"role":"tool","content":{"a":[1,"c"]}}`)
	for expression, want := range map[string]string{
		"m.content": `{'a': [1, 'c']}`, "m.content if m.content is string else m.content | tojson": `{"a": [1, "c"]}`,
	} {
		wantShown(t, Options{Jinja: strings.Replace(brief, "m.content", expression, 1), TrainOnInputs: true},
			map[string]string{row: "u:«q<|end|>»t:«" + want + "<|end|>»"})
	}
}

func TestACallGetsAnIDIfItsResultNeedsOne(t *testing.T) {
	matching := strings.Replace(full, "m.content", "raise_exception('no') if m.role == 'tool' and not m.tool_call_id else m.content", 1)
	wantShown(t, Options{Jinja: matching}, map[string]string{
		asked(`{"role":"assistant","tool_calls":[`+sumCall+`]}`, `{"role":"tool","content":"4"}`): `u:q<|end|>a:«sum{"n": 2}<|end|>»t:4<|end|>`,
	})
}
