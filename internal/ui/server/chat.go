package server

import (
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"math"
	"regexp"
	"slices"

	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/train"
)

const (
	maxTools = 512
	// callIDLength is the only one that Mistral's templates take back.
	callIDLength = 9
)

var (
	roles    = []string{"system", "developer", "user", "assistant", "tool", "function"}
	toolName = regexp.MustCompile(`^[\w.-]{1,128}$`)
)

// A chatShape is that of /v1/chat/completions.
type chatShape struct {
	model    Model
	parallel bool // an answer may have several calls
}

// A conversation is what the chat template is given.
type conversation struct {
	Messages  jsontext.Value `json:"messages"`
	Tools     jsontext.Value `json:"tools,omitzero"`
	Variables jsontext.Value `json:"chat_template_kwargs,omitzero"`
}

func (s *server) readChat(p *params) (*job, error) {
	j := s.readJob(p, 0)
	j.shape, j.opensEmpty = chatShape{s.model, p.flag("parallel_tool_calls", true)}, true
	j.request.MaxTokens = p.count("max_completion_tokens", j.request.MaxTokens, 1, math.MaxInt32)
	j.logProbs, j.request.TopLogProbs = p.flag("logprobs", false), p.count("top_logprobs", 0, 0, infer.MaxTopLogProbs)
	if j.request.TopLogProbs > 0 && !j.logProbs {
		p.fail(invalid("top_logprobs", "it needs logprobs to be true"))
	}
	c := conversation{Messages: readMessages(p), Variables: p.raw("chat_template_kwargs")}
	if c.Variables != nil && c.Variables.Kind() != '{' {
		p.fail(invalid("chat_template_kwargs", `it must be an object, such as {"enable_thinking": false}`))
	}
	var must train.ToolChoice
	c.Tools, must = readTools(p)
	if err := p.finish(); err != nil {
		return nil, err
	}
	text, err := json.Marshal(c)
	if err != nil {
		return nil, err
	}
	prompt, err := s.model.EncodeChat(text, must)
	if err != nil {
		return nil, rejected("messages", err)
	}
	j.prompts = []train.Prompt{prompt}
	return j, s.check(j, "messages")
}

// readMessages checks only the roles. Package chat reads the rest.
func readMessages(p *params) jsontext.Value {
	var messages []struct {
		Role string `json:"role"`
	}
	given := p.raw("messages")
	if !decodes(given, &messages) || len(messages) == 0 {
		p.fail(invalid("messages", "it must be a list of one or more objects, each with a role and content"))
	}
	for i, m := range messages {
		if !slices.Contains(roles, m.Role) {
			p.fail(invalid(fmt.Sprintf("messages[%d].role", i), "it must be one of %q", roles))
			break
		}
	}
	return given
}

// A tool is one that is on offer, or the one that tool_choice names.
type tool struct {
	Type     string `json:"type"`
	Function struct {
		Name   string `json:"name"`
		Strict bool   `json:"strict"`
	} `json:"function"`
}

// readTools returns the tools to show the model, and whether it has to call one.
func readTools(p *params) (shown jsontext.Value, must train.ToolChoice) {
	var tools []tool
	shown = p.raw("tools")
	if shown != nil && !decodes(shown, &tools) || len(tools) > maxTools {
		p.fail(invalid("tools", "it must be a list of up to %d tools", maxTools))
		return nil, must
	}
	for i, t := range tools {
		switch param := fmt.Sprintf("tools[%d]", i); {
		case t.Type != "function":
			p.fail(unsupported(param+".type", "only function is supported"))
		case !toolName.MatchString(t.Function.Name):
			p.fail(invalid(param+".function.name", "it must be up to 128 letters, digits, dots, dashes and underscores"))
		case t.Function.Strict:
			p.fail(unsupported(param+".function.strict", "shoal does not hold arguments to their schema; set it to false"))
		}
	}
	var named tool
	switch word, choice := "auto", p.raw("tool_choice"); {
	case choice == nil || decodes(choice, &word) && word == "auto":
	case word == "none":
		shown = nil
	case word == "required" && len(tools) > 0:
		must.Required = true
	case decodes(choice, &named) && slices.Contains(tools, named):
		must = train.ToolChoice{Required: true, Name: named.Function.Name}
	default:
		p.fail(invalid("tool_choice", `it must be "auto" or "none" or, if there are tools, "required" or one of their functions`))
	}
	return shown, must
}

func (chatShape) names(stream bool) (prefix, kind string) {
	if stream {
		return "chatcmpl-", "chat.completion.chunk"
	}
	return "chatcmpl-", "chat.completion"
}

func (s chatShape) choice(p part, stream bool) object {
	message, key := object{"content": p.Text}, "message"
	if p.first {
		message["role"] = "assistant"
	}
	if len(p.Calls) > 0 {
		message["content"], message["tool_calls"] = orNull(p.Text), s.calls(p.Calls, stream)
	}
	if stream {
		key = "delta"
	} else {
		message["refusal"] = nil
	}
	choice := object{"index": p.index, key: message, "finish_reason": p.finishReason(), "logprobs": nil}
	if p.logProbs {
		choice["logprobs"] = object{"content": scoredTokens(s.model, p), "refusal": nil}
	}
	return choice
}

func (s chatShape) calls(calls []train.Call, stream bool) (list []object) {
	if !s.parallel {
		calls = calls[:1]
	}
	for i, c := range calls {
		call := object{"id": rand.Text()[:callIDLength], "type": "function", "function": c}
		if stream {
			call["index"] = i
		}
		list = append(list, call)
	}
	return list
}
