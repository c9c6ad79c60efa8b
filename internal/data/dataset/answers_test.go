package dataset

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

// terse is a template that shows a turn as its role's initial, its content and EOS, and then a bar that nobody is trained on.
const terse = "{% for t in tools or [] %}{{ t | tojson }}{% endfor %}{% for m in messages %}{{ m.role[0] }}:\n{{ m.content or '' }}" +
	"{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}{{ eos_token }}|{% endfor %}" +
	"{% if add_generation_prompt %}a:\n{% endif %}"

func exampleSpec(t testing.TB, k Kind, typeName, text string) (Spec, *tokenizer.Tokenizer) {
	spec, tok := chatSpec(t, strings.ReplaceAll(text, "\n\t", ""))
	spec.Kind, spec.Sources[0].Type, spec.Sources[0].Chat.Jinja = k, typeName, terse
	return spec, tok
}

// spell shows each document of some rows with its labelled tokens in brackets, and then the row's values. EOS is a $.
func spell(tok *tokenizer.Tokenizer, rows Rows) string {
	var parts []string
	add := func(ids, labels []int32) {
		var b strings.Builder
		for t, id := range ids {
			text := tok.Decode([]int32{id}, false)
			if labels[t] != Ignore {
				text = "«" + text + "»"
			}
			b.WriteString(text)
		}
		if len(ids) > 0 {
			parts = append(parts, strings.NewReplacer("»«", "", "</s>", "$", ":\n", ":").Replace(b.String()))
		}
	}
	for i := range rows.Len() {
		add(rows.Row(i))
		add(rows.Rejected(i))
		if values := rows.Values(i); len(values) > 0 {
			parts = append(parts, fmt.Sprint(values))
		}
	}
	return strings.Join(parts, " ")
}

const (
	yes     = `{"role": "assistant", "content": "Y"}`
	no      = `{"role": "assistant", "content": "N"}`
	yesOrNo = `"chosen": "Y", "rejected": "N"`
	wholes  = `"chosen": [` + asking + `, ` + yes + `], "rejected": [` + asking + `, ` + no + `]`
	calling = `{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}, {"role": "tool", "content": "7"}`
	judged  = "u:Why?$|a:«Y$» u:Why?$|a:«N$»"
)

