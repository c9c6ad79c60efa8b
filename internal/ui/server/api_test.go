package server

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/shoal/shoal/internal/base/tooltest"
)

func TestChat(t *testing.T) {
	s := open(t, taught(), Options{})
	ask := func(more string) reply { return s.post(chatPath, askA+`, "temperature": 0`+more) }
	whole := ask(`, "n": 2, "model": "org/tiny", "top_k": 5, "user": "ann", "stop": null, "response_format": {"type": "text"}`)
	whole.want(t, "object", "chat.completion", "choices.index", "0,1", "choices.message.content", answerA+","+answerA,
		"choices.message.role", "assistant,assistant", "choices.finish_reason", "stop,stop")
	ask(`, "skip_special_tokens": false`).want(t, "choices.message.content", "ay<x> é🐟")
	ask(`, "stop": ["zz", "é"]`).want(t, "choices.message.content", "ay ", "choices.finish_reason", "stop")
	ask(`, "stop": "<x>"`).want(t, "choices.message.content", "ay")
	ask(`, "max_tokens": 9, "max_completion_tokens": 1`).want(t, "usage.completion_tokens", "1", "choices.finish_reason", "length")
	ask(`, "ignore_eos": true, "max_tokens": 1000`).want(t, "usage.total_tokens", "128", "choices.finish_reason", "length")
	s.post(chatPath, `"messages": [{"role": "user", "content": [{"type": "text", "text": "A"}, {"type": "text", "text": "?"}]}],
		"top_p": 0`).want(t, "choices.message.content", answerA)

	stream := ask(`, "n": 2, "stream": true, "stream_options": {"include_usage": true}`)
	stream.want(t, "choices.delta.role", "assistant,assistant", "choices.finish_reason", "stop,stop", "usage", whole.joined("usage", ""))
	if !strings.HasSuffix(stream.text, "}\n\ndata: [DONE]\n\n") || stream.header.Get("Content-Type") != "text/event-stream" {
		t.Errorf("the stream is %q, with %v", stream.text, stream.header)
	}
	if pieces := ask(`, "stream": true`); pieces.joined("choices.delta.content", "") != answerA || len(pieces.events) < 3 {
		t.Errorf("the stream is %q", pieces.text)
	}
}

func TestEachSettingReachesTheSampler(t *testing.T) {
	s := open(t, taught(), Options{})
	const drawn = `"prompt": "a", "temperature": 2, "max_tokens": 40, "ignore_eos": true`
	draw := func(more string) string { return s.post(textPath, drawn+more).joined("choices.text", ",") }
	seen := []string{draw(""), draw("")}
	for _, more := range []string{
		"", `, "top_k": 2`, `, "top_p": 0.3`, `, "min_p": 0.5`, `, "repetition_penalty": 9`, `, "presence_penalty": -2`,
		`, "frequency_penalty": -2`, `, "logit_bias": {"70": 100}`,
	} {
		seen = append(seen, draw(`, "seed": 0`+more))
	}
	seen = append(seen, draw(`, "seed": 1`))
	if len(slices.Compact(slices.Sorted(slices.Values(seen)))) != len(seen) {
		t.Errorf("some of the answers are the same: %q", seen)
	}
	var requests sync.WaitGroup
	for range 6 {
		requests.Go(func() {
			if got := draw(`, "seed": 0`); got != seen[2] {
				t.Errorf("in company the answer is %q, and alone %q", got, seen[2])
			}
		})
	}
	requests.Wait()
}

