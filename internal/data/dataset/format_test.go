package dataset

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

func TestInputOutput(t *testing.T) {
	spec := specOf(t, InputOutput, `{"segments": [{"label": false, "text": "ab"}, {"label": true, "text": "c"},
		{"label": false, "text": ""}, {"Label": true, "text": "d"}]} {"segments": null}`)
	expect(t, spec, tally{Kept: 1, TooShort: 1, Longest: 4}, "abcd|__cd")
	spec.TrainOnInputs = true
	expect(t, spec, tally{Kept: 1, TooShort: 1, Longest: 4}, "abcd|abcd")
	expectError(t, specOf(t, InputOutput, `{"segments": [{"text": "a"}]}`), "line 1: segment 1 has no label")
	for _, segment := range []string{`{"label": true, "content": "a"}`, `{"label": true, "text": null}`} {
		expectError(t, specOf(t, InputOutput, `{"segments": [`+segment+`]}`), `line 1: segment 1 has no "text"`)
	}
	expectError(t, specOf(t, InputOutput, `{"segments": "ab"}`), "line 1: segments must be a list")
}

func TestCustom(t *testing.T) {
	spec := specOf(t, Custom, `{"q": "{input}", "input": "X", "a": "A"} {"q": "Q", "a": "A", "system": "T"}
		{"q": "Q", "a": "A", "system": ""}`)
	f := &spec.Sources[0].Custom
	*f = CustomFormat{FieldInstruction: "q", FieldOutput: "a", SystemPrompt: "S"}
	spec.TrainOnInputs = true
	expect(t, spec, tally{Kept: 3, Longest: 14}, "^S{input} X A$|^S{input} X A$", "^TQ A$|^TQ A$", "^Q A$|^Q A$")
	f.SystemFormat, f.Format, f.NoInputFormat = "{{{system}}}", "{input}{instruction}{input}", "{instruction}?"
	spec.TrainOnInputs = false
	expect(t, spec, tally{Kept: 3, Longest: 15}, "^{S}X{input}XA$|_____________A$", "^{T}Q?A$|______A$", "^Q?A$|___A$")
	f.Format = "{question}"
	expectError(t, spec, `format has "{question}", but may use only {instruction} and {input}`)
}

func TestPretrainKeepsAllOfALongText(t *testing.T) {
	spec := specOf(t, Pretrain, `{"text": "`+strings.Repeat("x", 398)+`"}`)
	spec.SequenceLen = 4
	rows := slices.Concat([]string{"^xxx|^xxx"}, slices.Repeat([]string{"xxxx|xxxx"}, 98), []string{"xxx$|xxx$"})
	expect(t, spec, tally{Kept: 100, Longest: 4}, rows...)
}

func TestTablesGiveTheRowsOfJSON(t *testing.T) {
	spec := specOf(t, "", "")
	spec.Sources[0].Path = write(t, "rows.csv", "Export of May\n Input_IDs ;labels\n[97, 98];\n[97, 98];[-100, 99]\n")
	expect(t, spec, tally{Kept: 2, Longest: 2}, "ab|ab", "ab|_c")

	spec.Sources[0] = Source{Path: "../../format/parquet/testdata/default.parquet", Type: Completion}
	spec.Sources[0].IgnoreColumns = []string{"messages"} // One row has these and no text.
	got := mustLoad(t, spec).Train
	spec.Sources[0].Path = "../../format/parquet/testdata/rows.jsonl"
	if want := mustLoad(t, spec).Train; got.Digest() != want.Digest() {
		t.Errorf("got %q, want %q", show(got), show(want))
	}
	spec.Sources[0] = Source{Path: "../../format/parquet/testdata/default.parquet", Type: Completion, Field: "grid", Split: "a[1:]"}
	expectError(t, spec, "default.parquet: row ")
}

func TestRowsThatTruncationLeavesNoLabelAreCounted(t *testing.T) {
	long := `{"segments": [{"label": false, "text": "` + strings.Repeat("p", 40) + `"}, {"label": true, "text": "a"}]}`
	spec := specOf(t, InputOutput, long+`{"segments": [{"label": true, "text": "ab"}]}`)
	spec.SequenceLen, spec.Excess = 16, Truncate
	expect(t, spec, tally{Kept: 1, NoLabel: 1, Longest: 41}, "ab|ab")

	s := mustSchedule(t, mustLoad(t, spec).Train, Batching{MicroBatchSize: 1, MicroBatches: 2})
	var b MicroBatch
	s.Fill(&b, 0, 0)
	s.Fill(&b, 0, 1)
	if len(b.IDs)+len(b.Labels) > 0 || s.MicroBatches(0) != 1 || s.StepCounts(0) != textCounts(1, 2, 1, 2) {
		t.Errorf("the empty micro-batch is %+v, and the step has %+v", b, s.StepCounts(0))
	}
	spec.Sources[0].Path = write(t, "long.jsonl", long)
	expectError(t, spec, "no row is left: dropped 1 with no label to learn from (41 tokens); raise sequence_len")
}