var answerCases = []struct {
	name      string
	kind      Kind
	typeName  string
	format    AnswerFormat
	row, want string
}{
	{name: "messages and one for each answer", kind: Pairs, typeName: ChatTemplate,
		row: `{"messages": [` + asking + `], "chosen": ` + yes + `, "rejected": ` + no + `}`, want: judged},
	{name: "texts under a template", kind: Pairs, typeName: ChatTemplate, row: `{"prompt": "Why?", ` + yesOrNo + `}`, want: judged},
	{name: "numbers", kind: Pairs, typeName: ChatTemplate, row: `{"prompt": "Why?", "chosen": 0, "rejected": 1.5}`,
		want: "u:Why?$|a:«0$» u:Why?$|a:«1.5$»"},
	{name: "named columns", kind: Pairs, typeName: ChatTemplate, format: AnswerFormat{FieldChosen: "up", FieldRejected: "down"},
		row: `{"question": "Why?", "Up": "Y", "down": "N"}`, want: judged},
	{name: "the variant's own column", kind: Pairs, typeName: ChatTemplate, format: AnswerFormat{UsualPrompt: "input"},
		row: `{"prompt": "Ask why.", "input": "Why?", "chosen_response": "Y", "rejected_response": "N"}`, want: judged},
	{name: "a table's cells", kind: Pairs, want: judged,
		row: fmt.Sprintf(`{"prompt": %q, "chosen": %q, "rejected": %q}`, "["+asking+"]", yes, "["+no+"]")},
	{name: "UltraFeedback", kind: Pairs, row: `{"prompt": "Why?", "messages": [` + asking + `, ` + yes + `], ` + wholes + `}`, want: judged},
	{name: "the chosen conversation as the prompt", kind: Pairs, row: `{"messages": [` + asking + `, ` + yes + `], ` + yesOrNo + `}`,
		want: judged},
	{name: "a prompt with more than the conversations", kind: Pairs,
		row:  `{"messages": [{"role": "system", "content": "S"}, ` + asking + `], ` + wholes + `}`,
		want: "s:S$|u:Why?$|a:«Y$» s:S$|u:Why?$|a:«N$»"},
	{name: "earlier answers", kind: Pairs, row: `{"prompt": [` + asking + `, ` + no + `, ` + asking + `], ` + yesOrNo + `}`,
		want: "u:Why?$|a:N$|u:Why?$|a:«Y$» u:Why?$|a:N$|u:Why?$|a:«N$»"},
	{name: "an answer of several turns", kind: Pairs,
		row:  `{"chosen": [` + asking + `, ` + calling + `, ` + yes + `], "rejected": [` + asking + `, ` + no + `], "tools": [{"name": "f"}]}`,
		want: `{"name": "f"}u:Why?$|a:«f{}$»|t:7$|a:«Y$» {"name": "f"}u:Why?$|a:«N$»`},
	{name: "LLaMA-Factory's alpaca", kind: Pairs,
		row:  `{"instruction": "Why", "input": "not?", "system": "S", "history": [["Q", "A"]], ` + yesOrNo + `}`,
		want: "s:S$|u:Q$|a:A$|u:Why\nnot?$|a:«Y$» s:S$|u:Q$|a:A$|u:Why\nnot?$|a:«N$»"},
	{name: "LLaMA-Factory's ShareGPT", kind: Pairs, want: judged, row: `{"conversations": [{"from": "human", "value": "Why?"}],
		"chosen": {"from": "gpt", "value": "Y"}, "rejected": {"from": "gpt", "value": "N"}}`},
	{name: "a format of one's own", kind: Pairs, typeName: Custom, row: `{"q": "Why?", "system": "S", ` + yesOrNo + `}`,
		format: AnswerFormat{FieldPrompt: "q", PromptFormat: "{{{system}}}{prompt}\n", ChosenFormat: "{chosen}!"},
		want:   "{S}Why?\n«Y!$» {S}Why?\n«N$»"},

	{name: "a margin", kind: RatedPairs, typeName: ChatTemplate, row: `{"input": "Why?", "margin": "0.5", ` + yesOrNo + `}`,
		want: "u:Why?$|a:Y$«|» u:Why?$|a:N$«|» [0.5]"},
	{name: "rated answers to two questions", kind: RatedPairs, want: "u:Why?$|a:Y$«|» u:How?$|a:Y$«|» [0]",
		row: `{"chosen": [` + asking + `, ` + yes + `], "rejected": [{"role": "user", "content": "How?"}, ` + yes + `]}`},

	{name: "a whole completion", kind: Verdicts, want: "u:Why?$|a:«N$» [0]",
		row: `{"prompt": [` + asking + `], "completion": [` + asking + `, ` + no + `], "label": false}`},
	{name: "a tagged conversation", kind: Verdicts, want: "u:Why?$|a:N$|u:Why?$|a:«Y$» [1]",
		row: `{"messages": [` + asking + `, ` + no + `, ` + asking + `, ` + yes + `], "kto_tag": true}`},
	{name: "a tagged instruction", kind: Verdicts, row: `{"instruction": "Why?", "input": "", "output": "N", "kto_tag": "False"}`,
		want: "u:Why?$|a:«N$» [0]"},
	{name: "a named label", kind: Verdicts, typeName: Custom, format: AnswerFormat{FieldCompletion: "a", FieldLabel: "ok"},
		row: `{"prompt": "Why?\n", "a": "Y", "ok": 1}`, want: "Why?\n«Y$» [1]"},
	{name: "a pair of verdicts", kind: Verdicts, row: `{` + wholes + `}`, want: "u:Why?$|a:«Y$» [1] u:Why?$|a:«N$» [0]"},
}

