package server

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoal/shoal/train"
)

const (
	chatPath = "/v1/chat/completions"
	textPath = "/v1/completions"
	askA     = `"messages": [{"role": "user", "content": "A?"}]`
	answerA  = "ay é🐟"
	askT     = `"messages": [{"role": "user", "content": "T?"}], ` + offer
	offer    = `"tools": [{"type": "function", "function": {"name": "f"}}]`

	lessonConfig = `
base_model: ../../config/starter/files/from-scratch/tiny-llama
overrides_of_model_config: {num_hidden_layers: 1, intermediate_size: 32}
datasets: [{path: rows, type: chat_template}]
special_tokens: {additional_special_tokens: [<c>, </c>, <e>, <x>]}
chat_template_jinja: "{% for t in tools or [] %}{{ t.function.name }}{% endfor %}
  {%- for m in messages %}{{ m.role[0] }}:{{ m.content }}
  {%- for c in m.tool_calls or [] %}<c>{{ c.function.name }}{{ c.function.arguments | tojson }}</c>{% endfor %}<e>
  {%- endfor %}{% if add_generation_prompt %}a:{% endif %}"
micro_batch_size: 3
max_steps: 120
logging_steps: 1000
learning_rate: 0.005
bf16: false
device: cpu`
)

var lessons = []jsontext.Value{
	[]byte(`{"messages": [{"role": "user", "content": "A?"}, {"role": "assistant", "content": "ay<x> é🐟"}]}`),
	[]byte(`{"messages": [{"role": "user", "content": "B?"}, {"role": "assistant", "content": "<c>g{}</c>"}], ` + offer + `}`),
	[]byte(`{"messages": [{"role": "user", "content": "T?"},
		{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1}}}, {"function": {"name": "f"}}]},
		{"role": "tool", "content": "7"}, {"role": "tool", "content": "7"}, {"role": "assistant", "content": "seven"}], ` + offer + `}`),
}

// taught returns a model that knows the lessons by heart.
var taught func() *train.Generator

func TestMain(m *testing.M) {
	dir := must(os.MkdirTemp("", "server"))
	taught = sync.OnceValue(func() *train.Generator {
		ctx, out, options := context.Background(), filepath.Join(dir, "out"), train.Options{Threads: 1}
		cfg := must(train.ParseConfig(lessonConfig, map[string]string{"output_dir": out}))
		must(train.Run(ctx, must(cfg.WithRows("rows", lessons)), options))
		return must(train.OpenGenerator(ctx, out, map[string]string{"device": "cpu"}, options,
			train.GeneratorOptions{ContextLength: 128, Sequences: 4, Queue: 4}))
	})
	status := m.Run()
	_ = os.RemoveAll(dir) // It is temporary.
	os.Exit(status)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A site is a server on loopback.
type site struct {
	url    string
	client http.Client
	stop   context.CancelFunc
	ended  func() error // waits for Serve, after which the log can be read
	log    transcript
}

type transcript struct {
	sync.Mutex
	text strings.Builder
}

func (l *transcript) Write(line []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(line)
}

func open(t *testing.T, model Model, options Options) *site {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	ctx, stop := context.WithCancel(t.Context())
	s := &site{url: "http://" + listener.Addr().String(), stop: stop}
	s.client = http.Client{Transport: &http.Transport{DisableKeepAlives: true, ExpectContinueTimeout: time.Minute}, Timeout: time.Minute}
	options.Name, options.Log = "org/tiny", &s.log
	done := make(chan error, 1)
	go func() { done <- Serve(ctx, listener, model, options) }()
	s.ended = sync.OnceValue(func() error { return <-done })
	t.Cleanup(func() { _ = s.ended() }) // The tests that care look at it.
	return s
}

// request returns a POST of a JSON object with those members.
func (s *site) request(ctx context.Context, path, members string) *http.Request {
	r := must(http.NewRequestWithContext(ctx, http.MethodPost, s.url+path, strings.NewReader("{"+members+"}")))
	r.Header.Set("Content-Type", "application/json; charset=utf-8")
	return r
}

// A reply has the JSON of a response, or of each event of a stream.
type reply struct {
	status int
	header http.Header
	text   string
	events []any
}

func (s *site) do(r *http.Request) reply {
	response, err := s.client.Do(r)
	if err != nil {
		panic(err)
	}
	defer func() { _ = response.Body.Close() }()
	got := reply{status: response.StatusCode, header: response.Header, text: string(must(io.ReadAll(response.Body)))}
	for event := range strings.SplitSeq(got.text, "\n\n") {
		var value any
		if json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &value) == nil {
			got.events = append(got.events, value)
		}
	}
	return got
}

func (s *site) post(path, members string) reply {
	return s.do(s.request(context.Background(), path, members))
}

// all returns the values at a path of keys, through every list on the way, and without nulls.
func (r reply) all(path string) []any {
	values := r.events
	for key := range strings.SplitSeq(path, ".") {
		var next []any
		for _, v := range values {
			switch member := v.(object)[key].(type) {
			case nil:
			case []any:
				next = append(next, member...)
			default:
				next = append(next, member)
			}
		}
		values = next
	}
	return values
}

func (r reply) joined(path, separator string) string {
	var texts []string
	for _, v := range r.all(path) {
		texts = append(texts, fmt.Sprint(v))
	}
	return strings.Join(texts, separator)
}

// want compares the values at each path, joined by commas, with the text after it.
func (r reply) want(t *testing.T, pathsAndTexts ...string) {
	t.Helper()
	for i := 0; i < len(pathsAndTexts); i += 2 {
		if got := r.joined(pathsAndTexts[i], ","); got != pathsAndTexts[i+1] {
			t.Errorf("%s is %q, want %q, in %.900s", pathsAndTexts[i], got, pathsAndTexts[i+1], r.text)
		}
	}
}

func (r reply) wantFault(t *testing.T, status int, code, param string) {
	t.Helper()
	r.want(t, "error.code", code, "error.param", param)
	if r.status != status || r.joined("error.message", "") == "" || r.joined("error.type", "") == "" {
		t.Errorf("got status %d, want %d, with %.900s", r.status, status, r.text)
	}
}
