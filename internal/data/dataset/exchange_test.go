package dataset

import (
	"slices"
	"strings"
	"testing"
)

// masked is how show spells a row whose loss is on the answer alone.
func masked(prompt, answer string) string {
	return prompt + answer + "|" + strings.Repeat("_", len(prompt)) + answer
}

func expectRows(t *testing.T, spec Spec, rows ...string) {
	t.Helper()
	if got := show(mustLoad(t, spec).Train); !slices.Equal(got, rows) {
		t.Errorf("got rows %q\nwant %q", got, rows)
	}
}

func customSpec(t *testing.T, f CustomFormat, text string) Spec {
	spec := specOf(t, Custom, text)
	spec.Sources[0].Custom = f
	return spec
}

func TestAlpacaRendersSystemAndHistory(t *testing.T) {
	const prompt = "^Be brief.\n\n### Instruction:\nQ1\n\n### Response:\nA1$\n\n### Instruction:\nQ2\n\n### Response:\nA2$" +
		"\n\n### Instruction:\nQ3\n\n### Input:\nX\n\n### Response:\n"
	for _, columns := range []string{
		`"system": "Be brief.", "input": "X", "history": [["Q1", "A1"], ["Q2", "A2$"]]`,
		`"System": "Be brief.", "input": "X", "history": "[[\"Q1\", \"A1\"], [\"Q2\", \"A2\"]]"`,
		`"system_prompt": "Be brief.", "input": "", "context": "X", "history": [{"role": "user", "content": "Q1"},
			{"role": "assistant", "content": "A1"}, {"role": "user", "content": "Q2"}, {"role": "assistant", "content": "A2"}]`,
	} {
		spec := specOf(t, Alpaca, `{"instruction": "Q3", "output": "A3", `+columns+`}`)
		expectRows(t, spec, masked(prompt, "A3$"))
		spec.TrainOnInputs = true
		expectRows(t, spec, masked("", prompt+"A3$"))
	}
	plain := show(mustLoad(t, specOf(t, Alpaca, `{"instruction": "Q", "output": "A"}`)).Train)
	for _, blank := range []string{`null`, `""`, `[]`, `"[]"`, `[[]]`} {
		expectRows(t, specOf(t, Alpaca, `{"instruction": "Q", "output": "A", "system": "", "history": `+blank+`}`), plain...)
	}
	for _, bad := range []string{`["Q", "A"]`, `[["Q"]]`, `"We spoke."`, `[{"role": "assistant", "content": "A"}]`, `[{"q": "Q"}]`} {
		expectError(t, specOf(t, Alpaca, `{"instruction": "Q", "output": "A", "history": `+bad+`}`), `column "history" must list`)
	}
}

func TestCustomRendersHistory(t *testing.T) {
	f := CustomFormat{FieldHistory: "past", SystemFormat: "<{system}>", NoInputFormat: "[{instruction}]"}
	expectRows(t, customSpec(t, f, `{"system": "S", "past": [["a", "b"]], "instruction": "c", "output": "d"}`),
		masked("^<S>[a]b$[c]", "d$"))
	expectRows(t, customSpec(t, CustomFormat{FieldInput: "history"}, `{"history": "h", "instruction": "c", "output": "d"}`),
		masked("^c h ", "d$"))
}

func TestAKeyThatNamesNoColumnIsRefused(t *testing.T) {
	const rows = `{"instruction": "a", "output": "b"} {"instruction": "c", "note": "n", "output": "d"}`
	for want, f := range map[string]CustomFormat{
		`field_input is "notes", but no row has`:  {FieldInput: "notes"},
		`field_system is "sys", but no row has`:   {FieldSystem: "sys"},
		`field_history is "past", but no row has`: {FieldHistory: "past"},
		`no column "reply" among`:                 {FieldOutput: "reply"},
		`set field_instruction to one of them`:    {FieldInstruction: "ask"},
	} {
		expectError(t, customSpec(t, f, rows), want)
	}
	expectRows(t, customSpec(t, CustomFormat{FieldInput: "note", FieldSystem: "system"}, rows),
		masked("^a ", "b$"), masked("^c n ", "d$"))
	expectError(t, customSpec(t, CustomFormat{FieldInput: "pasage"}, `{"instruction": "a", "passage": "p", "output": "b"}`),
		`field_input is "pasage", which the row lacks`)

	spec, _ := chatSpec(t, `{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}`)
	spec.Sources[0].Chat.FieldTools = "tols"
	expectError(t, spec, `"tols"`)
}

