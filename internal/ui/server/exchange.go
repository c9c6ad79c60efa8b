package server

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"time"

	"github.com/shoal/shoal/internal/base/units"
)

// An object is one of JSON's.
type object = map[string]any

var errLeft = errors.New("the client left, or stopped reading")

// An exchange is a request and its reply. It is not safe for concurrent use.
type exchange struct {
	*http.Request
	w         http.ResponseWriter
	streaming bool   // the reply has begun as a stream of events
	outcome   string // for the log
}

func newExchange(w http.ResponseWriter, r *http.Request) *exchange {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	return &exchange{Request: r, w: w, outcome: "200"}
}

// readBody returns the request's JSON.
func (x *exchange) readBody(limit int64) ([]byte, error) {
	// A page can post a form or plain text anywhere, but JSON only where the server agrees.
	if kind, _, _ := mime.ParseMediaType(x.Header.Get("Content-Type")); kind != "application/json" {
		return nil, refuse(http.StatusUnsupportedMediaType, "unsupported_media_type", "send the header Content-Type: application/json")
	}
	tooLarge := refuse(http.StatusRequestEntityTooLarge, "request_too_large", "the body is over the limit of %s", units.Bytes(limit))
	if x.ContentLength > limit {
		return nil, tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(x.w, x.Body, limit))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, tooLarge
	} else if err != nil {
		return nil, refuse(http.StatusRequestTimeout, "incomplete_body", "the whole body did not arrive within %v", readTimeout)
	}
	return body, nil
}

func (x *exchange) reply(value object) error { return x.writeJSON("", value, "\n") }

// send writes an event of a stream. The stream begins only then, so that an earlier error can still have its status.
func (x *exchange) send(value object) error {
	if !x.streaming {
		x.streaming = true
		x.w.Header().Set("Content-Type", "text/event-stream")
		x.w.Header().Set("X-Accel-Buffering", "no") // or nginx would hold the events back
	}
	return x.writeJSON("data: ", value, "\n\n")
}

func (x *exchange) endStream() error { return x.write([]byte("data: [DONE]\n\n")) }

func (x *exchange) writeJSON(before string, value object, after string) error {
	text, err := json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true), jsontext.EscapeForJS(true))
	if err != nil {
		return err
	}
	return x.write(fmt.Append(nil, before, string(text), after))
}

func (x *exchange) write(text []byte) error {
	control := http.NewResponseController(x.w)
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout)) // If the connection is closed, the write fails.
	if _, err := x.w.Write(text); err != nil || x.streaming && control.Flush() != nil {
		return errLeft
	}
	return nil
}

// fail reports an error, in the stream if that has begun.
func (x *exchange) fail(err error) {
	if errors.Is(err, context.Canceled) {
		err = context.Cause(x.Context())
	}
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, errLeft) {
		x.outcome = errLeft.Error()
		return
	}
	f := faultOf(err)
	x.outcome = fmt.Sprint(f.status, " ", f.code)
	switch f.status {
	case http.StatusInternalServerError:
		x.outcome += " (" + f.message + ")"
	case http.StatusUnauthorized:
		x.w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests:
		x.w.Header().Set("Retry-After", "1")
	}
	// If this fails too, there is nobody left to tell.
	if x.streaming {
		_ = x.send(f.body())
		return
	}
	x.w.WriteHeader(f.status)
	_ = x.reply(f.body())
}