func TestAnswers(t *testing.T) {
	for _, c := range answerCases {
		t.Run(c.name, func(t *testing.T) {
			spec, tok := exampleSpec(t, c.kind, c.typeName, c.row)
			spec.Sources[0].Answers = c.format
			set := mustLoad(t, spec)
			if got := spell(tok, set.Train); got != c.want {
				t.Errorf("got  %q\nwant %q", got, c.want)
			}
			if want := c.typeName == ""; set.Parts.Messages != want || !set.FromText {
				t.Errorf("the parts are %+v, and FromText is %t", set.Parts, set.FromText)
			}
		})
	}
}

func TestAnswersWithMappedFieldsAndRoles(t *testing.T) {
	spec, tok := exampleSpec(t, Pairs, ChatTemplate,
		`{"talk": [{"who": "client", "said": "Why?"}], "chosen": {"who": "agent", "said": "Y"}, "rejected": "N"}`)
	o := &spec.Sources[0].Chat
	o.FieldMessages, o.PropertyMappings = "talk", map[string]string{"role": "who", "content": "said"}
	o.Roles = map[string][]string{"user": {"client"}, "assistant": {"agent"}}
	if got := spell(tok, mustLoad(t, spec).Train); got != judged {
		t.Errorf("got %q", got)
	}
}

func TestAnswersHaveTheTokensOfTRL(t *testing.T) {
	var cases []struct {
		Trainer string
		Row     jsontext.Value
		Prompt  []int32
		Answers [][]int32
	}
	text, err := os.ReadFile("testdata/trl.json")
	if err != nil || json.Unmarshal(text, &cases, json.MatchCaseInsensitiveNames(true)) != nil || len(cases) == 0 {
		t.Fatal("cannot read the golden file:", err)
	}
	for _, c := range cases {
		kind := map[string]Kind{"DPO": Pairs, "Reward": RatedPairs, "KTO": Verdicts}[c.Trainer]
		spec, tok := exampleSpec(t, kind, "", string(c.Row))
		spec.Sources[0].Chat = chat.Options{ChatTemplate: "chatml"}
		rows := mustLoad(t, spec).Train
		for side, answer := range c.Answers {
			ids, labels := []func(int) ([]int32, []int32){rows.Row, rows.Rejected}[side](0)
			want, start := slices.Concat(c.Prompt, answer), len(c.Prompt)
			if last := len(want) - 1; kind == RatedPairs {
				start = last
			} else if tok.Decode(want[last:], false) == "\n" { // TRL also trains the line break after the end of the turn.
				want = want[:last]
			}
			if !slices.Equal(ids, want) || !slices.Equal(labels, slices.Concat(slices.Repeat([]int32{Ignore}, start), want[start:])) {
				t.Errorf("%s of %s: got %v with the labels %v, want %v from %d on", c.Trainer, c.Row, ids, labels, want, start)
			}
		}
	}
}

func TestFaultyAnswers(t *testing.T) {
	for _, c := range []struct {
		kind                Kind
		typeName, row, want string
	}{
		{Pairs, "", `{"prompt": "Why?", "chosen": "Y"}`, `no column "rejected" among ["prompt", "chosen"]; each row needs`},
		{Pairs, "", `{"prompt": "Why?", "completion": "Y", "label": true}`, "set rl: kto"},
		{Pairs, "", `{"prompt": "Why?", "system": "S", ` + yesOrNo + `}`, "ignore_columns: [system]"},
		{Pairs, "", `{"prompt": "Why?", "context": "Rain.", ` + yesOrNo + `}`, "ignore_columns: [context]"},
		{Pairs, "", `{"query": "Why?", ` + yesOrNo + `}`, "ignore_columns: [query]"},
		{Pairs, "", `{"images": ["a.png"], ` + wholes + `}`, "ignore_columns: [images]"},
		{Pairs, "", `{"prompt": "How?", ` + wholes + `}`, `column "chosen" has a question other than that in "prompt"`},
		{Pairs, "", `{"prompt": [` + asking + `, ` + no + `], ` + yesOrNo + `}`, `message 2 of "prompt" ends the prompt, but is an answer`},
		{Pairs, "", `{"prompt": "Why?", "chosen": {"role": "assistent", "content": "Y"}, "rejected": "N"}`, `message 1 of "chosen": its role`},
		{Pairs, ChatTemplate, `{` + yesOrNo + `}`, "the row has no prompt; set field_messages"},
		{Pairs, Custom, `{` + wholes + `}`, "for messages, set type: chat_template.default"},
		{RatedPairs, "", `{"margin": "wide", ` + wholes + `}`, `column "margin" must be a number`},
		{Verdicts, "", `{"prompt": "Why?", "completion": "Y"}`, `no column "label"`},
		{Verdicts, "", `{"prompt": "Why?", "label": true}`, `no column "completion"`},
		{Verdicts, "", `{"completion": "Y", "label": true}`, `no column "prompt"`},

		{Texts, "", `{` + wholes + `}`, "set rl: dpo"},
		{Texts, Alpaca, `{"instruction": "Why?", ` + yesOrNo + `}`, "remove type and set rl: dpo"},
		{Texts, ChatTemplate, `{"messages": [` + asking + `], ` + yesOrNo + `}`, "set rl: dpo"},
		{Texts, "", `{"prompt": "Why?", "completion": "N", "label": false}`, "set rl: kto"},
		{Texts, "", `{"prompt": "Why?", "completions": ["So"], "labels": [true]}`, "set process_reward_model: true"},
	} {
		spec, _ := exampleSpec(t, c.kind, c.typeName, c.row)
		expectError(t, spec, "rows.jsonl: line 1: ")
		expectError(t, spec, c.want)
	}
}