func TestAColumnWithNoPlaceInTheFormatIsRefused(t *testing.T) {
	const row = `{"system": "Be brief", "instruction": "Why?", "input": "Rain", "output": "So"}`
	for want, f := range map[string]CustomFormat{
		`"input" would be lost, as format has no {input}`:             {Format: "{instruction} {{input}}"},
		`"instruction" would be lost, as format has no {instruction}`: {Format: "{input}"},
		`"system" would be lost, as system_format has no {system}`:    {SystemFormat: "Hello."},
	} {
		expectError(t, customSpec(t, f, row), want)
	}
	expectRows(t, customSpec(t, CustomFormat{FieldInstruction: "input", Format: "{instruction}:"}, `{"input": "a", "output": "b"}`),
		masked("^a:", "b$"))
}

func TestMeaningfulColumnsAreNotLost(t *testing.T) {
	rows := map[string]string{
		Alpaca: `"instruction": "Why?", "input": "Rain", "output": "So"`, Custom: `"instruction": "Why?", "output": "So"`,
		"": `"prompt": "Why?", "completion": "So"`, InputOutput: `"segments": [{"label": true, "text": "Why? So"}]`,
	}
	for kind, row := range rows {
		want := show(mustLoad(t, specOf(t, kind, "{"+row+"}")).Train)
		for name, value := range map[string]string{
			"context": `"It is wet."`, "Reasoning": `"Clouds came."`, "images": `["a.png"]`, "choices": `["So", "Not so"]`,
			"tools": `[{"name": "gauge"}]`, "system_message": `"Be brief."`,
		} {
			spec := specOf(t, kind, `{`+row+`, "`+name+`": `+value+`}`)
			expectError(t, spec, `line 1: column "`+name+`" would be lost`)
			expectError(t, spec, "ignore_columns: ["+name+"]")
			spec.Sources[0].IgnoreColumns = []string{name}
			expectRows(t, spec, want...)
			if got := mustLoad(t, spec).Accounts[0].String(); !strings.HasSuffix(got, `left out column "`+name+`" (1 row)`) {
				t.Errorf("got %q", got)
			}
		}
		const harmless = `"id": 7, "source": "a book", "score": 0.5, "text": "### Why? ### So", "reasoning": "off", "images": [],
			"context": null, "thinking": false, "question": "Why?", "query": "Task: Why? Reply: So", "answer": "B", "tools": "[]"`
		expectRows(t, specOf(t, kind, "{"+row+", "+harmless+"}"), want...)
	}
	expectError(t, specOf(t, Alpaca, "{"+rows[Alpaca]+`, "kto_tag": false}`), `column "kto_tag" is false`)
	expectError(t, specOf(t, "", "{"+rows[""]+`, "label": false}`), `column "label" is false`)
}

func TestIgnoredColumnsDoNotReachATemplate(t *testing.T) {
	const messages = `"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]`
	spec, _ := chatSpec(t, `{`+messages+`}`)
	want := mustLoad(t, spec).Train.Digest()
	spec.Sources[0].Path, spec.Sources[0].IgnoreColumns = write(t, "a.jsonl", `{"system": "Be brief.", `+messages+`}`), []string{"system"}
	if mustLoad(t, spec).Train.Digest() != want {
		t.Error("the system prompt is in the row")
	}
}
