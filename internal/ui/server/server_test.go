package server

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/shoal/shoal/train"
)

func TestRoutes(t *testing.T) {
	s := open(t, taught(), Options{Drain: time.Minute})
	get := func(path string) reply { return s.do(must(http.NewRequest(http.MethodGet, s.url+path, nil))) }
	get("/health").want(t, "status", "ok")
	get("/v1/models").want(t, "object", "list", "data.id", "org/tiny")
	get("/v1/models/org/tiny").want(t, "id", "org/tiny", "max_model_len", "128")
	get("/v1/models/%1b[2J").wantFault(t, http.StatusNotFound, "model_not_found", "model")
	get("/v1/%1b[2J").wantFault(t, http.StatusNotFound, "unknown_url", "")
	get(chatPath).wantFault(t, http.StatusMethodNotAllowed, "method_not_allowed", "")
	s.post(chatPath, askA+`, "[2J": 1`)
	s.stop()
	if err, log := s.ended(), s.log.text.String(); err != nil || strings.Count(log, "\n") != 6 || strings.Contains(log, "2J") {
		t.Errorf("it ends with %v, and logs %q", err, log)
	}
}

func TestGuards(t *testing.T) {
	local, keyed := open(t, taught(), Options{}), open(t, taught(), Options{Key: "sesame", Drain: time.Minute})
	for _, c := range []struct {
		*site
		header, value string
		status        int
	}{
		{local, "Host", "LOCALHOST:1", http.StatusOK},
		{local, "Host", "[::1]", http.StatusOK},
		{local, "Host", "localhost.example", http.StatusForbidden},
		{local, "Origin", "null", http.StatusForbidden},
		{local, "Content-Type", "text/plain", http.StatusUnsupportedMediaType},
		{local, "Cookie", strings.Repeat("a", 2*maxHeaderBytes), http.StatusRequestHeaderFieldsTooLarge},
		{keyed, "Authorization", "bearer sesame", http.StatusOK},
		{keyed, "Authorization", "Bearer sesam", http.StatusUnauthorized},
		{keyed, "Authorization", "Basic sesame", http.StatusUnauthorized},
		{keyed, "Accept", "*/*", http.StatusUnauthorized},
	} {
		r := c.request(t.Context(), chatPath, askA+`, "max_tokens": 1`)
		r.Header.Set(c.header, c.value)
		r.Host = r.Header.Get("Host")
		if got := c.do(r); got.status != c.status || strings.Contains(got.text, "sesam") {
			t.Errorf("%s: %.40s gives %d, want %d: %s", c.header, c.value, got.status, c.status, got.text)
		}
	}
	keyed.do(must(http.NewRequest(http.MethodGet, keyed.url+healthPath, nil))).want(t, "status", "ok")
	keyed.stop()
	if keyed.ended() != nil || strings.Contains(keyed.log.text.String(), "sesam") {
		t.Errorf("the log has the key: %s", &keyed.log.text)
	}
}

func TestOnlyLoopbackNeedsNoKey(t *testing.T) {
	for host, needsKey := range map[string]bool{"localhost": false, "127.0.0.2": false, "::1": false, "0.0.0.0": true, "::": true} {
		if _, err := Address(host, 1, ""); errors.Is(err, ErrNeedsKey) != needsKey || !needsKey && err != nil {
			t.Errorf("%s: %v", host, err)
		}
		must(Address(host, 1, "key"))
	}
	if address, err := Address("", 1, ""); err == nil {
		t.Errorf("no host means %v", address)
	}
}

func TestALargeBodyIsRefused(t *testing.T) {
	s := open(t, taught(), Options{})
	for _, length := range []int64{minBodyBytes + 1, -1} {
		r := s.request(t.Context(), chatPath, "")
		r.Header.Set("Expect", "100-continue")
		r.Body, r.ContentLength = io.NopCloser(strings.NewReader(strings.Repeat(" ", minBodyBytes+1))), length
		s.do(r).wantFault(t, http.StatusRequestEntityTooLarge, "request_too_large", "")
	}
}

// A stalled model writes one piece of an answer, and then waits until it is released or the request ends.
type stalled struct {
	*train.Generator
	entered, left, release chan struct{}
}

func stall() stalled {
	return stalled{taught(), make(chan struct{}, 16), make(chan struct{}, 16), make(chan struct{})}
}

func (m stalled) GenerateMany(ctx context.Context, r train.Request, n int, stream func(train.Piece) error) ([]train.Answer, error) {
	if stream != nil {
		_ = stream(train.Piece{Text: "so"}) // The context tells of a client that left.
	}
	m.entered <- struct{}{}
	select {
	case <-m.release:
		return m.Generator.GenerateMany(ctx, r, n, stream)
	case <-ctx.Done():
		m.left <- struct{}{}
		return nil, ctx.Err()
	}
}

// begin returns once a request has reached the model.
func (m stalled) begin(s *site, members string) <-chan reply {
	replied := make(chan reply, 1)
	go func() { replied <- s.post(chatPath, askA+`, "temperature": 0`+members) }()
	<-m.entered
	return replied
}

func TestAFullQueueRefusesUntilAClientLeaves(t *testing.T) {
	m := stall()
	s := open(t, m, Options{})
	ctx, leave := context.WithCancel(t.Context())
	go func() {
		if response, err := s.client.Do(s.request(ctx, chatPath, askA)); err == nil {
			t.Error("the client that left got a reply", response.Body.Close())
		}
	}()
	<-m.entered
	var waiting []<-chan reply
	for range 7 {
		waiting = append(waiting, m.begin(s, ""))
	}
	busy := s.post(chatPath, askA)
	busy.wantFault(t, http.StatusTooManyRequests, "queue_full", "")
	if busy.header.Get("Retry-After") == "" {
		t.Error("there is no Retry-After")
	}
	leave()
	<-m.left
	close(m.release)
	for _, replied := range waiting {
		(<-replied).want(t, "choices.message.content", answerA)
	}
	s.post(chatPath, askA).want(t, "object", "chat.completion")
}

func TestAStopDrains(t *testing.T) {
	m := stall()
	s := open(t, m, Options{Drain: time.Hour})
	replied := m.begin(s, "")
	s.stop()
	for {
		response, err := s.client.Get(s.url + healthPath)
		if err != nil || response.Body.Close() != nil {
			break
		}
	}
	close(m.release)
	(<-replied).want(t, "choices.message.content", answerA)
	if err := s.ended(); err != nil {
		t.Error(err)
	}
}

func TestWhatOutlastsTheDrainIsTold(t *testing.T) {
	m := stall()
	s := open(t, m, Options{})
	whole, streamed := m.begin(s, ""), m.begin(s, `, "stream": true`)
	s.stop()
	(<-whole).wantFault(t, http.StatusServiceUnavailable, "shutting_down", "")
	stream := <-streamed
	stream.want(t, "choices.delta.content", ",so", "error.code", "shutting_down")
	if err := s.ended(); err == nil || strings.Contains(stream.text, "[DONE]") {
		t.Errorf("it ends with %v, after the stream %q", err, stream.text)
	}
}