func TestATypeMustSuitTheObjective(t *testing.T) {
	for _, c := range []struct {
		kind   Kind
		source Source
		want   string
	}{
		{Texts, Source{Type: ChatTemplate, Answers: AnswerFormat{Variant: "chatml.intel"}}, "type chatml.intel is for answers"},
		{Texts, Source{Type: Custom, Answers: AnswerFormat{FieldChosen: "up"}}, "set rl: dpo, rl: kto or reward_model: true"},
		{Pairs, Source{Type: Stepwise}, "set process_reward_model: true"},
		{Pairs, Source{Type: Alpaca}, "type alpaca has no answers to compare"},
		{Verdicts, Source{Type: Custom, Custom: CustomFormat{FieldOutput: "a"}}, "use field_prompt"},
		{Steps, Source{Type: ChatTemplate}, "set type: stepwise_supervised"},
		{TopTokens, Source{Type: Alpaca}, "set kd_teacher_model"},
		{Pairs, Source{Type: Custom, Answers: AnswerFormat{ChosenFormat: "{rejected}"}}, "may use only {chosen}"},
		{Pairs, Source{Type: Custom, Answers: AnswerFormat{PromptFormat: "{{prompt}}"}}, "prompt_format has no {prompt}"},
	} {
		spec, _ := exampleSpec(t, c.kind, "", "{}")
		c.source.Path = spec.Sources[0].Path
		spec.Sources[0] = c.source
		expectError(t, spec, c.want)
	}
}

