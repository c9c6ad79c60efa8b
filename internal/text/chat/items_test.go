package chat

import "testing"

func TestResultsAndAnswersThatAreNotOneMessageEach(t *testing.T) {
	const (
		calls   = `u:q<|end|>a:«(r)Wait.sum{"n": 2}sum{"n": 3}<|end|>»`
		results = `t:4<|end|>t:6<|end|>`
	)
	anthropic := asked(
		`{"role":"assistant","content":[{"type":"thinking","thinking":"r","signature":"x"},{"type":"redacted_thinking","data":"x"},
			{"type":"text","text":"Wait."},{"type":"tool_use","id":"1","name":"sum","input":{"n":2}},
			{"type":"tool_use","id":"2","name":"sum","input":{"n":3}}]}`,
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":"4"},
			{"type":"tool_result","tool_use_id":"2","content":[{"type":"text","text":"6"}]},{"type":"text","text":"So?"}]}`,
		answer)
	responses := asked(
		`{"type":"reasoning","id":"rs","summary":[{"type":"summary_text","text":"r"}],"encrypted_content":"x"}`,
		`{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Wait."}]}`,
		`{"type":"function_call","call_id":"1","name":"sum","arguments":"{\"n\":2}","status":"completed"}`,
		`{"type":"function_call","role":null,"content":null,"call_id":"2","name":"sum","arguments":"{\"n\":3}"}`,
		`{"type":"function_call_output","call_id":"1","output":"4"}`,
		`{"type":"function_call_output","call_id":"2","output":"6"}`,
		`{"type":"reasoning","summary":[]}`,
		answer)
	wantShown(t, Options{Jinja: full}, map[string]string{
		anthropic:                           calls + results + "u:So?<|end|>a:«b<|end|>»",
		responses:                           calls + results + "a:«b<|end|>»",
		asked(`{"type":"web_search_call"}`): `error: message 2: it has no "role"`,
		asked(`{"type":"function_call"}`):   "error: message 2: tool call 1 has no name",
		asked(`{"role":"user","content":[{"type":"tool_result","content":[{"type":"image"}]}]}`): "error: leave_out: [media]",
	})
}

func TestCallIDsHaveNineCharacters(t *testing.T) {
	for _, message := range []int{1, 9999, 10000, maxMessages} {
		if id := callID(message, 7).AsString(); len(id) != 9 {
			t.Errorf("message %d has the id %q", message, id)
		}
	}
}