func TestLogProbsInBothShapes(t *testing.T) {
	s := open(t, taught(), Options{})
	const settings = askA + `, "temperature": 0, "logprobs": true, "top_logprobs": 20`
	chat := s.post(chatPath, settings)
	var spelt []byte
	for _, b := range chat.all("choices.logprobs.content.bytes") {
		spelt = append(spelt, byte(b.(float64)))
	}
	chosen, tops, total := chat.all("choices.logprobs.content.logprob"), chat.all("choices.logprobs.content.top_logprobs.logprob"), 0.0
	for _, logProb := range tops {
		total += math.Exp(logProb.(float64))
	}
	if mean := total / float64(len(chosen)); string(spelt) != "ay<x> é🐟<e>" || tops[20] != chosen[1] || mean < 0.8 || mean > 1 {
		t.Errorf("the tokens spell %q, and the likeliest have a probability of %v: %.900s", spelt, mean, chat.text)
	}
	s.post(chatPath, settings+`, "stream": true`).want(t, "choices.logprobs.content", chat.joined("choices.logprobs.content", ","))

	const same = `"prompt": "u:A?<e>a:", "temperature": 0, "logprobs": 0`
	for _, text := range []reply{s.post(textPath, same), s.post(textPath, same+`, "stream": true`)} {
		text.want(t, "choices.logprobs.token_logprobs", chat.joined("choices.logprobs.content.logprob", ","),
			"choices.logprobs.tokens", chat.joined("choices.logprobs.content.token", ","))
		offsets := text.all("choices.logprobs.text_offset")
		if offsets[0] != 9.0 || offsets[len(offsets)-1] != 14.0 || !strings.Contains(text.text, `"bytes:\\xf0"`) {
			t.Errorf("got %s", text.text)
		}
	}
}

func TestEveryFormOfPrompt(t *testing.T) {
	s := open(t, taught(), Options{})
	const text = `"u:A?<e>a:"`
	ids := strings.ReplaceAll(fmt.Sprint(must(taught().EncodeText(text[1:len(text)-1])).Tokens), " ", ",")
	for prompt, count := range map[string]int{text: 1, ids: 1, "[" + text + "," + text + "]": 2, "[" + ids + "," + ids + "]": 2} {
		s.post(textPath, `"temperature": 0, "n": 2, "prompt": `+prompt).want(t, "object", "text_completion",
			"choices.text", strings.Repeat(","+answerA, 2*count)[1:], "choices.index", "0,1,2,3"[:4*count-1],
			"usage.prompt_tokens", fmt.Sprint(count*(strings.Count(ids, ",")+1)))
	}
	s.post(textPath, `"temperature": 0, "echo": true, "prompt": `+text).want(t, "choices.text", "u:A?<e>a:"+answerA)
	s.post(textPath, `"ignore_eos": true, "prompt": `+text).want(t, "usage.completion_tokens", "16")
}

func TestToolCalls(t *testing.T) {
	s := open(t, taught(), Options{})
	ask := func(members string) reply { return s.post(chatPath, `"temperature": 0, `+members) }
	for key, r := range map[string]reply{
		"message": ask(askT), "delta": ask(askT + `, "stream": true, "tool_choice": "required"`),
	} {
		r.want(t, "choices."+key+".tool_calls.function.arguments", `{"x": 1},{}`, "choices.finish_reason", "tool_calls")
		if r.joined("choices."+key+".content", "") != "" {
			t.Errorf("the calls are in the content too: %s", r.text)
		}
	}
	named := ask(askT + `, "parallel_tool_calls": false, "tool_choice": {"type": "function", "function": {"name": "f"}}`)
	named.want(t, "choices.message.tool_calls.function.name", "f")
	ask(askT+`, "tool_choice": "none"`).want(t, "choices.message.tool_calls", "",
		"usage.prompt_tokens", ask(askA).joined("usage.prompt_tokens", ""))
	ask(strings.Replace(askT, "T?", "B?", 1)).want(t, "choices.message.content", "g{}", "choices.finish_reason", "stop")
}

