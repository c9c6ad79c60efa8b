package server

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"net/http"
	"slices"
)

const maxNesting = 64

// params is the members of a request that have not been read yet, and the first fault in those that have.
type params struct {
	left map[string]jsontext.Value
	err  error
}

func parseParams(body []byte) (*params, error) {
	const code = "invalid_json"
	for d := jsontext.NewDecoder(bytes.NewBuffer(body)); ; {
		if _, err := d.ReadToken(); err != nil {
			break // Any mistake is reported below.
		}
		if d.StackDepth() > maxNesting {
			return nil, refuse(http.StatusBadRequest, code, "the body nests deeper than the limit of %d", maxNesting)
		}
	}
	p := &params{}
	if kind := jsontext.Value(body).Kind(); kind != '{' {
		return nil, refuse(http.StatusBadRequest, code, "the body is not a JSON object")
	}
	if err := json.Unmarshal(body, &p.left); err != nil {
		return nil, refuse(http.StatusBadRequest, code, "the body is not valid JSON: %.200s", err.Error())
	}
	maps.DeleteFunc(p.left, func(_ string, v jsontext.Value) bool { return v.Kind() == 'n' })
	return p, nil
}

func (p *params) fail(f *fault) {
	if p.err == nil {
		p.err = f
	}
}

// raw takes a parameter's JSON, which is nil if the parameter is absent or null.
func (p *params) raw(name string) jsontext.Value {
	defer delete(p.left, name)
	return p.left[name]
}

// take reads a parameter that must be of some kind, and reports whether it was given.
func (p *params) take(name, kind string, into any) bool {
	v := p.raw(name)
	if v != nil && json.Unmarshal(v, into) != nil {
		p.fail(invalid(name, "it must be %s", kind))
	}
	return v != nil
}

func (p *params) flag(name string, usual bool) bool {
	p.take(name, "true or false", &usual)
	return usual
}

func (p *params) number(name string, usual, least, most float64) float64 {
	kind := fmt.Sprintf("a number from %v to %v", least, most)
	if p.take(name, kind, &usual) && (usual < least || usual > most) {
		p.fail(invalid(name, "it must be %s", kind))
	}
	return usual
}

// count reads a whole number, which may be written as 2.0.
func (p *params) count(name string, usual, least, most int) int {
	x, kind := float64(usual), fmt.Sprintf("a whole number from %d to %d", least, most)
	if p.take(name, kind, &x) && (x < float64(least) || x > float64(most) || x != float64(int(x))) {
		p.fail(invalid(name, "it must be %s", kind))
		return usual
	}
	return int(x)
}

// idle lists OpenAI's parameters that do not change an answer.
var idle = []string{
	"user", "metadata", "store", "service_tier", "safety_identifier", "prediction",
	"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options",
}

const useTools = "use tools and tool_choice instead"

// lacking has the parameters that the server cannot honour: the value that asks for nothing, if any, and what to do.
var lacking = map[string]struct{ harmless, remedy string }{
	"response_format":  {`{"type":"text"}`, "shoal does not constrain answers; ask for the format in the prompt"},
	"modalities":       {`["text"]`, "the model writes only text"},
	"best_of":          {`1`, "use n with logprobs, and choose among the answers"},
	"suffix":           {`""`, "write the model's own tokens for filling in into the prompt"},
	"functions":        {`[]`, useTools},
	"function_call":    {`"none"`, useTools},
	"reasoning_effort": {"", "give the template's own switch in chat_template_kwargs"},
}

// finish returns the first fault, or else refuses any parameter that was not read and might have changed the answer.
func (p *params) finish() error {
	for _, name := range slices.Sorted(maps.Keys(p.left)) {
		value, known := p.left[name], lacking[name]
		_ = value.Compact() // It is valid.
		switch {
		case slices.Contains(idle, name) || string(value) == known.harmless:
		case known.remedy != "":
			p.fail(unsupported(name, "this is not supported; %s", known.remedy))
		default:
			p.fail(unsupported(fmt.Sprintf("%.80s", name), "this endpoint has no such parameter, or cannot honour it; leave it out"))
		}
	}
	return p.err
}
