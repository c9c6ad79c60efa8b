package dataset

import (
	"strings"
	"testing"
)

func TestPromptAndCompletionAreJoined(t *testing.T) {
	const rows = `{"prompt": "2+2=", "completion": "4"} {"prompt": "[1]", "completion": 5} {"prompt": "a", "completion": ""}`
	for _, source := range []Source{{}, {Type: Completion}, {Type: Completion, Field: "completion"}} {
		spec := specOf(t, source.Type, rows)
		spec.Sources[0].Field = source.Field
		expect(t, spec, tally{Kept: 2, NoLabel: 1, Longest: 7}, masked("^2+2=", "4$"), masked("^[1]", "5$"))
		if !mustLoad(t, spec).FromText {
			t.Errorf("%+v: the rows are not known to be of text", source)
		}
		spec.TrainOnInputs = true
		expectRows(t, spec, masked("", "^2+2=4$"), masked("", "^[1]5$"), masked("", "^a"))
	}
	spec := specOf(t, "", "")
	spec.Sources[0].Path = write(t, "pairs.csv", "prompt,completion\na,b\n")
	expectRows(t, spec, masked("^a", "b$"))
}

func TestATokenThatSpansPromptAndCompletionIsTrained(t *testing.T) {
	spec, tok := chatSpec(t, `{"prompt": "A ti", "completion": "de."}`)
	spec.Sources[0] = Source{Path: spec.Sources[0].Path}
	ids, labels := mustLoad(t, spec).Train.Row(0)
	for len(labels) > 0 && labels[0] == Ignore {
		labels = labels[1:]
	}
	if whole, trained := tok.Decode(ids, true), tok.Decode(labels, true); whole != "A tide." || trained != " tide." {
		t.Errorf("of %q, %q is trained", whole, trained)
	}
}

func TestPlainTextKeepsItsQuestionAndItsAnswer(t *testing.T) {
	spec := specOf(t, Completion, `{"instruction": "Why?", "output": "So"}`)
	spec.Sources[0].Field = "output"
	if _, err := Load(t.Context(), spec); err == nil || !strings.HasSuffix(err.Error(), "trained without it; set type: alpaca") {
		t.Errorf("got %v", err)
	}
	for _, answer := range []string{`"yes"`, `42`} {
		expectError(t, specOf(t, Completion, `{"text": "Is it?", "answer": `+answer+`}`), "field_instruction: text, field_output: answer")
	}
	expectRows(t, specOf(t, Completion, `{"text": "Why? So", "instruction": "Why?", "output": "So\n"}
		{"text": "A tale", "prompt": "Write a tale.", "title": "T"}`), masked("", "^Why? So$"), masked("", "^A tale$"))
}

func TestHintsFitTheColumns(t *testing.T) {
	const turn = `[{"role": "user", "content": "a"}]`
	for row, want := range map[string]string{
		`"messages": ` + turn:                                   "set type: chat_template",
		`"conversations": [{"from": "human"}]`:                  "set type: chat_template",
		`"prompt": ` + turn + `, "completion": ` + turn:         "set type: chat_template",
		`"id": 1, "dialog": ` + turn:                            "set type: chat_template and field_messages: dialog",
		`"instruction": "a", "output": "b", "text": ""`:         "set type: alpaca",
		`"Question": "a", "answer": "b"`:                        "set type: {field_instruction: Question, field_output: answer}",
		`"input": "a", "output": "b"`:                           "set type: {field_instruction: input, field_output: output}",
		`"query": "a", "context": "", "response": "b"`:          "set type: {field_instruction: query, field_input: context, field_output: response}",
		`"problem": "a", "answer": "4", "solution": "2+2"`:      "set type: {field_instruction: problem, field_output: solution}",
		`"system_prompt": "", "question": "a", "response": "b"`: `response, field_system: system_prompt, system_format: "{system}\n\n"}`,
		`"segments": []`:                                        "set type: input_output",
		`"text": "a", "url": "b"`:                               "set type: completion",
		`"my body": "a"`:                                        `set type: completion and field: "my body"`,
		`"q": "a", "answer": "b"`:                               "set type: {field_instruction: COLUMN, field_output: COLUMN}",
	} {
		if _, err := Load(t.Context(), specOf(t, "", "{"+row+"}")); err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("%s: got %v\nwant %q", row, err, want)
		}
	}
	for _, kind := range []string{Alpaca, Completion, InputOutput} {
		expectError(t, specOf(t, kind, `{"messages": `+turn+`}`), "set type: chat_template")
		expectError(t, specOf(t, kind, `{"input_ids": [1, 2]}`), "remove type")
	}
	expectError(t, specOf(t, Alpaca, `{"prompt": "a", "completion": "b"}`), "set type: completion, which joins")
}

func TestTextThatBeginsWithBOSHasOne(t *testing.T) {
	expectRows(t, specOf(t, Completion, `{"text": "^a^"} {"text": "^^b"}`), masked("", "^a^$"), masked("", "^b$"))
	expectRows(t, specOf(t, Pretrain, `{"text": "^a"}`), masked("", "^a$"))
	expectRows(t, specOf(t, "", `{"prompt": "^a", "completion": "b"}`), masked("^a", "b$"))
	expectRows(t, specOf(t, Alpaca, `{"system": "^S", "instruction": "a", "output": "b"}`),
		masked("^S\n\n### Instruction:\na\n\n### Response:\n", "b$"))
	expectRows(t, customSpec(t, CustomFormat{NoInputFormat: "^{instruction}"}, `{"instruction": "a", "output": "^b"}`),
		masked("^a", "b$"))
}

func TestOnlyATextPastTheModelsLimitIsDivided(t *testing.T) {
	spec := specOf(t, Completion, `{"text": "abcdef"} {"text": "abcdefg"} {"text": "abcdefgh"}`)
	spec.SequenceLen, spec.ModelLimit, spec.PieceLen = 8, true, 5
	whole := func(text string) string { return masked("", text) }
	expectRows(t, spec, whole("^abcdef$"), whole("^abcdefg"), whole("^abcd"), whole("efgh$"))
	spec.Sources[0].Type = Pretrain
	expectRows(t, spec, whole("^abcd"), whole("ef$"), whole("^abcd"), whole("efg$"), whole("^abcd"), whole("efgh$"))
}

func TestALengthThatDropsMostOfADataSetIsRefused(t *testing.T) {
	const short, long = `{"input_ids": [1, 2]}`, `{"input_ids": [1, 2, 3, 4, 5]}`
	spec := specOf(t, "", strings.Repeat(short, 20)+long)
	spec.SequenceLen = 4
	spec.Sources = append(spec.Sources, Source{Path: write(t, "half.jsonl", short+long)})
	if got := tallyOf(t, mustLoad(t, spec)); got.TooLong != 2 {
		t.Errorf("got %+v", got)
	}
	most := Source{Path: write(t, "most.jsonl", short+long+long)}
	spec.Tests = []Source{most}
	expectError(t, spec, "most.jsonl: 2 of its 3 rows would be dropped as longer than sequence_len 4")
	spec.Sources[1], spec.Tests, spec.ModelLimit = most, nil, true
	expectError(t, spec, "most.jsonl: 2 of its 3 rows would be dropped as longer than the model's limit of 4")
	spec.Excess = Drop
	if got := tallyOf(t, mustLoad(t, spec)); got.TooLong != 3 {
		t.Errorf("got %+v", got)
	}
	spec.Sources[1].Path = write(t, "idle.jsonl", `{"input_ids": [1, 2], "labels": [-100, -100]}`)
	expectError(t, spec, "idle.jsonl: no row is left: dropped 1 with no label")
}