// refused has members of a request to the chat endpoint, or after "text " to the other, and the parameter at fault.
var refused = map[string]string{
	`"temperature": 1`: "messages", `"messages": []`: "messages", `"messages": [{"role": "cat"}]`: "messages[0].role",
	`"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}]`: "messages",
	askA + `, "n": 129`: "n", askA + `, "n": 1.5`: "n", askA + `, "max_tokens": 0`: "max_tokens",
	askA + `, "temperature": "1"`: "temperature", askA + `, "top_p": 2`: "top_p", askA + `, "seed": 1e30`: "seed",
	askA + `, "top_logprobs": 1`: "top_logprobs", askA + `, "logit_bias": {"a": 1}`: "logit_bias",
	askA + `, "logit_bias": {"99999": 1}`: "logit_bias", askA + `, "stop": "` + strings.Repeat("a", 257) + `"`: "stop",
	askA + `, "tool_choice": "required"`: "tool_choice", askA + `, "chat_template_kwargs": 1`: "chat_template_kwargs",
	askT + `, "tool_choice": {"type": "function", "function": {"name": "g"}}`: "tool_choice",
	askA + `, "tools": [{"type": "function", "function": {"name": "a b"}}]`:   "tools[0].function.name",
	`text "prompt": []`: "prompt", `text "prompt": [1, "a"]`: "prompt", `text "prompt": [99999]`: "prompt",
	`text "prompt": ["a", "b", "c"], "n": 3`: "prompt",
}

func TestRefusalsNameTheParameter(t *testing.T) {
	s := open(t, taught(), Options{})
	for members, param := range refused {
		path := chatPath
		if rest, isText := strings.CutPrefix(members, "text "); isText {
			path, members = textPath, rest
		}
		s.post(path, members).wantFault(t, http.StatusBadRequest, "invalid_value", param)
	}
	for members, param := range map[string]string{
		`"response_format": {"type": "json_object"}`: "response_format", `"best_of": 2`: "best_of", `"mirostat": 1`: "mirostat",
		`"tools": [{"type": "function", "function": {"name": "f", "strict": true}}]`: "tools[0].function.strict",
	} {
		s.post(chatPath, askA+", "+members).wantFault(t, http.StatusBadRequest, "unsupported_parameter", param)
	}
	s.post(textPath, `"prompt": "a", "echo": true, "logprobs": 0`).wantFault(t, http.StatusBadRequest, "unsupported_parameter", "echo")
	s.post(textPath, `"prompt": "`+strings.Repeat("é", 200)+`"`).wantFault(t, http.StatusBadRequest, "context_length_exceeded", "prompt")
	s.post(chatPath, askA+`, "model": "other"`).wantFault(t, http.StatusNotFound, "model_not_found", "model")
	for _, members := range []string{`"a": `, `"n": 1, "n": 2`, `"user": ` + strings.Repeat("[", 64) + strings.Repeat("]", 64)} {
		s.post(chatPath, askA+", "+members).wantFault(t, http.StatusBadRequest, "invalid_json", "")
	}
}

func TestOpenAIsClient(t *testing.T) {
	const install = "pip install -r reference/requirements-openai.txt"
	python := tooltest.Need(t, "python3", "apt-get install python3")
	if exec.CommandContext(t.Context(), python, "-c", "import importlib.util as u; assert u.find_spec('openai')").Run() != nil {
		tooltest.Missing(t, "OpenAI's client is missing: "+install)
	}
	s := open(t, taught(), Options{Key: "sesame"})
	script := exec.CommandContext(t.Context(), python, "../../../reference/openai_check.py", s.url+"/v1", "sesame")
	if output, err := script.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
}

func FuzzRequest(f *testing.F) {
	for members := range refused {
		f.Add("{" + strings.TrimPrefix(members, "text ") + "}")
	}
	f.Add("{" + askT + `, "tool_choice": "required", "stream": true, "logprobs": true}`)
	f.Add(`{"prompt": [[1], [2]], "logprobs": 2, "stop": ["a"], "logit_bias": {"1": -100}, "temperature": 0.001}`)
	f.Add(string(lessons[2]))
	s := newServer(taught(), Options{Log: &transcript{}})
	f.Fuzz(func(t *testing.T, body string) {
		for _, path := range []string{chatPath, textPath} {
			r, w := httptest.NewRequest(http.MethodPost, "http://localhost"+path, strings.NewReader(body)), httptest.NewRecorder()
			r.Header.Set("Content-Type", "application/json")
			s.ServeHTTP(w, r)
			if w.Code >= http.StatusTooManyRequests || w.Code == http.StatusOK && !strings.Contains(w.Body.String(), `"choices":[{`) {
				t.Errorf("%s gives %d: %s", path, w.Code, w.Body)
			}
		}
	})
}