// chatSpec has a real tokenizer, and a template that shows a tool call's arguments.
func chatSpec(t testing.TB, text string) (Spec, *tokenizer.Tokenizer) {
	const dir = "../../text/chat/testdata"
	tok, err := tokenizer.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	spec := specOf(t, ChatTemplate, text)
	spec.VocabSize, spec.TokenizerDir, spec.LoadTokenizer = tok.Size(), dir, func() (Tokenizer, error) { return tok, nil }
	spec.Sources[0].Chat = chat.Options{Jinja: "{% for m in messages %}{{ m.role }}:\n{{ m.content or '' }}" +
		"{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}{{ eos_token }}{% endfor %}"}
	return spec, tok
}

func TestToolArgumentsKeepTheirTypesAndOrder(t *testing.T) {
	const row = `{"messages": [{"role": "user", "content": "When?"}, {"role": "assistant", "tool_calls": ` +
		`[{"type": "function", "function": {"name": "f", "arguments": %s}}]}]}` + "\n"
	arguments := []string{`{"t": "noon", "a": 1}`, `{"t": 12}`}
	text := fmt.Sprintf(row+row, arguments[0], arguments[1])
	spec, tok := chatSpec(t, text)
	rows := mustLoad(t, spec).Train
	for i, want := range arguments {
		_, labels := rows.Row(i)
		if got := tok.Decode(slices.DeleteFunc(labels, func(l int32) bool { return l == Ignore }), true); got != "f"+want {
			t.Errorf("row %d trains on %q, want %q", i, got, want)
		}
	}
	spec.Sources[0].Path = write(t, "bad.jsonl", text+`{"messages": 7}`)
	expectError(t, spec, "bad.jsonl: line 3: ")
}

func TestAMappedFieldMustBeInSomeRow(t *testing.T) {
	const row = `{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"%s}]}` + "\n"
	spec, _ := chatSpec(t, fmt.Sprintf(row+row, "", `, "plan": "Greet."`))
	spec.Sources[0].Chat.PropertyMappings = map[string]string{"reasoning": "plan"}
	mustLoad(t, spec)
	spec.Sources[0].Chat.PropertyMappings = map[string]string{"reasoning": "scratchpad"}
	expectError(t, spec, `"scratchpad", but no message has that`)
}

func TestConversationsInATable(t *testing.T) {
	const messages = `[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]`
	spec, _ := chatSpec(t, `{"messages": `+messages+`}`)
	want := mustLoad(t, spec).Train.Digest()
	spec.Sources[0].Path = write(t, "chats.tsv", "id\t Messages\ttools\n1\t"+messages+"\t\n")
	if mustLoad(t, spec).Train.Digest() != want {
		t.Error("the table gives other rows than JSON")
	}
}

func TestDeduplicationAndTestSets(t *testing.T) {
	const text = `{"input_ids": [97, 98]} {"input_ids": [97, 98], "labels": [-100, 98]} {"input_ids": [97, 98], "id": 2}
		{"input_ids": [97, 98], "labels": [97, 99]} {"input_ids": [97, 98, 97, 99]}`
	spec := specOf(t, "", text)
	spec.Sources = append(spec.Sources, spec.Sources[0])
	spec.Tests = []Source{spec.Sources[0], {Path: write(t, "rows.txt", "x\n"), Type: Completion}}
	spec.Deduplicate = true
	rows := []string{"ab|ab", "ab|_b", "ab|ac", "abac|abac"}
	expect(t, spec, tally{Kept: 4, Duplicate: 6, Longest: 4}, rows...)
	spec.ShuffleMerged = true
	set := mustLoad(t, spec)
	tests := set.Tests
	if len(tests) != 2 || tests[0].Name != "rows" || tests[1].Name != "rows_2" || set.Accounts[2].Duplicate.Rows != 1 ||
		!slices.Equal(show(tests[0].Rows), rows) || !slices.Equal(show(tests[1].Rows), []string{"^x$|^x$"}) {
		t.Errorf("got %+v", tests)
	}
	spec.Tests[1].Split = "test[5:]"
	expectError(t, spec, "rows.txt (test[5:]): no row is left: split and skip select none")
}

func TestLimitReadsEnoughAndNoMore(t *testing.T) {
	spec := specOf(t, "", numbered(5000)+"not JSON")
	for _, b := range []Batching{
		{MicroBatchSize: 2, MicroBatches: 3},
		{MicroBatchSize: 2, MicroBatches: 3, Pack: true, SequenceLen: 50, Shuffle: true},
	} {
		for size, most := range map[float64]int{0: 11, 0.1: 14, 7: 12} {
			spec.SequenceLen, spec.Limit, spec.ValSetSize, spec.ShuffleMerged = 50, b.Limit(10), size, true
			if steps := mustSchedule(t, mustLoad(t, spec).Train, b).StepsPerEpoch(); steps < 10 || steps > most {
				t.Errorf("%+v with val_set_size %v: read enough for %d steps, want 10", b, size, steps)
			}
		}
	}
}

func TestDigestFollowsTheRows(t *testing.T) {
	spec := specOf(t, "", numbered(20))
	seen := map[string]bool{Rows{}.Digest(): true}
	for i, change := range []func(){
		func() {},
		func() { spec.ValSetSize = 3 },
		func() { spec.ShuffleMerged = true },
		func() { spec.Seed = 1 },
		func() { spec.Sources[0].Path = write(t, "a.json", strings.Replace(numbered(20), "7", "8", 1)) },
	} {
		change()
		digest := mustLoad(t, spec).Train.Digest()
		if seen[digest] {
			t.Errorf("change %d leaves the digest as it was", i)
		}
		seen[digest] = true
	}
}