func TestUnusableRowsAreNamedOrCounted(t *testing.T) {
	usable := map[Kind]string{
		Pairs: `{` + wholes + `}`, RatedPairs: `{` + wholes + `}`, Verdicts: `{"prompt": "Why?", "completion": "Y", "label": true}`,
		Steps: `{"prompt": "Why?", "completions": ["So"], "labels": [true]}`,
	}
	long := strings.Repeat("x", 40)
	for _, c := range []struct {
		kind  Kind
		row   string
		cause unusable
	}{
		{Pairs, `{"prompt": "Why?", "chosen": "Y", "rejected": "Y</s>"}`, sameAnswers},
		{Pairs, `{"chosen": [` + asking + `, ` + yes + `], "rejected": [` + asking + `, ` + yes + `]}`, sameAnswers},
		{Verdicts, `{"question": "Why?", "chosen": "Y", "rejected": "Y"}`, sameAnswers},
		{Pairs, `{"prompt": "Why?", "chosen": "Y", "rejected": " "}`, emptyAnswer},
		{Pairs, `{"question": "Why?", "chosen": null, "rejected": "N"}`, emptyAnswer},
		{RatedPairs, `{"question": "Why?", "chosen": "Y", "rejected": {"role": "assistant", "content": ""}}`, emptyAnswer},
		{Pairs, `{"chosen": [` + asking + `, ` + yes + `], "rejected": [` + asking + `]}`, emptyAnswer},
		{Pairs, `{"chosen": [` + asking + `, ` + yes + `], "rejected": [{"role": "user", "content": "How?"}, ` + no + `]}`, otherPrompts},
		{Pairs, `{"prompt": "` + long + `", ` + yesOrNo + `}`, cutToNothing},
		{RatedPairs, `{"prompt": "Why?", "chosen": "` + long + `Y", "rejected": "` + long + `N"}`, cutToNothing},
		{Verdicts, `{"prompt": "Why?", "completion": "Y", "label": "good"}`, noBoolean},
		{Verdicts, `{"prompt": "Why?", "completion": "Y", "label": null}`, noBoolean},
		{Steps, `{"prompt": "Why?", "completions": ["So"], "labels": [-1]}`, noBoolean},
		{Steps, `{"prompt": "Why?", "completions": [], "labels": []}`, emptyAnswer},
	} {
		spec, _ := exampleSpec(t, c.kind, "", usable[c.kind]+"\n"+c.row+"\n"+c.row)
		spec.SequenceLen, spec.Excess, spec.CacheDir = 30, Truncate, t.TempDir()
		spec.Sources[0].SkipUnusable = true
		want := fmt.Sprintf("dropped 2 with %s (first at %s: line 2)", string(c.cause), spec.Sources[0].Path)
		for _, cached := range []bool{false, true} {
			set := mustLoad(t, spec)
			if got := set.Accounts[0].String(); !strings.Contains(got, "kept 1 of 3 rows") || !strings.HasSuffix(got, want) || set.Cached != cached {
				t.Errorf("got %q, cached %t\nwant %q", got, set.Cached, want)
			}
		}
		spec.Sources[0].SkipUnusable = false
		expectError(t, spec, "rows.jsonl: line 2: "+c.cause.Error())
		expectError(t, spec, "skip_unusable_rows: true")
	}
}

func TestADroppedPairIsNamed(t *testing.T) {
	spec, _ := exampleSpec(t, Pairs, "", `{"prompt": "?", `+yesOrNo+"}\n"+`{"prompt": "?", "chosen": "Y", "rejected": "NNNNNN"}`)
	spec.SequenceLen = 4
	want := "dropped 1 longer than sequence_len 4 (10 tokens, first at " + spec.Sources[0].Path + ": line 2)"
	if got := mustLoad(t, spec).Accounts[0].String(); !strings.HasSuffix(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestATruncatedTextIsRatedAtItsNewEnd(t *testing.T) {
	spec, tok := exampleSpec(t, RatedPairs, "", `{"prompt": "?", "chosen": "YYYYYY", "rejected": "N"}`)
	spec.SequenceLen, spec.Excess = 4, Truncate
	if got, want := spell(tok, mustLoad(t, spec).Train), "?YY«Y» ?N«$» [0]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPairsWithOneChosenAnswerAreToldApart(t *testing.T) {
	spec, _ := exampleSpec(t, Pairs, "", `{"prompt": "?", `+yesOrNo+"}\n"+`{"prompt": "?", "chosen": "Y", "rejected": "X"}`)
	if rows := mustLoad(t, spec).Train; rows.Hash(0) == rows.Hash(1) {
		t.Error("the rows have one hash")
	}
}

func TestTheCacheTellsFormatsOfExamplesApart(t *testing.T) {
	spec, _ := exampleSpec(t, Pairs, "", `{`+wholes+`}`)
	spec.CacheDir = t.TempDir()
	s := &spec.Sources[0]
	for i, change := range []func(){
		func() {},
		func() { s.Answers.FieldChosen, s.Answers.FieldRejected = "rejected", "chosen" },
		func() { s.Chat.Jinja = "!" + terse },
		func() { s.Steps.LastOnly = true },
		func() { s.Top.Temperature = 2 },
	} {
		change()
		if mustLoad(t, spec).Cached {
			t.Errorf("change %d went unnoticed", i)
		}
	}
}
