package server

import (
	"cmp"
	"encoding/json/v2"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/train"
)

// The limits on a request.
const (
	minBodyBytes      = 4 << 20
	bodyBytesPerToken = 32 // of the context, if that comes to more
	maxAnswers        = 128
	maxStops          = 16
	maxStopBytes      = 256
	maxLogProbs       = 1 << 21 // in all answers, if they reach their limit
	// coldest is the temperature below which nothing but the likeliest token would be drawn.
	coldest = 1e-5
)

// A job is what a request asks for.
type job struct {
	shape
	request train.Request // without its prompt
	prompts []train.Prompt
	n       int // answers to each prompt

	stream, streamUsage bool
	logProbs            bool
	// opensEmpty gives a streamed answer a first part with no tokens. OpenAI's client would count the log-probabilities
	// in a chat's first part twice.
	opensEmpty bool
}

// readJob reads what both endpoints share.
func (s *server) readJob(p *params, usualTokens int) *job {
	name := s.Name
	if p.take("model", "a text", &name) && p.err == nil {
		p.err = s.checkName(name)
	}
	j := &job{n: p.count("n", 1, 1, maxAnswers), stream: p.flag("stream", false)}
	var options struct {
		Usage bool `json:"include_usage"`
	}
	p.take("stream_options", `an object such as {"include_usage": true}`, &options)
	j.streamUsage = options.Usage
	j.request = train.Request{
		MaxTokens:         p.count("max_tokens", usualTokens, 1, math.MaxInt32),
		Stop:              readStops(p),
		IgnoreEndings:     p.flag("ignore_eos", false),
		SkipSpecialTokens: p.flag("skip_special_tokens", true),
		RepetitionPenalty: p.number("repetition_penalty", 1, 0.01, 100),
		PresencePenalty:   p.number("presence_penalty", 0, -2, 2),
		FrequencyPenalty:  p.number("frequency_penalty", 0, -2, 2),
		Bias:              readBias(p),
		Seed:              readSeed(p),
	}
	heat, topP, minP := p.number("temperature", 1, 0, 100), p.number("top_p", 1, 0, 1), p.number("min_p", 0, 0, 1)
	topK := p.count("top_k", 0, -1, math.MaxInt32)
	if r := &j.request; heat >= coldest && topP > 0 { // Otherwise the answer is greedy, which no cut changes.
		r.Temperature, r.TopP, r.MinP, r.TopK = heat, topP, minP, max(topK, 0)
	}
	return j
}

// readSeed never returns 0, with which a Generator would go on from whichever request came before.
func readSeed(p *params) int64 {
	seed := rand.Int64()
	p.take("seed", "a whole number that fits in 64 bits", &seed)
	return cmp.Or(seed, math.MinInt64)
}

func readStops(p *params) []string {
	stops := make([]string, 1)
	if p.left["stop"].Kind() == '"' {
		p.take("stop", "a text", &stops[0])
	} else {
		p.take("stop", "a text or a list of texts", &stops)
	}
	stops = slices.DeleteFunc(stops, func(stop string) bool { return stop == "" })
	if len(stops) > maxStops || slices.ContainsFunc(stops, func(stop string) bool { return len(stop) > maxStopBytes }) {
		p.fail(invalid("stop", "it may have up to %d texts, of up to %d bytes each", maxStops, maxStopBytes))
	}
	return stops
}

func readBias(p *params) map[int32]float32 {
	const name, kind = "logit_bias", "an object from token ids to numbers between -100 and 100"
	var given map[string]float32
	p.take(name, kind, &given)
	if len(given) > infer.MaxBias {
		p.fail(invalid(name, "it may have up to %d tokens", infer.MaxBias))
	}
	biases := map[int32]float32{}
	for key, bias := range given {
		id, err := strconv.ParseInt(key, 10, 32)
		if err != nil || bias < -100 || bias > 100 {
			p.fail(invalid(name, "it must be %s", kind))
		}
		biases[int32(id)] = bias
	}
	return biases
}

// check refuses a job that cannot be done, before any of it starts. param is the one that has its prompts.
func (s *server) check(j *job, param string) error {
	if r := (train.Request{Prompt: train.Prompt{Tokens: []int32{0}}, Bias: j.request.Bias}); s.model.Check(r) != nil {
		return rejected("logit_bias", s.model.Check(r))
	}
	entries := 0
	for _, prompt := range j.prompts {
		r := j.request
		r.Prompt = prompt
		if err := s.model.Check(r); err != nil {
			return rejected(param, err)
		}
		room := s.limits.ContextLength - len(prompt.Tokens)
		entries += j.n * min(room, cmp.Or(r.MaxTokens, room)) * (1 + r.TopLogProbs)
	}
	if j.logProbs && entries > maxLogProbs {
		return invalid("logprobs", "the answers could have %d log-probabilities, and the limit is %d; lower max_tokens or n",
			entries, maxLogProbs)
	}
	return nil
}

// decodes reports whether some JSON has the form of a value, and if so sets that.
func decodes[T any](text []byte, into *T) bool {
	var value T
	if json.Unmarshal(text, &value) != nil {
		return false
	}
	*into = value
	return true
}
