// Package server answers OpenAI's HTTP API with a model.
package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/shoal/shoal/train"
)

// The limits on a connection.
const (
	maxHeaderBytes = 64 << 10
	headerTimeout  = 10 * time.Second
	readTimeout    = time.Minute // for a whole request
	writeTimeout   = time.Minute // for each event of a stream, or a whole reply
	idleTimeout    = 2 * time.Minute
	// farewell is how long the requests that a shutdown cuts short have to say so.
	farewell = time.Second
)

// A Model is what the server needs of a [train.Generator].
type Model interface {
	Limits() train.GeneratorOptions
	EncodeText(text string) (train.Prompt, error)
	EncodeChat(conversation []byte, must train.ToolChoice) (train.Prompt, error)
	Decode(tokens []int32) string
	TokenBytes(token int32) (text []byte, special bool)
	Check(r train.Request) error
	GenerateMany(ctx context.Context, r train.Request, n int, stream func(train.Piece) error) ([]train.Answer, error)
}

// Options says how a model is served.
type Options struct {
	Name string // by which clients ask for the model
	Key  string // that clients must give, unless it is empty
	// Drain is how long the requests in progress may go on once the server is to stop.
	Drain time.Duration
	// Log gets a line for each request, from any goroutine. A line has nothing that a client wrote.
	Log io.Writer
}

type server struct {
	Options
	model   Model
	limits  train.GeneratorOptions
	started time.Time
	// places has an item for each request for answers, from before its body is read. So the bodies in memory are bounded.
	places chan struct{}
}

func newServer(model Model, options Options) *server {
	s := &server{Options: options, model: model, limits: model.Limits(), started: time.Now()}
	s.places = make(chan struct{}, s.capacity())
	return s
}

// capacity returns how many answers can be running or waiting.
func (s *server) capacity() int { return s.limits.Sequences + s.limits.Queue }

// Serve answers requests until ctx ends, and then drains them. It closes the listener.
func Serve(ctx context.Context, listener net.Listener, model Model, options Options) error {
	work, abandon := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abandon(nil)
	web := &http.Server{
		Handler:           newServer(model, options),
		BaseContext:       func(net.Listener) context.Context { return work },
		ErrorLog:          log.New(options.Log, "warning: ", 0),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       readTimeout,
		IdleTimeout:       idleTimeout,
	}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err := <-failed:
		return errors.Join(err, web.Close())
	case <-ctx.Done():
	}
	drains := func(limit time.Duration) bool {
		within, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
		defer cancel()
		return web.Shutdown(within) == nil
	}
	if drains(options.Drain) {
		return nil
	}
	abandon(errStopping)
	drains(farewell)
	_ = web.Close() // Only the listener could fail, and it is closed.
	return fmt.Errorf("some requests had not finished after %v, and were cut short", options.Drain)
}

// A route is what a path leads to.
type route struct {
	name, method string
	handle       func(*exchange) error
}

const healthPath = "/health"

func (s *server) route(path string) route {
	switch path {
	case healthPath:
		return route{path, http.MethodGet, func(x *exchange) error { return x.reply(object{"status": "ok"}) }}
	case "/v1/models":
		return route{path, http.MethodGet, func(x *exchange) error {
			return x.reply(object{"object": "list", "data": []object{s.describe()}})
		}}
	case "/v1/completions":
		return route{path, http.MethodPost, func(x *exchange) error { return s.complete(x, s.readCompletion) }}
	case "/v1/chat/completions":
		return route{path, http.MethodPost, func(x *exchange) error { return s.complete(x, s.readChat) }}
	}
	name, isModel := strings.CutPrefix(path, "/v1/models/")
	if !isModel {
		return route{name: "an unknown path"}
	}
	return route{"/v1/models/{id}", http.MethodGet, func(x *exchange) error {
		if err := s.checkName(name); err != nil {
			return err
		}
		return x.reply(s.describe())
	}}
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x, to, start := newExchange(w, r), s.route(r.URL.Path), time.Now()
	err := s.guard(r)
	switch {
	case err != nil:
	case to.handle == nil:
		err = refuse(http.StatusNotFound, "unknown_url", "there is nothing at %.80q; this server has /v1/models, "+
			"/v1/completions and /v1/chat/completions", r.URL.Path)
	case r.Method != to.method && (r.Method != http.MethodHead || to.method != http.MethodGet):
		w.Header().Set("Allow", to.method)
		err = refuse(http.StatusMethodNotAllowed, "method_not_allowed", "%s takes %s, and not %.20q", to.name, to.method, r.Method)
	default:
		err = to.handle(x)
	}
	if err != nil {
		x.fail(err)
	}
	if err != nil || to.name != healthPath {
		seconds := time.Since(start).Seconds()
		_, _ = fmt.Fprintf(s.Log, "%s %s: %s, in %.2f s\n", time.Now().Format(time.TimeOnly), to.name, x.outcome, seconds)
	}
}

func (s *server) describe() object {
	return object{
		"id": s.Name, "object": "model", "created": s.started.Unix(), "owned_by": "shoal", "max_model_len": s.limits.ContextLength,
	}
}

func (s *server) checkName(name string) error {
	if name == s.Name {
		return nil
	}
	f := refuse(http.StatusNotFound, "model_not_found", "the model %.80q does not exist; this server has %q", name, s.Name)
	f.param = "model"
	return f
}
